use crate::sandbox::{CALOR, Sandbox, assert_one_line_failure, succeed};
use std::fs;
use std::process::Command;

#[test]
fn a_childs_arguments_are_masked_and_its_title_is_kept() {
    let sandbox = Sandbox::new();
    let script = "sh -c 'sleep 0.6; :' child --password hunter2 &\n\
                  perl -e 'select undef, undef, undef, 0.1; $0 = q(pool: worker); select undef, undef, undef, 0.9'\n\
                  wait\n";
    fs::write(sandbox.path("script"), script).unwrap();
    for engine in ["auto", "ptrace"] {
        sandbox.run(&format!("calor record -q --engine {engine} --html page.html -- sh script"));
        let report = sandbox.read("report --processes --full-names");
        assert!(report.contains("child --password ***") && report.contains("  pool: worker"), "{report}");
        let stored = calor_store::read(fs::File::open(sandbox.path("profile.calor")).unwrap()).unwrap();
        let stored = format!("{:?}", stored.processes);
        assert!(stored.contains("--password") && !stored.contains("hunter2"), "{stored}");
    }
}

#[test]
fn a_profile_without_processes_says_so() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("stacks.folded"), "main;work 3\n").unwrap();
    assert_one_line_failure(
        &sandbox.output("calor report --processes stacks.folded"),
        "no table of processes",
    );
}

const MANIFEST: &str = "[package]\nname = 'demo'\nedition = '2021'\n[features]\nextra = []\n\
                        [profile.release]\nstrip = true\n[[test]]\nname = 'check'\npath = 'src/main.rs'\n\
                        harness = false\n[workspace]\n";
const PROGRAM: &str = r#"fn main() {
    let words: Vec<_> = std::env::args().skip(1).collect();
    println!("{} {} {words:?}", cfg!(debug_assertions), cfg!(feature = "extra"));
    (0..200_000_000u64).for_each(|number| _ = std::hint::black_box(number));
}
"#;

#[test]
fn cargo_calor_records_only_the_optimised_program_with_its_lines() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("src")).unwrap();
    fs::write(sandbox.path("Cargo.toml"), MANIFEST).unwrap();
    fs::write(sandbox.path("src/main.rs"), PROGRAM).unwrap();
    // The profile belongs in the folder where the user is, wherever cargo runs the program.
    let run = |program: &str, words: &str| {
        let mut command = Command::new(program);
        command.args(words.split(' ')).current_dir(sandbox.path("src")).env("CARGO", env!("CARGO"));
        succeed(command.env("CARGO_TARGET_DIR", sandbox.path("target"))).0
    };
    for target in ["--bin demo", "--test check"] {
        let printed =
            run(env!("CARGO_BIN_EXE_cargo-calor"), &format!("calor {target} --features extra -- -x"));
        assert_eq!(printed, "false true [\"-x\"]\n");
        let rows = run(CALOR, "report --own --csv --sort comm,srcline");
        assert!(
            rows.contains("src/main.rs:4,") && !rows.contains("\nrustc,") && !rows.contains("\ncargo,"),
            "{rows}"
        );
        fs::remove_file(sandbox.path("src/profile.calor")).unwrap();
    }
    assert_eq!(fs::read_to_string(sandbox.path("Cargo.toml")).unwrap(), MANIFEST);
    assert!(!sandbox.path("target/release").exists());
}
