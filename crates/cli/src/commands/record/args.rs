//! The flags of `calor record`, in the groups that its modes take or refuse as a whole.
//!
//! `-h` shows the everyday flags. The others have `hide_short_help`.

use super::values::{self, CallStackMode, Engine};
use crate::commands::push;
use crate::control::{self, Word};
use crate::flags::{COMPATIBILITY, DumpOptions};
use crate::{commands::remote, duration, target};
use calor_fleet::ProfileLabel;
use calor_inspector::Endpoint;
use calor_perf_event::branch_filter;
use clap::value_parser;
use std::path::PathBuf;
use std::time::Duration;

const OUTPUT: &str = "Output";
const WHEN: &str = "When";
const TARGET: &str = "Target";
const SAMPLING: &str = "Sampling";
const STACKS: &str = "Stacks and names";

/// Run a command, or attach to processes, and record where the time goes
#[derive(clap::Args)]
#[command(override_usage = "calor record [OPTIONS] [--] COMMAND [ARG]...
       calor record [OPTIONS] (-p PID | -t TID | --app NAME | -a | -G CGROUP | --inspect ADDRESS)
       calor record --control (start | pause | resume | output | stop) [--name NAME]")]
pub struct Args {
    #[command(flatten)]
    pub(super) target: target::Args,
    #[command(flatten)]
    pub(super) scope: ScopeArgs,
    #[command(flatten)]
    pub(super) debugger: DebuggerArgs,
    #[command(flatten)]
    pub(super) file: FileArgs,
    #[command(flatten)]
    pub(super) show: ShowArgs,
    #[command(flatten)]
    pub(super) details: DetailArgs,
    #[command(flatten)]
    pub(super) push: PushArgs,
    #[command(flatten)]
    pub(super) length: DurationArgs,
    #[command(flatten)]
    pub(super) trigger: TriggerArgs,
    #[command(flatten)]
    pub(super) service: ControlArgs,
    #[command(flatten)]
    pub(super) schedule: ScheduleArgs,
    #[command(flatten)]
    pub(super) rate: RateArgs,
    #[command(flatten)]
    pub(super) sampling: SamplingArgs,
    #[command(flatten)]
    pub(super) heap: HeapArgs,
    #[command(flatten)]
    pub(super) stacks: StackArgs,
    #[command(flatten)]
    pub(super) symbols: SymbolArgs,
    #[command(flatten)]
    pub(super) remote: remote::Args,
    #[command(flatten)]
    pub(super) device: remote::RecordArgs,
    #[command(flatten)]
    pub(super) hiperf: HiperfArgs,
    #[command(flatten)]
    dump: DumpOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = TARGET)]
pub struct ScopeArgs {
    /// A control group and those below it
    #[arg(short = 'G', long, value_name = "NAME")]
    pub cgroup: Option<String>,
    /// With -a or -G, leave out Calor itself
    #[arg(long, visible_aliases = ["exclude-calor", "exclude-perf"], hide_short_help = true)]
    pub exclude_hiperf: bool,
    /// Leave out the processes of these names
    #[arg(long, value_name = "NAME", value_delimiter = ',', hide_short_help = true)]
    pub exclude_process: Vec<String>,
    /// Leave out these threads
    #[arg(long, value_name = "TID", value_delimiter = ',', value_parser = value_parser!(u32).range(1..), hide_short_help = true)]
    pub exclude_tid: Vec<u32>,
    /// Leave out the threads of these names
    #[arg(long, value_name = "NAME", value_delimiter = ',', hide_short_help = true)]
    pub exclude_thread: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = TARGET)]
pub struct DebuggerArgs {
    /// The JavaScript behind a debugger of Node, Chromium or ArkTS: HOST:PORT, or a ws:// URL
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',', hide_short_help = true)]
    pub inspect: Vec<Endpoint>,
}

#[derive(clap::Args)]
#[command(next_help_heading = OUTPUT)]
pub struct FileArgs {
    /// The profile; perf.data if it ends in .data [default: profile.calor]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Let -o and --html replace a file that is neither empty nor of their kind. An earlier profile is always kept, as FILE.old
    #[arg(long, hide_short_help = true)]
    pub force: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = OUTPUT)]
pub struct ShowArgs {
    /// Also write a page with the flame graph
    #[arg(long, value_name = "PAGE")]
    pub html: Option<PathBuf>,
    /// Also print `report -s`
    #[arg(long)]
    pub report: bool,
    /// Print no summary
    #[arg(short, long)]
    pub quiet: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = OUTPUT)]
pub struct DetailArgs {
    /// Also say why the recording ended, what it cost and how large it is
    #[arg(short, long, hide_short_help = true)]
    pub verbose: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = OUTPUT)]
pub struct PushArgs {
    /// Also send each profile to clickhouse://HOST:PORT/DATABASE
    #[arg(long, value_name = "URL")]
    pub push: Option<String>,
    /// A label to select the pushed profiles by, such as release=1.2
    #[arg(long, value_name = "KEY=VALUE", hide_short_help = true)]
    pub label: Vec<ProfileLabel>,
    /// How long the server keeps them [default: 30]
    #[arg(long, value_name = "DAYS", value_parser = push::days(), hide_short_help = true)]
    pub retention: Option<u16>,
}

#[derive(clap::Args)]
#[command(next_help_heading = WHEN)]
pub struct DurationArgs {
    /// Stop after this long, such as 10 or 5m, and terminate the command
    #[arg(short, long, value_name = "SECONDS", value_parser = duration::positive)]
    pub duration: Option<Duration>,
}

#[derive(clap::Args)]
#[command(next_help_heading = WHEN)]
pub struct TriggerArgs {
    /// Begin and end profiles at this signal to Calor, such as USR2
    #[arg(long, value_name = "SIGNAL", value_parser = values::toggle_signal, long_help = "Wait for this signal to Calor, \
        such as USR2 or 39. One begins a profile, and the next ends it, as do -d and --data-limit. With --backtrack, \
        each saves the last seconds. The files are FILE_1, FILE_2 and so on")]
    pub toggle_signal: Option<i32>,
}

#[derive(clap::Args)]
#[command(next_help_heading = WHEN)]
pub struct ControlArgs {
    /// Run in the background: prepare, start, pause, resume, output, stop
    #[arg(
        long,
        value_enum,
        value_name = "WORD",
        hide_possible_values = true,
        long_help = "prepare takes the target \
        and the options, and waits in the background. start, pause and resume switch sampling on and off. output \
        writes out what --backtrack has kept. stop ends the recorder, and waits until the profile is written"
    )]
    pub control: Option<Word>,
    /// Which of this user's recorders --control is for [default: default]
    #[arg(long, value_parser = control::name, hide_short_help = true)]
    pub name: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = WHEN)]
pub struct ScheduleArgs {
    /// Close a profile this often, in the folder -o [default: profiles]
    #[arg(long, value_name = "SECONDS", value_parser = values::interval)]
    pub every: Option<Duration>,
    /// The size of that folder, past which its oldest profiles are deleted [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = values::size, hide_short_help = true)]
    pub folder_limit: Option<u64>,
    /// Keep only the last seconds, until `--control output` or the signal
    #[arg(long)]
    pub backtrack: bool,
    /// How many seconds --backtrack keeps, from 5 to 30 [default: 10]
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u64).range(5..=30), hide_short_help = true)]
    pub backtrack_sec: Option<u64>,
    /// Go on until the last process that the command started has ended
    #[arg(long)]
    pub wait_all: bool,
    /// Stop when the file has this size, such as 200K, 50M or 1G. With --every, begin the next file
    #[arg(long, value_name = "SIZE", value_parser = values::size, hide_short_help = true)]
    pub data_limit: Option<u64>,
}

#[derive(clap::Args)]
#[command(next_help_heading = SAMPLING)]
pub struct RateArgs {
    /// Samples a second [default: up to 4048; 1000 with ptrace; 99 with --every]
    #[arg(short, short_alias = 'F', long = "freq", value_name = "HZ", value_parser = value_parser!(u64).range(1..=100_000))]
    pub frequency: Option<u64>,
}

#[derive(clap::Args)]
#[command(next_help_heading = SAMPLING)]
pub struct SamplingArgs {
    /// The events to sample, as `calor list` shows them [default: cpu-clock]
    #[arg(short, long, value_name = "EVENTS")]
    pub event: Vec<String>,
    /// Events to sample as one group. With no value, perf's -g: record call stacks, as is the default
    #[arg(short, value_name = "EVENTS", num_args = 0..=1, default_missing_value = "", hide_short_help = true)]
    pub group: Vec<String>,
    /// Take a sample after this many events, in the place of -f [default for tracepoints: 1]
    #[arg(long, alias = "count", value_name = "N", value_parser = value_parser!(u64).range(1..1 << 63), hide_short_help = true)]
    pub period: Option<u64>,
    /// Also record where threads wait, and for how long
    #[arg(long, alias = "off-cpu")]
    pub offcpu: bool,
    /// Record the latest branches with each sample: any, any_call, any_ret, ind_call, ind_jmp, cond or call, and u or k
    #[arg(short = 'j', alias = "branch-filter", value_name = "KINDS", value_parser = branch_filter, hide_short_help = true)]
    pub branches: Option<u64>,
    /// The clock of the samples: monotonic, monotonic_raw, boottime, realtime or clock_tai
    #[arg(long, short_alias = 'k', value_name = "CLOCK", default_value = "monotonic", value_parser = values::clock, hide_short_help = true)]
    pub clockid: values::ClockChoice,
    /// Pages in each CPU's buffer, a power of two from 2 to 1024 [default: what the rate needs]
    #[arg(short, long, value_name = "PAGES", value_parser = |text: &str| values::power_of_two(text, 2..=1024), hide_short_help = true)]
    pub mmap_pages: Option<u32>,
    /// How to take samples
    #[arg(long, value_enum, default_value = "auto", hide_short_help = true)]
    pub engine: Engine,
}

#[derive(clap::Args)]
#[command(next_help_heading = SAMPLING)]
pub struct HeapArgs {
    /// Record allocations, peak and leaks instead; with -e or -f, as well
    #[arg(long)]
    pub heap: bool,
    /// The bytes between two sampled allocations. 1 keeps every block [default: by how fast the program allocates]
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u64).range(1..=1 << 32), hide_short_help = true)]
    pub heap_interval: Option<u64>,
    /// With --heap, keep the frames of allocators, such as operator new
    #[arg(long, hide_short_help = true)]
    pub show_allocators: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = STACKS)]
pub struct StackArgs {
    /// How to find callers: dwarf[,BYTES], fp or none
    #[arg(short = 's', long, aliases = ["callstack", "call-graph"], value_name = "MODE", default_value = "dwarf", value_parser = values::call_stacks)]
    pub call_stack: CallStackMode,
    /// Leave out kernel frames. Their time goes to the function that entered the kernel
    #[arg(long, alias = "user-callchains", hide_short_help = true)]
    pub callchain_useronly: bool,
    /// Unwind after the recording, by way of a temporary FILE.tmp, which holds stack bytes and only its owner can read
    #[arg(long, hide_short_help = true)]
    pub delay_unwind: bool,
    /// Write perf.data with registers and stack bytes, for its owner alone. It is unwound when it is read
    #[arg(long, hide_short_help = true)]
    pub disable_unwind: bool,
    /// Use only the kernel's copy of a stack: no BPF and no tracing, so a deeper one is cut and Python's are native
    #[arg(long, hide_short_help = true)]
    pub disable_callstack_expand: bool,
    /// Do not load Calor's agent into Node. JavaScript then has no names
    #[arg(long, hide_short_help = true)]
    pub no_node_agent: bool,
    /// Look for Node behind every program that the command runs, and not only behind shells, npm, make and the like
    #[arg(long, hide_short_help = true)]
    pub node_agent_everywhere: bool,
    /// Give a running Node its JavaScript names: send it SIGUSR1, which opens its debugger for a moment. A program with its own handler gets the signal instead
    #[arg(long, hide_short_help = true)]
    pub node_inspector: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = STACKS)]
pub struct SymbolArgs {
    /// More folders with unstripped binaries and debug files
    #[arg(long, value_name = "DIR", value_delimiter = ',')]
    pub symbol_dir: Vec<PathBuf>,
}

/// What scripts for hiperf, OpenHarmony's profiler, give, and Calor has little or no need of.
#[derive(clap::Args)]
#[command(next_help_heading = COMPATIBILITY)]
pub struct HiperfArgs {
    /// Gzip a perf.data file. Calor's own files are always compressed
    #[arg(short = 'z', hide_short_help = true)]
    pub gzip: bool,
    /// Keep kernel frames, as Calor always does where it may. Says so if it may not
    #[arg(long, hide_short_help = true)]
    pub kernel_callchain: bool,
    /// The percentage of CPU time that sampling may take, from 1 to 100. Sets kernel.perf_cpu_time_max_percent meanwhile, as only root can
    #[arg(long, value_name = "PERCENT", value_parser = value_parser!(u8).range(1..=100), hide_short_help = true)]
    pub cpu_limit: Option<u8>,
    /// Sets tracefs's saved_cmdlines_size meanwhile, as only root can: a power of two from 512 to 4096. Calor's own names do not depend on it
    #[arg(long, value_name = "N", value_parser = |text: &str| values::power_of_two(text, 512..=4096), hide_short_help = true)]
    pub cmdline_size: Option<u32>,
    /// Calor always stores each stack once
    #[arg(long = "dedup_stack", hide_short_help = true)]
    dedup_stack: bool,
    /// Calor always reads the symbols in .gnu_debugdata
    #[arg(long, hide_short_help = true)]
    enable_debuginfo_symbolic: bool,
    /// Calor always names frames on a thread of their own
    #[arg(long, hide_short_help = true)]
    parallel_symbolic: bool,
}
