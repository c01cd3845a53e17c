//! Tells which function a sampled frame was running, from the heap as it is some milliseconds later.
//!
//! By then the collector may have moved the frame's code, and put other code in its place. So an address alone
//! gives no name. Two things that the sample holds have to agree: the code that it points to, and the closure in
//! its frame must belong to one function. Code that has passed this test is kept. For as long as it is found in its
//! place, it was there for every later sample too, even one whose closure is gone.

use super::code::{Code, Site};
use super::function::Scripts;
use super::heap::{Heap, Object};
use super::layout::Layout;
use crate::LiveMemory;
use crate::clock::Times;
use crate::jit::ScriptFrame;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;
use std::sync::Arc;

const MS: u64 = 1_000_000;
/// A check also covers the samples of this long after it, if they have the same closure. V8 cannot collect all its
/// garbage, compile another function and make a closure of that in less.
const GRACE: u64 = MS;
/// For this long, a frame that has failed the test is not tested again.
const FAILURE_HOLDS: u64 = 20 * MS;
/// Code is forgotten after it has been in no sample for this long.
const MAX_IDLE: u64 = 20_000 * MS;

struct Known {
    code: Code,
    /// The time of the sample with which it passed the test.
    since: u64,
    /// When it was last found in its place.
    checked: u64,
    /// The closure of the last frame that was found to run it.
    closure: Option<Object>,
}

/// What has been read of one process. Its times are on the samples' clock.
pub(super) struct Reader {
    layout: Arc<Layout>,
    scripts: Scripts,
    /// By the start of their code. They do not overlap.
    known: BTreeMap<u64, Known>,
    /// The frames that have failed the test since `failures_cleared`.
    failures: FxHashSet<(Site, Object)>,
    failures_cleared: u64,
    idle_forgotten: u64,
}

impl Reader {
    pub fn new(layout: Arc<Layout>) -> Self {
        let (scripts, known, failures) = Default::default();
        Self { layout, scripts, known, failures, failures_cleared: 0, idle_forgotten: 0 }
    }

    /// `closure` is what the frame has where a function keeps its closure. At its very start, that is its caller's.
    pub fn frame(
        &mut self,
        memory: &dyn LiveMemory,
        times: Times,
        site: Site,
        closure: Option<Object>,
    ) -> Option<Arc<ScriptFrame>> {
        self.forget_old(times.now);
        let heap = Heap { layout: &self.layout, memory };
        let mut known = find(&mut self.known, &self.layout, site).filter(|known| known.since <= times.sample);
        if let Some(known) = &mut known
            && closure.is_some()
            && known.closure == closure
            && known.was_in_place(heap, times, GRACE)
        {
            return Some(known.code.frame_at(site));
        }

        // A closure that has moved leaves its fields behind, until its old place is used again.
        let shared = closure.and_then(|closure| heap.field(closure, heap.layout.closure_shared));
        if let Some(known) = &mut known
            && shared == Some(known.code.shared)
            && known.was_in_place(heap, times, 0)
        {
            known.closure = closure;
            return Some(known.code.frame_at(site));
        }

        if let Some((closure, shared)) = closure.zip(shared)
            && !self.failures.contains(&(site, closure))
        {
            if let Some(mut code) = read_code(heap, &mut self.scripts, site, shared) {
                let frame = code.frame_at(site);
                self.keep(Known { code, since: times.sample, checked: times.now, closure: Some(closure) });
                return Some(frame);
            }
            self.failures.insert((site, closure));
        }

        let known = known?;
        known.was_in_place(heap, times, 0).then(|| known.code.frame_at(site))
    }

    fn keep(&mut self, new: Known) {
        let range = new.code.range.clone();
        while let Some((&start, old)) = self.known.range(..range.end).next_back()
            && old.code.range.end > range.start
        {
            self.known.remove(&start);
        }
        self.known.insert(range.start, new);
    }

    fn forget_old(&mut self, now: u64) {
        if now.saturating_sub(self.failures_cleared) > FAILURE_HOLDS {
            self.failures.clear();
            self.failures_cleared = now;
        }
        if now.saturating_sub(self.idle_forgotten) > MAX_IDLE {
            self.known.retain(|_, known| now.saturating_sub(known.checked) < MAX_IDLE);
            self.idle_forgotten = now;
        }
    }
}

impl Known {
    /// Whether it has been found in its place since `grace` before the sample.
    fn was_in_place(&mut self, heap: Heap<'_>, times: Times, grace: u64) -> bool {
        if times.sample <= self.checked.saturating_add(grace) {
            return true;
        }
        let is_in_place = self.code.is_in_place(heap);
        if is_in_place {
            self.checked = times.now;
        }
        is_in_place
    }
}

fn find<'a>(known: &'a mut BTreeMap<u64, Known>, layout: &Layout, site: Site) -> Option<&'a mut Known> {
    match site {
        Site::Instruction(address) => {
            let (_, known) = known.range_mut(..=address).next_back()?;
            (!known.code.is_interpreted() && known.code.range.contains(&address)).then_some(known)
        }
        Site::Bytecode { array, .. } => {
            known.get_mut(&(array.0 + layout.bytecodes_header)).filter(|known| known.code.is_interpreted())
        }
    }
}

fn read_code(heap: Heap<'_>, scripts: &mut Scripts, site: Site, shared: Object) -> Option<Code> {
    if heap.type_of(shared)? != heap.layout.types.shared {
        return None;
    }
    match site {
        Site::Instruction(address) => Code::compiled(heap, scripts, address, shared),
        Site::Bytecode { array, .. } => Code::interpreted(heap, scripts, array, shared),
    }
}
