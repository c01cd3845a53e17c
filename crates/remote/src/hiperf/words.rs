//! Calor's flags in hiperf's words: each value a word of its own, each flag once, and no ranges.

use crate::{GivenFlag, failure};
use calor_perf_event::parse_cpus;
use std::io;

/// By id, those that hiperf knows under another name or only by a letter.
const RENAMED: [(&str, &str); 15] = [
    ("all_cpus", "-a"),
    ("branches", "-j"),
    ("call_stack", "-s"),
    ("cpu", "-c"),
    ("duration", "-d"),
    ("event", "-e"),
    ("frequency", "-f"),
    ("group", "-g"),
    ("gzip", "-z"),
    ("interval", "-i"),
    ("mmap_pages", "-m"),
    ("output", "-o"),
    ("pid", "-p"),
    ("system_cpu", "-c"),
    ("tid", "-t"),
];
/// Those that it knows by Calor's long name.
const SAME: &str = "app backtrack backtrack_sec callchain_useronly chkms clockid cmdline_size control cpu_limit \
    data_limit dedup_stack delay_unwind disable_callstack_expand disable_unwind enable_debuginfo_symbolic \
    exclude_hiperf exclude_process exclude_thread exclude_tid kernel_callchain no_inherit offcpu \
    parallel_symbolic per_core per_thread period restart symbol_dir verbose";
/// The options that can end in `hiperf`, in the order in which hiperf takes them off its command line.
const PARSING_ORDER: [&str; 5] =
    ["--exclude-hiperf", "--symbol-dir", "--app", "--exclude-thread", "--exclude-process"];

/// The words that follow `hiperf VERB`, up to the workload.
pub(super) fn of(verb: &str, flags: &[GivenFlag]) -> io::Result<Vec<String>> {
    let value =
        |id: &str| flags.iter().find(|flag| flag.id == id).map(|flag| flag.value.as_deref().unwrap_or(""));
    if verb == "stat" && value("output").is_some() && value("control").is_none() {
        return failure("hiperf's stat takes -o only with --control prepare");
    }
    let mut taken: Vec<(&str, Option<String>)> = Vec::new();
    for flag in flags {
        let renamed = RENAMED.iter().find(|(id, _)| *id == flag.id).map(|&(_, name)| name);
        let Some(name) = renamed.or(SAME.split(' ').any(|id| id == flag.id).then_some(&*flag.name)) else {
            return failure(format!("the device's hiperf has nothing like {}", flag.name));
        };
        let value = match (name, flag.value.as_deref()) {
            ("-s", Some("none")) | ("-g", Some("")) | ("-c", Some("-1")) => continue,
            ("-c", Some(list)) => {
                let cpus = parse_cpus(list).unwrap_or_default();
                Some(cpus.iter().map(u32::to_string).collect::<Vec<_>>().join(","))
            }
            (_, value) => value.map(String::from),
        };
        match (taken.iter_mut().find(|(earlier, _)| *earlier == name && name != "-g"), value) {
            (Some((_, Some(list))), Some(more)) => *list = format!("{list},{more}"),
            (_, value) => taken.push((name, value)),
        }
    }
    if value("system_cpu").is_some()
        && ["all_cpus", "pid", "tid", "app"].into_iter().all(|id| value(id).is_none())
    {
        taken.push(("-a", None));
    }
    // Left to itself, hiperf records no callers.
    if verb == "record"
        && value("call_stack").is_none()
        && value("control").is_none_or(|word| word == "prepare")
    {
        taken.push(("-s", Some("dwarf".into())));
    }
    // hiperf sees no option that follows a word ending in `hiperf`, until it has taken that word off the line.
    taken.sort_by_key(|(name, value)| {
        let hides_the_rest = value.as_deref().unwrap_or(name).ends_with("hiperf");
        hides_the_rest.then(|| PARSING_ORDER.iter().position(|known| known == name))
    });
    Ok(taken.into_iter().flat_map(|(name, value)| [name.into()].into_iter().chain(value)).collect())
}

#[cfg(test)]
mod tests {
    use crate::GivenFlag;

    fn words(verb: &str, flags: &str) -> Result<String, String> {
        let given = |flag: &str| {
            flag.split_once('=')
                .map_or(GivenFlag::new(flag, None), |(id, value)| GivenFlag::new(id, Some(value)))
        };
        let flags: Vec<_> = flags.split(' ').map(given).collect();
        super::of(verb, &flags).map(|words| words.join(" ")).map_err(|cause| cause.to_string())
    }

    #[test]
    fn flags_are_spelt_as_hiperfs_manual_has_them() {
        for (verb, flags, expected) in [
            ("record", "pid=1,2 pid=3 frequency=99 group=", "-p 1,2,3 -f 99 -s dwarf"),
            ("record", "system_cpu=0,2-3 call_stack=none exclude_hiperf", "-c 0,2,3 -a --exclude-hiperf"),
            (
                "record",
                "exclude_process=hiperf exclude_hiperf all_cpus",
                "-a -s dwarf --exclude-hiperf --exclude-process hiperf",
            ),
            ("record", "control=stop", "--control stop"),
            ("stat", "event=a event=b group=c,d group=e interval=100 cpu=-1", "-e a,b -g c,d -g e -i 100"),
        ] {
            assert_eq!(words(verb, flags).unwrap(), expected);
        }
    }

    #[test]
    fn what_hiperf_lacks_is_refused_and_not_taken_for_the_workload() {
        assert_eq!(words("stat", "json").unwrap_err(), "the device's hiperf has nothing like --json");
    }
}
