//! Names, lines and inlined functions that are read from V8's heap, with nothing loaded into Node.

use super::newer;
use crate::sandbox::{Running, Sandbox, wait_until};
use calor_profile::Profile;

/// The functions of `tiers.cjs`, and the line of the first loop of each. The second is on the next line.
const TIERS: [(&str, u32); 4] =
    [("inInterpreter", 14), ("inBaseline", 20), ("inMaglev", 26), ("inTurbofan", 32)];
/// What all four call, and on which lines that can be.
const CALLEES: [(&str, std::ops::RangeInclusive<u32>); 2] = [("middle", 7..=9), ("innermost", 3..=5)];

/// The functions of the script in each sample, from the outside in, with their lines.
fn script_stacks(profile: &Profile) -> Vec<Vec<(&str, u32)>> {
    let stack_of = |sample: &calor_profile::Sample| {
        let locations =
            profile.walk(sample.stack).flat_map(|frame| profile.frames[frame].locations.iter().rev());
        let own =
            locations.filter(|at| at.file.is_some_and(|file| profile.files[file].ends_with("/tiers.cjs")));
        let mut stack: Vec<_> = own.map(|at| (&*profile.functions[at.function].name, at.line)).collect();
        stack.reverse();
        stack
    };
    profile.samples.iter().map(stack_of).collect()
}

fn read(sandbox: &Sandbox, file: &str) -> Option<Profile> {
    calor_store::read(std::fs::File::open(sandbox.path(file)).ok()?).ok()
}

#[derive(Clone, Copy, PartialEq)]
enum Maglev {
    Absent,
    /// It keeps no table of positions, so most of an inlined function's time counts for the function around it.
    WithoutPositions,
    WithPositions,
}

/// Two recorders, one with each engine, attach at once.
fn assert_every_tier_is_exact(folder: &str, maglev: Maglev) {
    let has_maglev = maglev != Maglev::Absent;
    let Some(node) = newer(&format!("../../{folder}/bin/node")) else { return };
    let sandbox = Sandbox::new();
    sandbox.setup("cp \"$PROGRAMS/js/tiers.cjs\" .");
    let filter = if has_maglev { "--maglev-filter=inMaglev" } else { "" };
    let process = Running::when_ready(&mut sandbox.sh(&format!(
        "{node} --sparkplug --sparkplug-filter=inBaseline --turbo-filter=inTurbofan {filter} tiers.cjs"
    )));
    let files = ["default.calor", "ptrace.calor"];
    let recorders = [(files[0], ""), (files[1], "--engine ptrace")].map(|(file, flags)| {
        let line = format!("calor record -q {flags} -f 1000 -o {file} -p {} 2>{file}.said", process.pid());
        Running(sandbox.sh(&line).spawn().unwrap())
    });
    for (file, mut recorder) in files.into_iter().zip(recorders) {
        wait_until("there are enough samples", || {
            read(&sandbox, file)
                .is_some_and(|it| it.samples.iter().filter(|row| !row.is_gap()).count() > 1200)
        });
        recorder.signal(nix::sys::signal::SIGINT);
        assert!(recorder.0.wait().unwrap().success());

        let profile = read(&sandbox, file).unwrap();
        let stacks = script_stacks(&profile);
        for (tier, first_loop) in TIERS.into_iter().filter(|&(tier, _)| has_maglev || tier != "inMaglev") {
            let under: Vec<_> =
                stacks.iter().filter(|stack| stack.get(1).is_some_and(|at| at.0 == tier)).collect();
            let in_callee =
                |line| under.iter().filter(|stack| stack[1].1 == line && stack.len() == 4).count();
            let (long, short) = (in_callee(first_loop), in_callee(first_loop + 1));
            if tier == "inMaglev" && maglev == Maglev::WithoutPositions {
                assert!(long > 0, "{file}: {under:?}");
            } else {
                // Optimised code has inlined both callees, and has little to do but the innermost's two divisions.
                let is_optimised = ["inMaglev", "inTurbofan"].contains(&tier);
                let has_inlined = !is_optimised || 2 * (long + short) > under.len();
                assert!(short > 0 && long > short && has_inlined, "{file} {tier}: {under:?}");
            }
            for stack in under.iter().filter(|stack| stack.len() > 2) {
                let mut callees = stack[2..].iter().zip(&CALLEES);
                let is_true =
                    callees.all(|((name, line), (callee, lines))| name == callee && lines.contains(line));
                let is_in_loop = (first_loop..=first_loop + 1).contains(&stack[1].1);
                assert!(is_true && is_in_loop && stack.len() <= 4, "{file}: {stack:?}");
            }
        }
    }
}

#[test]
fn node_18_has_names_lines_and_inlined_functions_in_each_tier() {
    assert_every_tier_is_exact("node18", Maglev::Absent);
}

/// Its log has no columns, which its heap has.
#[test]
fn a_launched_node_18_has_one_row_for_a_function() {
    let Some(node) = newer("../../node18/bin/node") else { return };
    let sandbox = super::js_sandbox();
    let stacks = sandbox.record(&format!("{node} inlined.cjs"));
    let whole = stacks.weight(|stack| stack.contains(";outermost;middle;innermost"));
    assert!(whole * 2 > stacks.under("outermost") && whole > 0, "{stacks}");
    assert_eq!(stacks.weight(|stack| stack.contains("most inlined.cjs")), 0, "{stacks}");
}

#[test]
fn a_function_that_is_being_deoptimised_is_not_taken_for_a_root() {
    let Some(node) = newer("node") else { return };
    // Each is compiled for small integers, and then gets a string.
    let script = "for (let round = 0; round < 8000; round++) { \
          const sum = new Function(`x`, `return x + ${round}`); \
          %PrepareFunctionForOptimization(sum); sum(1); %OptimizeMaglevOnNextCall(sum); sum(2); sum(`a`); }";
    let stacks = Sandbox::new().record(&format!("{node} --allow-natives-syntax -e '{script}'"));
    let is_deoptimising = |stack: &str| stack.contains("Builtins_NotifyDeoptimized");
    assert!(stacks.weight(is_deoptimising) > 0, "{stacks}");
    assert_eq!(stacks.weight(|stack| stack.starts_with("Builtins_")), 0, "{stacks}");
}

#[test]
fn node_22_has_them() {
    assert_every_tier_is_exact("node22", Maglev::Absent);
}

#[test]
fn node_24_has_them() {
    assert_every_tier_is_exact("node24", Maglev::WithoutPositions);
}

#[test]
fn the_newest_node_has_them() {
    assert_every_tier_is_exact("env", Maglev::WithPositions);
}
