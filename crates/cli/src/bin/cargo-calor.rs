//! What cargo runs for `cargo calor`. It hands over to the `calor` beside it, so that it takes no time to build.

use std::process::ExitCode;

#[cfg(target_os = "linux")]
fn main() -> ExitCode {
    use std::os::unix::process::CommandExt;

    let mut words = std::env::args_os().skip(1).peekable();
    // Cargo passes the name of the subcommand first.
    words.next_if(|word| word == "calor");
    let beside = std::env::current_exe().map(|own| own.with_file_name("calor"));
    let calor = beside.ok().filter(|path| path.is_file()).unwrap_or_else(|| "calor".into());
    let cause = std::process::Command::new(&calor).arg("cargo").args(words).exec();
    eprintln!("cargo-calor: cannot run {}: {cause}", calor.display());
    ExitCode::FAILURE
}

#[cfg(not(target_os = "linux"))]
fn main() -> ExitCode {
    eprintln!("cargo-calor: recording this machine's programs needs Linux");
    ExitCode::FAILURE
}
