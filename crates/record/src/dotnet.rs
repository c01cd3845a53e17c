//! Has a .NET command say where its methods' code is.
//!
//! The runtime does so if variables ask for it at its start, and never removes the files. So they go to a folder of
//! Calor's. A process that starts after the folder has gone runs as usual, and writes nothing.

use crate::{RecordingWarning, proc};
use calor_binary::Elf;
use calor_output::ScratchDir;
use calor_perf_event::Task;
use calor_target::Launcher;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// The runtime takes a setting with either prefix.
const SWITCHES: [&str; 2] = ["DOTNET_PerfMapEnabled", "COMPlus_PerfMapEnabled"];
/// What `dotnet` and every application's own launcher look for in the runtime's host library.
const HOST_ENTRY: &[u8] = b"hostfxr_main_startupinfo";
/// A launcher with the whole runtime in it has a quarter of this. Larger programs are spared the search.
const MAX_CONSTANTS_BYTES: usize = 5 << 20;

/// Asks for the logs, and returns the folder that they will be in. `None` if the command is not .NET, or if the user
/// has made the choice.
pub(crate) fn switch_on_logs(program: &OsStr, launcher: &mut Launcher) -> Option<ScratchDir> {
    if SWITCHES.iter().any(|name| std::env::var_os(name).is_some()) || !is_host(&find_program(program)?) {
        return None;
    }
    let folder = ScratchDir::new().ok()?;
    // Both a perf map and a jitdump. Only the jitdump has the methods that were compiled ahead of time.
    launcher.set_variable(SWITCHES[0], "1");
    launcher.set_variable("DOTNET_PerfMapJitDumpPath", folder.path());
    // Each stub by itself. If it logs them in blocks, .NET 10 writes nothing more to its jitdump after the first few.
    launcher.set_variable("DOTNET_PerfMapStubGranularity", "2");
    Some(folder)
}

/// What to say of a process that is attached to, if it is .NET and logs nothing.
pub(crate) fn attach_notice(pid: u32) -> Option<RecordingWarning> {
    let areas = proc::areas(Task { pid, tid: pid }).ok()?;
    let is_dotnet = areas.iter().any(|area| area.mapping.file_path().ends_with(b"/libcoreclr.so"));
    let has_jitdump = areas.iter().any(|area| area.mapping.file_path().ends_with(b".dump"));
    (is_dotnet && !has_jitdump && calor_runtime::jit::perf_map_of(pid).is_none())
        .then_some(RecordingWarning::DotnetWithoutLog { pid })
}

fn find_program(program: &OsStr) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(program.into());
    }
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|it| it.is_file())
}

fn is_host(program: &Path) -> bool {
    let constants = Elf::open(program).ok().and_then(|elf| elf.section(".rodata")).unwrap_or_default();
    constants.len() <= MAX_CONSTANTS_BYTES && memchr::memmem::find(&constants, HOST_ENTRY).is_some()
}
