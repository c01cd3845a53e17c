//! Builds the addon that Calor carries for Node.

use std::env;
use std::path::Path;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    const SOURCE: &str = "agent/agent.c";
    println!("cargo::rerun-if-changed={SOURCE}");
    if env::var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(());
    }
    let mut compiler = cc::Build::new().opt_level(2).debug(false).pic(true).try_get_compiler()?.to_command();
    // V8 may still call it after Node has closed the addons of a worker.
    compiler.args(["-shared", "-pthread", "-fvisibility=hidden", "-Wl,-z,nodelete,--build-id", SOURCE, "-o"]);
    let status = compiler.arg(Path::new(&env::var("OUT_DIR")?).join("agent.node")).status()?;
    if status.success() { Ok(()) } else { Err(format!("{compiler:?} failed").into()) }
}
