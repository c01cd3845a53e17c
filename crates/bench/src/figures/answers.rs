//! Whether the summary of a recording names the known cause of a slow job, with no flag but `--offcpu` or `--heap`.

use super::{heading, judged, row};
use crate::run::{Bench, words};
use crate::workloads::source;
use anyhow::{Context, Result};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const MAX_ROW: usize = 3;

struct Job {
    name: &'static str,
    cause: &'static str,
    /// Lines of shell: one that builds the job, and the arguments of `calor record`.
    setup: String,
    arguments: String,
}

fn jobs() -> Result<Vec<Job>> {
    let quoted = |path: String| shlex::try_quote(&path).map(String::from);
    let program = |name: &str| quoted(source(&format!("answers/{name}")));
    let python = quoted(format!("{ROOT}/target/pandas/bin/python"))?;
    let tsc = quoted(format!("{ROOT}/crates/viewer/web/node_modules/typescript/bin/tsc"))?;
    let postgres =
        std::env::var("CALOR_POSTGRES").context("CALOR_POSTGRES must name the folder of `postgres`")?;
    // PostgreSQL refuses to run as root.
    let is_root = rustix::process::geteuid().is_root();
    let user = if is_root { "setpriv --reuid 65534 --regid 65534 --clear-groups" } else { "" };
    let pgbench = format!("{user} env -C database PATH={}:/usr/bin:/bin sh pgbench.sh", quoted(postgres)?);

    let job = |name, cause, setup, arguments| Job { name, cause, setup, arguments };
    let pandas = format!("{python} {}", program("orders.py")?);
    Ok(vec![
        // The first run compiles the modules.
        job("pandas `apply`", "add_totals", pandas.clone(), pandas),
        job(
            "Go regexp in a loop",
            "main.isValid",
            format!("go build -o addresses {}", program("addresses.go")?),
            "./addresses".into(),
        ),
        job(
            "tsc",
            "checkSourceFile",
            "echo 'document.title = \"\";' >page.ts".into(),
            format!("node {tsc} --noEmit --lib es2022,dom page.ts"),
        ),
        job(
            "C++ leak, `--heap`",
            "open_session",
            format!("g++ -O2 -g -o sessions {}", program("sessions.cpp")?),
            "--heap ./sessions".into(),
        ),
        job(
            "PostgreSQL, `--offcpu`",
            "XactLockTableWait",
            format!("mkdir -m 777 database; cp {} database; {pgbench} prepare", program("pgbench.sh")?),
            format!("--offcpu -- {pgbench} run"),
        ),
    ])
}

/// The rows of all of a summary's tables, in order. Each begins with a share.
fn rows_of(summary: &str) -> impl Iterator<Item = &str> {
    let has_share = |line: &&str| line.get(..7).is_some_and(|cell| cell.ends_with('%'));
    summary.lines().filter(has_share)
}

pub fn answers(bench: &Bench) -> Result<()> {
    heading("The known cause in the summary", &["Job", "Cause", "Row (3)", "That row"]);
    fs::set_permissions(&bench.folder, Permissions::from_mode(0o711))?;
    let shell = |line: &str| bench.output(&words(&["sh", "-ec", line, &bench.calor.to_string_lossy()]));
    for Job { name, cause, setup, arguments } in jobs()? {
        shell(&setup)?;
        let summary = shell(&format!("\"$0\" record {arguments} 2>&1 >/dev/null"))?;
        let (place, text) = match rows_of(&summary).zip(1..).find(|(line, _)| line.contains(cause)) {
            Some((line, number)) => {
                let text = line.split_whitespace().collect::<Vec<_>>().join(" ");
                (judged(number.to_string(), number <= MAX_ROW), format!("`{text}`"))
            }
            None => (judged("none".into(), false), String::new()),
        };
        row(&[name.into(), format!("`{cause}`"), place, text]);
    }
    Ok(())
}
