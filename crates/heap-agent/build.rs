//! Compiles this crate a second time, as the shared library that `calor` embeds.
//!
//! Cargo cannot make one crate depend on another's shared library. This one has no dependencies, so a single
//! call of rustc builds it.

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-changed=../runtime/src/cpython/layout.rs");
    println!("cargo::rustc-check-cfg=cfg(preload)");
    let library = PathBuf::from(env::var("OUT_DIR")?).join("agent.so");
    // OpenHarmony has the sdk, but no recorder to embed the library.
    if env::var("CARGO_CFG_TARGET_OS")? != "linux" || env::var("CARGO_CFG_TARGET_ENV")? == "ohos" {
        return Ok(std::fs::write(library, [])?);
    }
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.args(["src/lib.rs", "--crate-name=calor_heap_agent", "--crate-type=cdylib", "--edition=2024"]);
    rustc.args(["--cfg=preload", "--cap-lints=allow", "--target", &env::var("TARGET")?]);
    rustc.args(["-Copt-level=3", "-Clto", "-Cpanic=abort", "-Cstrip=debuginfo"]);
    // The recorder unwinds through the agent's frames, and so does a C++ exception from `operator new`.
    rustc.args(["-Cforce-unwind-tables=yes", "-Ctarget-feature=-crt-static"]);
    // Without a C library at link time it asks for no symbol versions, and loads with any. Its constructor comes
    // first, so that a profile has what the constructors of other libraries allocate.
    rustc.args(["-Clink-arg=-nostdlib", "-Clink-arg=-Wl,-z,now,-z,nodelete,-z,initfirst,--build-id"]);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    // Of the user's flags only a sysroot is needed. One such as `target-cpu` or a sanitizer would do harm.
    let flags =
        env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default().replace("--sysroot\x1f", "--sysroot=");
    rustc.args(flags.split('\x1f').filter(|flag| flag.starts_with("--sysroot=")));
    let status = rustc.arg("-o").arg(library).status()?;
    if status.success() { Ok(()) } else { Err(format!("{rustc:?} failed").into()) }
}
