//! Builds the two libraries that Calor carries for Node, and the part of them that it uses itself.

use std::env;
use std::error::Error;
use std::path::Path;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=agent");
    if env::var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(());
    }
    build_library("agent.node", &["agent/agent.c", "-pthread"])?;
    // Binding on first use would call the loader in a child of vfork.
    let binding = "-Wl,-z,now";
    // Before glibc 2.34, the real `pthread_create` is there to be found only if libpthread is loaded.
    let libraries = ["-Wl,--no-as-needed", "-ldl", "-lpthread"];
    build_library(
        "preload.so",
        &[&["agent/preload.c", "agent/launchers.c", binding], &libraries[..]].concat(),
    )?;
    Ok(cc::Build::new().file("agent/launchers.c").try_compile("launchers")?)
}

fn build_library(name: &str, arguments: &[&str]) -> Result<(), Box<dyn Error>> {
    let mut compiler = cc::Build::new().opt_level(2).debug(false).pic(true).try_get_compiler()?.to_command();
    // V8 may still call the agent after Node has closed the addons of a worker.
    compiler.args(["-shared", "-fvisibility=hidden", "-Wl,-z,nodelete,--build-id"]).args(arguments);
    let status = compiler.arg("-o").arg(Path::new(&env::var("OUT_DIR")?).join(name)).status()?;
    if status.success() { Ok(()) } else { Err(format!("{compiler:?} failed").into()) }
}
