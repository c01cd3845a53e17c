//! The filters that every reading command takes.

use calor_analysis::{Filter, Pattern, TimeRange, split_names};

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Keep one event, or with `wall` the CPU time and the waiting time together
    #[arg(long, value_name = "NAME")]
    pub event: Option<String>,
    /// Keep the threads with exactly these names
    #[arg(long, value_name = "NAME,...")]
    comms: Vec<String>,
    /// Keep the threads whose name matches
    #[arg(long, value_name = "REGEX", alias = "thread-name")]
    thread: Vec<Pattern>,
    /// Keep these processes
    #[arg(long, value_name = "PID,...", value_delimiter = ',', alias = "pid")]
    pids: Vec<u32>,
    /// Keep these threads
    #[arg(long, value_name = "TID,...", value_delimiter = ',', alias = "tid")]
    tids: Vec<u32>,
    /// Keep the samples that ran in these modules, given by path or by file name
    #[arg(long, value_name = "MODULE,...")]
    dsos: Vec<String>,
    /// Keep the samples that ran in these functions. A part of a name is enough
    #[arg(long, value_name = "NAME,...", alias = "symbols")]
    funcs: Vec<String>,
    /// Keep this part of the recording, in seconds from its start. Either end may be left out
    #[arg(long, value_name = "START,END", allow_hyphen_values = true)]
    time: Option<TimeRange>,
    /// Keep the stacks with a frame whose function, source file or module matches
    #[arg(long, value_name = "REGEX")]
    focus: Vec<Pattern>,
    /// Drop the stacks with such a frame
    #[arg(long, value_name = "REGEX")]
    ignore: Vec<Pattern>,
    /// Keep the stacks with such a frame, and drop the callers of the outermost one
    #[arg(long, value_name = "REGEX")]
    root: Vec<Pattern>,
    /// Drop all that such frames call, and count it as their own
    #[arg(long, value_name = "REGEX")]
    collapse: Vec<Pattern>,
    /// Take such frames out of the stacks
    #[arg(long, value_name = "REGEX")]
    hide: Vec<Pattern>,
    /// Charge each sample to the innermost frame of your own code, and hide the kernel, libraries and runtimes
    #[arg(long)]
    own: bool,
    /// The same, where your own code is the frames whose function, source file or module matches
    #[arg(long, value_name = "REGEX")]
    own_code: Vec<Pattern>,
    /// Use the recorded branches in place of the samples. Their destinations count as the running code
    #[arg(long, alias = "branch-stack")]
    pub branch: bool,
    /// Keep the branches that left these modules
    #[arg(long = "from_dsos", alias = "from-dsos", value_name = "MODULE,...", requires = "branch")]
    from_dsos: Vec<String>,
    /// Keep the branches that left these functions
    #[arg(long = "from_funcs", alias = "from-funcs", value_name = "NAME,...", requires = "branch")]
    from_funcs: Vec<String>,
}

/// The names in some lists. A whole list also counts as one, for a name with a comma outside its brackets.
fn names(lists: &[String]) -> Vec<String> {
    lists
        .iter()
        .flat_map(|list| split_names(list).map(str::trim).chain([&**list]))
        .map(String::from)
        .collect()
}

fn joined(values: impl IntoIterator<Item = impl ToString>) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(",")
}

impl Filters {
    pub fn filter(&self) -> Filter {
        Filter {
            event: self.event.clone(),
            branches: self.branch,
            comms: names(&self.comms),
            thread_names: self.thread.clone(),
            pids: self.pids.clone(),
            tids: self.tids.clone(),
            dsos: names(&self.dsos),
            funcs: names(&self.funcs),
            from_dsos: names(&self.from_dsos),
            from_funcs: names(&self.from_funcs),
            time: self.time,
            focus: self.focus.clone(),
            ignore: self.ignore.clone(),
            root: self.root.clone(),
            collapse: self.collapse.clone(),
            hide: self.hide.clone(),
            own: self.own,
            own_code: self.own_code.clone(),
        }
    }

    /// Each option and its value.
    pub fn options(&self) -> Vec<(&'static str, String)> {
        vec![
            ("event", joined(&self.event)),
            ("comms", joined(&self.comms)),
            ("thread", joined(&self.thread)),
            ("pids", joined(&self.pids)),
            ("tids", joined(&self.tids)),
            ("dsos", joined(&self.dsos)),
            ("funcs", joined(&self.funcs)),
            ("time", joined(self.time)),
            ("focus", joined(&self.focus)),
            ("ignore", joined(&self.ignore)),
            ("root", joined(&self.root)),
            ("collapse", joined(&self.collapse)),
            ("hide", joined(&self.hide)),
            ("own", self.own.to_string()),
            ("own-code", joined(&self.own_code)),
            ("branch", self.branch.to_string()),
            ("from_dsos", joined(&self.from_dsos)),
            ("from_funcs", joined(&self.from_funcs)),
        ]
    }
}
