//! What an event is to do, and the `perf_event_attr` that says so.

use crate::{Code, Layout, Modifiers, Rate, read_format, sample_type};
use perf_event_open_sys::bindings as abi;

/// Parts of the interface that older kernels refuse.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    /// `PERF_FORMAT_LOST`: a count of lost records on `read` (Linux 6.0).
    pub lost_count: bool,
    /// `build_id`: build ids in mapping records (Linux 5.12).
    pub build_ids: bool,
}

/// When to take a sample, and what to put in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampling {
    /// `sample_freq` or `sample_period`.
    pub rate: Rate,
    /// Whether the kernel lists its own frames.
    pub kernel_chain: bool,
    /// Whether it follows the program's frame pointers.
    pub user_chain: bool,
    /// `sample_regs_user`: the user registers to copy, with the stack. 0 for neither.
    pub registers: u64,
    /// `sample_stack_user`: the bytes of user stack to copy: a multiple of 8, below 65,536.
    pub stack_bytes: u32,
    /// `PERF_SAMPLE_RAW`: whether to take a tracepoint's fields.
    pub fields: bool,
    /// `branch_sample_type`: which jumps to list, from [`branch_filter`](crate::branch_filter). 0 for none.
    pub branches: u64,
}

/// What a sample says of the data that was being accessed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataFields {
    /// Nothing.
    None,
    /// Its address.
    Address,
    /// Also the size of its page (Linux 5.11).
    AddressAndPageSize,
}

/// What an event is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Counting, with no records.
    Count,
    /// Taking samples.
    Samples(Sampling),
    /// `mmap2`, `comm` and `task`: records of mappings, names, forks and exits.
    Changes,
    /// `comm` and `task`: records of names, forks and exits.
    Threads,
    /// `context_switch`: records of context switches.
    Switches,
}

/// When an event starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// As it is opened, or in a group with its leader.
    Now,
    /// `enable_on_exec`: when its thread calls `execve`.
    AtExec,
    /// `disabled`: when it is enabled.
    Later,
}

/// Which of a thread's descendants get a copy of its event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inherit {
    /// No descendant does.
    Nothing,
    /// `inherit_thread`: threads, but not processes (Linux 5.13).
    Threads,
    /// `inherit`: threads and processes.
    Everything,
}

/// Everything about an event but its thread and CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attributes {
    /// What it counts.
    pub code: Code,
    /// Where it counts.
    pub modifiers: Modifiers,
    /// What it is for.
    pub purpose: Purpose,
    /// What its samples say of data.
    pub data_fields: DataFields,
    /// Who gets a copy.
    pub inherit: Inherit,
    /// `inherit_stat`: whether each copy sends its total when its thread ends.
    pub totals: bool,
    /// What the kernel supports.
    pub features: Features,
    /// When it starts.
    pub start: Start,
    /// `clockid`: the `CLOCK_*` that its records are timed by.
    pub clock: i32,
    /// `wakeup_watermark`: how full its ring is when `poll` reports it.
    pub wake_at_bytes: u32,
}

impl Attributes {
    /// A counter for one thread that has yet to be enabled.
    pub fn new(code: Code, modifiers: Modifiers) -> Self {
        Self {
            code,
            modifiers,
            purpose: Purpose::Count,
            data_fields: DataFields::None,
            inherit: Inherit::Nothing,
            totals: false,
            features: Features::default(),
            start: Start::Later,
            clock: libc::CLOCK_MONOTONIC,
            wake_at_bytes: 0,
        }
    }

    /// An event like this one that counts nothing, which anyone may open.
    pub fn dummy(self, purpose: Purpose) -> Self {
        Self {
            code: Code::DUMMY,
            modifiers: Modifiers::default().without_kernel(),
            purpose,
            totals: false,
            ..self
        }
    }

    /// What the event's records look like.
    pub fn layout(&self) -> Layout {
        use read_format::{LOST, TOTAL_TIME_ENABLED, TOTAL_TIME_RUNNING};
        use sample_type::*;
        let only_if = |wanted: bool, bits: u64| if wanted { bits } else { 0 };
        let mut layout = Layout {
            sample_type: TID | TIME,
            read_format: TOTAL_TIME_ENABLED
                | TOTAL_TIME_RUNNING
                | read_format::ID
                | only_if(self.features.lost_count, LOST),
            trailer: true,
            ..Layout::default()
        };
        if let Purpose::Samples(sampling) = self.purpose {
            // A software event that is asked for its period samples every occurrence, whatever was set. Where
            // that is wanted, the period tells a tracepoint's own count, such as sched_stat_runtime's nanoseconds.
            let has_period = match sampling.rate {
                Rate::Frequency(_) => true,
                Rate::Period(period) => period == 1 && self.code.kind == crate::abi::event_type::TRACEPOINT,
            };
            layout.sample_type |= IDENTIFIER
                | IP
                | CPU
                | only_if(has_period, PERIOD)
                | only_if(self.data_fields != DataFields::None, ADDR)
                | only_if(self.data_fields == DataFields::AddressAndPageSize, DATA_PAGE_SIZE)
                | only_if(sampling.kernel_chain || sampling.user_chain, CALLCHAIN)
                | only_if(sampling.fields, RAW)
                | only_if(sampling.registers != 0, REGS_USER | STACK_USER)
                | only_if(sampling.branches != 0, BRANCH_STACK);
            (layout.registers, layout.branches) = (sampling.registers, sampling.branches);
        }
        layout
    }

    /// The `perf_event_attr` that the kernel is given.
    pub fn raw(&self) -> abi::perf_event_attr {
        let (layout, modifiers) = (self.layout(), self.modifiers);
        let mut attr = abi::perf_event_attr {
            size: abi::PERF_ATTR_SIZE_VER5,
            type_: self.code.kind,
            config: self.code.config[0],
            sample_type: layout.sample_type,
            read_format: layout.read_format,
            sample_regs_user: layout.registers,
            branch_sample_type: layout.branches,
            clockid: self.clock,
            ..Default::default()
        };
        attr.__bindgen_anon_3.config1 = self.code.config[1];
        attr.__bindgen_anon_4.config2 = self.code.config[2];
        attr.set_exclude_user((!modifiers.user).into());
        attr.set_exclude_kernel((!modifiers.kernel).into());
        attr.set_exclude_hv((!modifiers.hypervisor).into());
        attr.set_exclude_guest((!modifiers.guest).into());
        attr.set_exclude_host((!modifiers.host).into());
        attr.set_exclude_idle((!modifiers.idle).into());
        attr.set_precise_ip(modifiers.precise.into());
        attr.set_pinned(modifiers.pinned.into());
        attr.set_inherit((self.inherit != Inherit::Nothing).into());
        attr.set_inherit_thread((self.inherit == Inherit::Threads).into());
        attr.set_inherit_stat(self.totals.into());
        attr.set_disabled((self.start != Start::Now).into());
        attr.set_enable_on_exec((self.start == Start::AtExec).into());
        attr.set_use_clockid(1);
        attr.set_sample_id_all(1);
        attr.set_watermark(1);
        attr.__bindgen_anon_2.wakeup_watermark = self.wake_at_bytes;
        match self.purpose {
            Purpose::Count => {}
            Purpose::Samples(sampling) => {
                let (Rate::Frequency(number) | Rate::Period(number)) = sampling.rate;
                attr.__bindgen_anon_1.sample_period = number;
                attr.set_freq(matches!(sampling.rate, Rate::Frequency(_)).into());
                attr.set_exclude_callchain_kernel((!sampling.kernel_chain).into());
                attr.set_exclude_callchain_user((!sampling.user_chain).into());
                attr.sample_stack_user = sampling.stack_bytes;
            }
            Purpose::Changes | Purpose::Threads => {
                let mappings = self.purpose == Purpose::Changes;
                attr.set_mmap(mappings.into());
                attr.set_mmap2(mappings.into());
                attr.set_build_id((mappings && self.features.build_ids).into());
                attr.set_comm(1);
                attr.set_comm_exec(1);
                attr.set_task(1);
            }
            Purpose::Switches => attr.set_context_switch(1),
        }
        attr
    }
}
