//! The flags of the subcommand as they were given, for what applies to all of them alike.

use anyhow::{Context, Result, bail};
use calor_profile::printable;
use calor_remote::Given;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};
use std::ffi::OsString;
use std::io::{self, Write};
use std::time::Duration;

struct Flag {
    id: String,
    /// As in `-f` or `--period`.
    spelling: String,
    value: String,
    is_given: bool,
    /// As in `--freq` or `-c`. `None` for what follows the flags.
    name: Option<String>,
    /// The values of each time that it was given. A switch has none.
    uses: Vec<Vec<OsString>>,
}

pub struct Flags {
    command: String,
    flags: Vec<Flag>,
}

impl Flags {
    pub fn new(definition: &Command, matches: &ArgMatches) -> Self {
        let (command, matches) = matches.subcommand().unwrap_or(("", matches));
        let flag = |arg: &Arg| {
            let id = arg.get_id().as_str();
            let values = matches.try_get_raw(id).ok()?.into_iter().flatten();
            let values: Vec<_> =
                values.map(|value| calor_fleet::redacted(&value.to_string_lossy())).collect();
            let short = arg.get_short().map(|letter| format!("-{letter}"));
            let uses = match arg.get_action() {
                ArgAction::Count => vec![Vec::new(); matches.get_count(id).into()],
                ArgAction::SetTrue => vec![Vec::new()],
                _ => matches
                    .get_raw_occurrences(id)
                    .into_iter()
                    .flatten()
                    .map(|it| it.map(Into::into).collect())
                    .collect(),
            };
            Some(Flag {
                name: arg.get_long().map(|name| format!("--{name}")).or(short.clone()),
                uses,
                id: id.into(),
                spelling: short
                    .or(arg.get_long().map(|name| format!("--{name}")))
                    .unwrap_or_else(|| format!("a {id}")),
                value: calor_output::mask_credentials(&values).join(if arg.is_positional() {
                    " "
                } else {
                    ","
                }),
                is_given: matches.value_source(id) == Some(ValueSource::CommandLine),
            })
        };
        let args = definition.find_subcommand(command).into_iter().flat_map(Command::get_arguments);
        Self {
            command: command.into(),
            flags: args
                .filter(|arg| !arg.is_global_set() && arg.get_id() != "help")
                .filter_map(flag)
                .collect(),
        }
    }

    /// Logs them, and prints them if `--dumpoptions` is among them.
    pub fn announce(&self) {
        let tag = self.command[..1].to_uppercase() + &self.command[1..];
        let given = self.flags.iter().filter(|flag| flag.is_given);
        log::info!(target: &tag, "options: {}", given.map(|flag| format!("{}={}", flag.id, flag.value)).collect::<Vec<_>>().join(" "));
        // `report` prints its own, with the defaults that depend on other flags.
        if self.given("dumpoptions").is_some() && self.command != "report" {
            let lines = self
                .flags
                .iter()
                .map(|flag| format!(" {}:\t{}\n", flag.id.replace('_', "-"), printable(&flag.value)));
            write!(io::stderr(), "DumpOptions:\n{}", lines.collect::<String>()).ok();
        }
    }

    pub fn has(&self, id: &str) -> bool {
        self.given(id).is_some()
    }

    fn given(&self, id: &str) -> Option<&Flag> {
        self.flags.iter().find(|flag| flag.id == id && flag.is_given)
    }

    /// Each rule is a flag, whether what it needs is there, and what that is. clap would overlook a missing
    /// flag that conflicts with another.
    pub fn require(&self, rules: &[(&str, bool, &str)]) -> Result<()> {
        match rules.iter().find_map(|&(id, holds, need)| Some((self.given(id).filter(|_| !holds)?, need))) {
            Some((flag, need)) => bail!("{} needs {need}", flag.spelling),
            None => Ok(()),
        }
    }

    /// The first flag that was given and is not one of these.
    pub fn other_than(&self, ids: &[&str]) -> Option<&str> {
        let is_other = |flag: &&Flag| flag.is_given && !ids.contains(&&*flag.id) && flag.id != "dumpoptions";
        self.flags.iter().find(is_other).map(|flag| &*flag.spelling)
    }

    /// Refuses these, because of `what`.
    pub fn refuse(&self, ids: &[&str], what: &str) -> Result<()> {
        match ids.iter().find_map(|id| self.given(id)) {
            Some(flag) => bail!("{} cannot go with {what}", flag.spelling),
            None => Ok(()),
        }
    }

    /// The flags that were given, but for these, and the words that follow them.
    pub fn to_pass_on(&self, kept: &[&str]) -> Result<(Vec<Given>, Vec<String>)> {
        let (mut flags, mut words) = (Vec::new(), Vec::new());
        let as_text = |value: &OsString| {
            let text = value.to_str().map(String::from);
            text.with_context(|| {
                format!("{} is not UTF-8, and cannot go to another machine", value.display())
            })
        };
        for flag in self.flags.iter().filter(|flag| flag.is_given && !kept.contains(&&*flag.id)) {
            for values in &flag.uses {
                let values = values.iter().map(as_text).collect::<Result<Vec<_>>>()?;
                match flag.name.clone() {
                    Some(name) => flags.push(Given {
                        id: flag.id.clone(),
                        name,
                        value: (!values.is_empty()).then(|| values.join(",")),
                    }),
                    None => words.extend(values),
                }
            }
        }
        Ok((flags, words))
    }

    /// Refuses all but these, because of `what`.
    pub fn allow_only(&self, ids: &[&str], what: &str) -> Result<()> {
        match self.other_than(ids) {
            Some(flag) => bail!("{flag} cannot go with {what}"),
            None => Ok(()),
        }
    }
}

/// The value of a flag that says for how long.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=1e9).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds from 0.001, such as 2.5")
}
