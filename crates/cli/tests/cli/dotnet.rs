//! .NET programs, on the real runtime.

use crate::sandbox::programs::{cached, hash_of_sources};
use crate::sandbox::{PROGRAMS, Sandbox, Stacks, skipped_unless};

/// Builds `split.dll`, and returns for .NET 8, 9 and 10 the start of a line that runs it after `calor record`'s options.
fn build(sandbox: &Sandbox, source: &str) -> Vec<String> {
    let first = std::env::var("CALOR_RUNTIMES").unwrap_or_default();
    if skipped_unless(!first.is_empty(), "CALOR_RUNTIMES to name a folder of new runtimes") {
        return Vec::new();
    }
    let roots = ["dotnet8", "dotnet9", "dotnet"].map(|name| format!("{first}/../../{name}/lib/dotnet"));
    let [oldest, _, sdk] = &roots;
    let sources = format!("{PROGRAMS}/dotnet");
    let assembly = cached((&roots, source, hash_of_sources(&sources)), |output| {
        sandbox.setup(&format!(
            "libraries=$(echo {oldest}/shared/Microsoft.NETCore.App/*)
             DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 {sdk}/dotnet {sdk}/sdk/*/Roslyn/bincore/csc.dll -nologo -optimize \
                 -r:$libraries/System.Private.CoreLib.dll -r:$libraries/System.Runtime.dll \
                 -r:$libraries/System.Console.dll -out:built.dll '{sources}/{source}'
             cp built.dll '{}'",
            output.display()
        ));
    });
    sandbox.setup(&format!(
        "cp '{}' split.dll; cp '{sources}/split.runtimeconfig.json' .; chmod a+r split.*; mkdir -m 777 tmp",
        assembly.display()
    ));
    roots.map(|root| format!("{root}/dotnet split.dll")).into()
}

#[test]
fn a_launch_names_the_methods_and_leaves_no_file() {
    let sandbox = Sandbox::new();
    for program in build(&sandbox, "Split.cs") {
        for engine in ["", "--engine ptrace"] {
            let (output, _) =
                sandbox.run(&format!("env TMPDIR=$PWD/tmp calor record {engine} -- {program} 500"));
            assert_eq!(output, "done\n");
            let stacks = sandbox.stacks();
            let under_main = |method: &str| {
                stacks.weight(|stack| {
                    stack.contains(&format!(";Example.Split::Main(string[]);Example.Split::{method}()"))
                })
            };
            assert!(
                under_main("Three") > under_main("One") && under_main("One") > 0,
                "{program} {engine}\n{stacks}"
            );
            assert_eq!(sandbox.setup("ls -A tmp"), "");
        }
    }
}

#[test]
fn stacks_that_are_walked_after_the_process_has_ended_are_cut_at_its_methods() {
    let sandbox = Sandbox::new();
    let Some(program) = build(&sandbox, "Split.cs").pop() else { return };
    let (_, summary) =
        sandbox.run(&format!("env TMPDIR=$PWD/tmp calor record --delay-unwind -- {program} 500"));
    let stacks = sandbox.stacks();
    let in_methods = stacks.weight(|it| it.contains("[anonymous code]"));
    assert!(
        in_methods > 0 && in_methods == stacks.weight(|it| it.starts_with("[cut];[anonymous code]")),
        "{stacks}"
    );
    assert!(summary.contains("without `--delay-unwind`"), "{summary}");
}

#[test]
fn a_loop_that_is_replaced_in_mid_run_and_a_method_that_only_throws_keep_their_callers() {
    let sandbox = Sandbox::new();
    for program in build(&sandbox, "Frames.cs") {
        println!("{program}");
        assert_callers_of_frames(&sandbox.record(&format!("-- {program}")));
    }
}

fn assert_callers_of_frames(stacks: &Stacks) {
    for route in [
        &["Main", "Caller", "Loop", "Outer", "Inner", "Leaf"][..],
        &["Main", "Caller", "Catch", "Throw"],
        &["Main", "Caller", "Recover", "Check", "Refuse"],
        &["Main", "Caller", "Overrun", "Reserve", "Index"],
    ] {
        let mut whole = 0;
        for (stack, weight) in stacks.0.iter().filter(|(stack, _)| !stack.starts_with("[cut]")) {
            let names =
                stack.split(';').filter_map(|frame| frame.strip_prefix("Frames::")?.split('(').next());
            // A handler runs on top of the frames that have thrown.
            let names: Vec<_> = names.take(route.len()).collect();
            if names.contains(&route[route.len() - 1]) {
                assert_eq!(names, route, "{stack}");
                whole += weight;
            }
        }
        assert!(whole > 0, "{route:?}\n{stacks}");
    }
    // `Ask` is called directly, through a stub of one instruction at most.
    let in_stubs_of = |caller: &str| {
        let is_in_stub = |leaf: &str| leaf.contains("ResolveStub") || leaf == "[anonymous code]";
        stacks.weight(|it| {
            it.rsplit_once(';').is_some_and(|(above, leaf)| above.ends_with(caller) && is_in_stub(leaf))
        })
    };
    let (right, skipping) =
        (in_stubs_of("Ask(class Frames/IShape)"), in_stubs_of("AskAll(class Frames/IShape[])"));
    assert!(right >= 20 && skipping == 0, "{right}, {skipping}\n{stacks}");
    assert!(
        50 * stacks.weight(|it| it.starts_with("[cut]") && it.contains("Frames::")) < stacks.total(),
        "{stacks}"
    );
}

/// Nearly all of its own code and of the framework's was compiled ahead of time.
#[test]
fn the_stacks_of_the_compiler_are_whole() {
    let sandbox = Sandbox::new();
    let Some(program) = build(&sandbox, "Split.cs").pop() else { return };
    let sdk = program.strip_suffix("/dotnet split.dll").unwrap();
    sandbox.setup(&format!("cp '{PROGRAMS}/dotnet/Split.cs' .; chmod a+r Split.cs"));
    sandbox.run(&format!(
        "env DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 calor record -- {sdk}/dotnet {sdk}/sdk/*/Roslyn/bincore/csc.dll \
             $(printf -- '-r:%s ' {sdk}/packs/Microsoft.NETCore.App.Ref/*/ref/*/System.Runtime.dll \
                 {sdk}/packs/Microsoft.NETCore.App.Ref/*/ref/*/System.Console.dll) Split.cs"
    ));
    let stacks = sandbox.stacks();
    let in_compiler = |stack: &str| stack.contains("Microsoft.CodeAnalysis.");
    let (all, cut) =
        (stacks.weight(in_compiler), stacks.weight(|it| in_compiler(it) && it.starts_with("[cut]")));
    assert!(all >= 100 && 20 * cut < all, "{cut} of {all}");
}

/// A process that outlives the recording, such as a build server, still has the variables, and passes them on.
#[test]
fn a_program_runs_as_usual_once_the_folder_for_its_logs_has_gone() {
    let sandbox = Sandbox::new();
    let Some(program) = build(&sandbox, "Split.cs").pop() else { return };
    let variables =
        "DOTNET_PerfMapEnabled=1 DOTNET_PerfMapStubGranularity=2 DOTNET_PerfMapJitDumpPath=$PWD/tmp/gone";
    let (output, errors) = sandbox.run(&format!("env TMPDIR=$PWD/tmp {variables} {program} 0"));
    assert_eq!((&*output, &*errors, &*sandbox.setup("ls -A tmp")), ("done\n", "", ""));
}

#[test]
fn other_programs_get_none_of_the_variables() {
    let (output, _) = Sandbox::new().run("calor record -- env");
    assert!(output.contains("PATH=") && !output.contains("DOTNET"), "{output}");
}
