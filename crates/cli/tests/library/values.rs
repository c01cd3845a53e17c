//! The cases that check their values themselves.

use crate::sandbox::{Sandbox, skipped_unless};
use crate::{line, run, run_with_quotas, with_cases};

macro_rules! cases {
    ($($test:ident: $($case:literal)+;)*) => {$(
        #[test]
        fn $test() {
            let sandbox = with_cases();
            $(run(&sandbox, $case);)+
        }
    )*};
}

cases! {
    linking_starts_no_thread_and_installs_no_handler: "linking";
    cpu_use_is_that_of_a_known_workload: "cpu";
    memory_is_as_proc_has_it_and_is_cached_on_request: "memory";
    limits_come_from_rlimits_and_either_version_of_cgroups: "limits";
    readings_that_fail_give_their_documented_results: "no_descriptors";
    the_frame_pointer_walk_survives_wild_pointers_and_circles: "backtrace_wild";
    code_in_a_perf_map_is_named_as_a_script: "backtrace_script";
    the_dispatch_table_routes_all_six_calls_of_every_library: "dispatch";
    the_table_can_be_set_and_restored_while_threads_allocate: "dispatch_threads";
    the_profiler_refuses_each_bad_argument_and_state_with_its_code: "profile_errors";
}

#[test]
fn quotas_and_load_guards_apply_until_they_are_lifted() {
    ["profile_guards", "sampling_errors", "trace_request", "trace_errors"]
        .into_iter()
        .for_each(run_with_quotas);
}

#[test]
fn graphics_memory_comes_from_fdinfo_and_from_nvml_where_that_is_present() {
    let sandbox = with_cases();
    run(&sandbox, "graphics 0");
    sandbox.cc("nvml.c", "libnvidia-ml.so.1", "-shared -fPIC");
    sandbox.run(&format!("env LD_LIBRARY_PATH=. {}", line("graphics 7168")));
}

#[test]
fn a_backtrace_from_a_signal_handler_is_named_with_its_file_and_build_id() {
    let sandbox = with_cases();
    let build_id = sandbox.setup("readelf -n hidebug | sed -n 's/.*Build ID: //p'");
    let program = sandbox.path("hidebug").canonicalize().unwrap();
    assert_eq!(run(&sandbox, "backtrace_names"), format!("middle {} {}", program.display(), build_id.trim()));
}

#[test]
fn files_go_to_the_users_state_folder() {
    let sandbox = with_cases();
    let path = |variables| sandbox.run(&format!("env {variables} ./hidebug trace")).0;
    let home = sandbox.path("").canonicalize().unwrap().display().to_string();
    assert!(path("HOME=$PWD").starts_with(&format!("{home}/.local/state/calor/trace/hidebug_")));
    assert!(path("HOME=$PWD XDG_STATE_HOME=$PWD/s").starts_with(&format!("{home}/s/calor/trace/")));
}

#[test]
fn the_library_works_when_it_is_opened_late_and_closed_again() {
    let sandbox: Sandbox = crate::with_library();
    if skipped_unless(std::path::Path::new("/usr/bin/python3").exists(), "Python") {
        return;
    }
    let script = r#"
import ctypes as c, _ctypes
library = c.CDLL("./libohhidebug.so")
callback = c.CFUNCTYPE(None, c.POINTER(c.c_char_p * 2))(lambda result: print(result[0][1].decode()))
assert library.OH_HiDebug_StartProfiler(2, (c.c_uint32 * 5)(600, 1, 0, 0, 65536), callback) == 11400400
kept = [bytearray(1000000) for _ in range(30)]
assert library.OH_HiDebug_StopProfiler() == 11400400
_ctypes.dlclose(library._handle)
kept = bytearray(1000000)
"#;
    std::fs::write(sandbox.path("late.py"), script).unwrap();
    let path = sandbox.run("env CALOR_OUTPUT_DIR=out CALOR_NO_QUOTAS=1 /usr/bin/python3 late.py").0;
    let leaked = crate::event(&sandbox, path.trim(), "leaked-bytes");
    assert!((30_000_000..32_000_000).contains(&leaked.under("Py_BytesMain")), "{leaked}");
}
