//! What the reader of a stored recording needs. It makes one segment, and adds up the samples as they come.

use super::Resolver;
use crate::call_chain::{CallChain, CallChainTables, ChainContext, ChainStack};
use calor_profile::{Sample, Table, Thread, ThreadId};

impl Resolver {
    /// Takes the samples out of the segment in progress. Their ids stay valid.
    pub fn drain_samples(&mut self) -> impl Iterator<Item = Sample> {
        self.segment.profile.samples.drain(..)
    }

    /// The threads of the segment in progress.
    pub fn threads(&self) -> &Table<ThreadId, Thread> {
        &self.segment.profile.threads
    }

    /// Whether a process has announced a jitdump during the segment in progress.
    pub fn has_jitdump(&self) -> bool {
        !self.segment.jit_events.dumps.is_empty()
    }

    /// Adds the thread and the stack of a call chain to the segment in progress, and leaves the sample to the
    /// caller. `None` if the thread is excluded.
    ///
    /// Where `tables` need not keep addresses, `kernel_function` gives one for all those of a kernel function.
    pub fn intern_call_chain(
        &mut self,
        tables: &mut CallChainTables,
        chain: &CallChain<'_>,
        kernel_function: &mut dyn FnMut(u64) -> u64,
    ) -> Option<ChainStack> {
        let Self { setup, modules, threads, segment, space_changes, .. } = self;
        let context = ChainContext { setup, modules, threads, segment, space_changes: *space_changes };
        tables.intern(context, chain, kernel_function)
    }
}
