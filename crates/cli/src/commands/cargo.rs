//! `cargo calor`, which reaches this as `calor cargo`.
//!
//! Cargo builds the target and then starts it through its *runner*, which is set to `calor record`. So the build is
//! not recorded, and the program has the folder, the environment and the arguments that cargo always gives it.

use crate::files::DEFAULT_PROFILE;
use anyhow::{Context, Result, bail};
use clap::ArgGroup;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

const BUILD: &str = "What to build";
const RECORD: &str = "How to record";

/// Build a Rust program optimised and with debug info, and record it. Also run as `cargo calor`
#[derive(clap::Args)]
#[command(
    override_usage = "cargo calor [OPTIONS] [-- ARG...]",
    group = ArgGroup::new("target").args(["bin", "example", "test", "bench"]),
)]
pub struct Args {
    /// The binary [default: the one that `cargo run` would choose]
    #[arg(long, value_name = "NAME", help_heading = BUILD)]
    bin: Option<String>,
    /// An example
    #[arg(long, value_name = "NAME", help_heading = BUILD)]
    example: Option<String>,
    /// An integration test
    #[arg(long, value_name = "NAME", value_parser = plain_name, help_heading = BUILD)]
    test: Option<String>,
    /// A benchmark
    #[arg(long, value_name = "NAME", value_parser = plain_name, help_heading = BUILD)]
    bench: Option<String>,
    /// The package that has it
    #[arg(short, long, value_name = "SPEC", help_heading = BUILD)]
    package: Option<String>,
    /// The features to switch on
    #[arg(short = 'F', long, value_name = "FEATURES", help_heading = BUILD)]
    features: Vec<String>,
    /// Switch on every feature
    #[arg(long, help_heading = BUILD)]
    all_features: bool,
    /// Leave the default features off
    #[arg(long, help_heading = BUILD)]
    no_default_features: bool,
    /// The cargo profile to add debug info to [default: release, or bench for --bench]
    #[arg(long, value_name = "NAME", value_parser = plain_name, help_heading = BUILD)]
    profile: Option<String>,
    /// The path of Cargo.toml
    #[arg(long, value_name = "FILE", help_heading = BUILD)]
    manifest_path: Option<PathBuf>,
    /// Where to write the profile [default: profile.calor]
    #[arg(short, long, value_name = "FILE", help_heading = RECORD)]
    output: Option<PathBuf>,
    /// Also write the viewer as one offline page
    #[arg(long, value_name = "FILE", help_heading = RECORD)]
    html: Option<PathBuf>,
    /// More flags for `calor record`, such as '--offcpu -f 1000'
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true, help_heading = RECORD)]
    record: Option<String>,
    /// The program's arguments
    #[arg(last = true, value_name = "ARG")]
    arguments: Vec<OsString>,
}

/// A pattern could match several targets, each of which would replace the profile of the one before.
fn plain_name(text: &str) -> Result<String, &'static str> {
    let is_plain = !text.is_empty() && text.chars().all(|it| it.is_alphanumeric() || matches!(it, '-' | '_'));
    if is_plain { Ok(text.into()) } else { Err("give one name, of letters, digits, - and _") }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let cargo = std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into());
    let mut command = Command::new(&cargo);
    command.arg(match args {
        Args { test: Some(_), .. } => "test",
        Args { bench: Some(_), .. } => "bench",
        _ => "run",
    });

    // A profile of its own has a folder of its own, so the user's release build is neither replaced nor made stale.
    let base = args.profile.as_deref().unwrap_or(if args.bench.is_some() { "bench" } else { "release" });
    let profile = if base == "release" { "calor".into() } else { format!("calor-{base}") };
    let inherits = format!("inherits='{base}'");
    for setting in [&*inherits, "debug=true", "strip='none'", "split-debuginfo='off'"] {
        command.arg("--config").arg(format!("profile.'{profile}'.{setting}"));
    }
    command.args(["--profile", &profile]);

    // A list of strings in JSON is one in TOML too. A runner that is set for a triple wins over one for a `cfg`.
    let runner = serde_json::to_string(&args.runner()?)?;
    for platform in [&*host_triple(&cargo)?, "cfg(all())"] {
        command.arg("--config").arg(format!("target.'{platform}'.runner={runner}"));
    }
    args.add_selection(&mut command);
    let cause = command.arg("--").args(&args.arguments).exec();
    Err(cause).with_context(|| format!("cannot run {}", cargo.display()))
}

impl Args {
    fn add_selection(&self, command: &mut Command) {
        let names = [
            ("--bin", &self.bin),
            ("--example", &self.example),
            ("--test", &self.test),
            ("--bench", &self.bench),
            ("--package", &self.package),
        ];
        for (flag, name) in names {
            if let Some(name) = name {
                command.arg(format!("{flag}={name}"));
            }
        }
        command.args(self.features.iter().map(|features| format!("--features={features}")));
        command.args(self.all_features.then_some("--all-features"));
        command.args(self.no_default_features.then_some("--no-default-features"));
        if let Some(path) = &self.manifest_path {
            command.arg("--manifest-path").arg(path);
        }
    }

    /// The words that cargo puts before the program.
    fn runner(&self) -> Result<Vec<String>> {
        let own_path = std::env::current_exe().context("cannot find the path of calor itself")?;
        let mut words = vec![utf8(&own_path)?, "record".into()];
        // Cargo runs these in the folder of their package.
        let changes_folder = self.test.is_some() || self.bench.is_some();
        let output = self.output.as_deref().or(changes_folder.then_some(Path::new(DEFAULT_PROFILE)));
        for (flag, path) in [("--output", output), ("--html", self.html.as_deref())] {
            let Some(path) = path else { continue };
            let path = if changes_folder { std::path::absolute(path)? } else { path.into() };
            words.push(format!("{flag}={}", utf8(&path)?));
        }
        if let Some(flags) = &self.record {
            words.extend(shlex::split(flags).context("--record has a quote that is not closed")?);
        }
        words.push("--".into());
        Ok(words)
    }
}

fn utf8(path: &Path) -> Result<String> {
    let text =
        path.to_str().with_context(|| format!("cargo needs paths in UTF-8, unlike {}", path.display()))?;
    Ok(text.into())
}

fn host_triple(cargo: &OsString) -> Result<String> {
    let output = Command::new(cargo).arg("-vV").stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {}", cargo.display()))?;
    match String::from_utf8_lossy(&output.stdout).lines().find_map(|line| line.strip_prefix("host: ")) {
        Some(triple) => Ok(triple.into()),
        None => bail!("`cargo -vV` does not name this machine's platform"),
    }
}
