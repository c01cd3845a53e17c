//! The flags of the subcommand as they were typed, for what treats many of them alike: the log, another
//! machine's command line, and a mode that takes only some groups of flags.
//!
//! A group is named by the type that declares it, so a rule follows its flags through any renaming.

use anyhow::{Context, Result, bail};
use calor_profile::printable;
use calor_remote::GivenFlag;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, Id};
use std::ffi::OsString;
use std::io::{self, Write};
use std::time::Duration;

/// The heading in `--help` of the flags that are there for other tools' command lines.
pub const COMPATIBILITY: &str = "For scripts written for other tools";

#[derive(clap::Args)]
pub struct DumpOptions {
    /// First print the options to standard error
    #[arg(long, hide_short_help = true, help_heading = COMPATIBILITY)]
    dumpoptions: bool,
}

/// Some groups of flags.
#[derive(Clone, Default)]
pub struct FlagSet(Vec<Id>);

impl FlagSet {
    /// The flags that `Group` declares.
    pub fn of<Group: clap::Args>() -> Self {
        Self::default().and::<Group>()
    }

    pub fn and<Group: clap::Args>(mut self) -> Self {
        self.0.extend(Group::augment_args(Command::new("")).get_arguments().map(|arg| arg.get_id().clone()));
        self
    }

    pub fn union(mut self, other: &Self) -> Self {
        self.0.extend(other.0.iter().cloned());
        self
    }

    fn has(&self, flag: &Flag) -> bool {
        self.0.contains(&flag.id)
    }
}

struct Flag {
    id: Id,
    /// Its name in a message, as in `-f` or `--period`.
    short_name: String,
    /// Its name for another Calor, as in `--freq` or `-c`. `None` for the words that follow the flags.
    long_name: Option<String>,
    /// Its value, with credentials masked.
    shown_value: String,
    is_given: bool,
    /// The values of each time that it was given. A switch has none.
    occurrences: Vec<Vec<OsString>>,
}

impl Flag {
    fn new(arg: &Arg, matches: &ArgMatches) -> Option<Self> {
        let id = arg.get_id().as_str();
        let values = matches.try_get_raw(id).ok()?.into_iter().flatten();
        let values: Vec<_> = values.map(|value| calor_fleet::redacted(&value.to_string_lossy())).collect();
        let short = arg.get_short().map(|letter| format!("-{letter}"));
        let long = arg.get_long().map(|name| format!("--{name}"));
        let occurrences = match (arg.get_action(), matches.try_get_one::<Duration>(id)) {
            (ArgAction::Count, _) => vec![Vec::new(); matches.get_count(id).into()],
            (ArgAction::SetTrue, _) => vec![Vec::new()],
            // hiperf takes no units.
            (_, Ok(Some(duration))) => vec![vec![duration.as_secs_f64().to_string().into()]],
            _ => {
                let raw = matches.get_raw_occurrences(id).into_iter().flatten();
                raw.map(|values| values.map(Into::into).collect()).collect()
            }
        };
        Some(Self {
            id: arg.get_id().clone(),
            short_name: short.clone().or(long.clone()).unwrap_or_else(|| format!("a {id}")),
            long_name: long.or(short),
            shown_value: calor_output::mask_credentials(&values).join(if arg.is_positional() {
                " "
            } else {
                ","
            }),
            is_given: matches.value_source(id) == Some(ValueSource::CommandLine),
            occurrences,
        })
    }
}

pub struct Flags {
    command: String,
    flags: Vec<Flag>,
}

impl Flags {
    pub fn new(definition: &Command, matches: &ArgMatches) -> Self {
        let (command, matches) = matches.subcommand().unwrap_or(("", matches));
        let args = definition.find_subcommand(command).into_iter().flat_map(Command::get_arguments);
        let own = args.filter(|arg| !arg.is_global_set() && !is_help(arg));
        Self { command: command.into(), flags: own.filter_map(|arg| Flag::new(arg, matches)).collect() }
    }

    pub fn log(&self) {
        let tag = self.command[..1].to_uppercase() + &self.command[1..];
        let given: Vec<_> = self.given().map(|flag| format!("{}={}", flag.id, flag.shown_value)).collect();
        log::info!(target: &tag, "options: {}", given.join(" "));
    }

    /// Prints them all, if `--dumpoptions` is among them.
    pub fn dump_if_asked(&self) {
        let dump = FlagSet::of::<DumpOptions>();
        if !self.given().any(|flag| dump.has(flag)) {
            return;
        }
        let mut text = String::from("DumpOptions:\n");
        for flag in &self.flags {
            text += &format!(" {}:\t{}\n", flag.id.as_str().replace('_', "-"), printable(&flag.shown_value));
        }
        io::stderr().write_all(text.as_bytes()).ok();
    }

    fn given(&self) -> impl Iterator<Item = &Flag> {
        self.flags.iter().filter(|flag| flag.is_given)
    }

    /// Refuses any flag that is not `allowed`, because of `mode`.
    pub fn allow_only(&self, allowed: FlagSet, mode: &str) -> Result<()> {
        let allowed = allowed.and::<DumpOptions>();
        match self.given().find(|flag| !allowed.has(flag)) {
            Some(flag) => bail!("{} cannot go with {mode}", flag.short_name),
            None => Ok(()),
        }
    }

    /// The flags that were given, but for those that are `kept` here, and the words that follow them.
    pub fn to_pass_on(&self, kept: &FlagSet) -> Result<(Vec<GivenFlag>, Vec<String>)> {
        let (mut flags, mut words) = (Vec::new(), Vec::new());
        let as_text = |value: &OsString| {
            let text = value.to_str().map(String::from);
            text.with_context(|| {
                format!("{} is not UTF-8, and cannot go to another machine", value.display())
            })
        };
        for flag in self.given().filter(|flag| !kept.has(flag)) {
            for values in &flag.occurrences {
                let values = values.iter().map(as_text).collect::<Result<Vec<_>>>()?;
                match flag.long_name.clone() {
                    Some(name) => {
                        let value = (!values.is_empty()).then(|| values.join(","));
                        flags.push(GivenFlag { id: flag.id.to_string(), name, value });
                    }
                    None => words.extend(values),
                }
            }
        }
        Ok((flags, words))
    }
}

fn is_help(arg: &Arg) -> bool {
    matches!(arg.get_action(), ArgAction::Help)
}

/// A flag, by the name that a message gives it, and whether it was given.
#[derive(Clone, Copy)]
pub struct FlagRule {
    name: &'static str,
    is_given: bool,
}

/// Begins a rule about a flag: `flag("--restart", self.restart).needs("--app", has_app)?`.
pub fn flag(name: &'static str, is_given: bool) -> FlagRule {
    FlagRule { name, is_given }
}

impl FlagRule {
    pub fn needs(self, what: &str, is_there: bool) -> Result<Self> {
        if self.is_given && !is_there {
            bail!("{} needs {what}", self.name);
        }
        Ok(self)
    }

    pub fn excludes(self, what: &str, is_there: bool) -> Result<Self> {
        if self.is_given && is_there {
            bail!("{} cannot go with {what}", self.name);
        }
        Ok(self)
    }
}
