//! Recordings of many processes, and `cargo calor`.

mod untimed;

use crate::sandbox::Sandbox;

/// 70 files, of which `f35.c` takes the compiler many times as long as any other.
fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    for number in 1..=70 {
        let functions = if number == 35 { 100 } else { 1 };
        let function = |it| {
            format!(
                "int f{it}(int *a, int n) {{ int s = 0; while (n--) s += a[n] * {it} % (n + 3); return s; }}\n"
            )
        };
        let source: String = (0..functions).map(function).collect();
        std::fs::write(sandbox.path(&format!("f{number}.c")), source).unwrap();
    }
    let makefile = "all: $(patsubst %.c,%.s,$(wildcard *.c))\n%.s: %.c\n\t@gcc -O2 -S $<\n";
    std::fs::write(sandbox.path("Makefile"), makefile).unwrap();
    sandbox
}

fn names_the_slow_file(sandbox: &Sandbox, engine: &str) {
    let (_, summary) = sandbox.run(&format!("calor record --engine {engine} -f 500 -- make -j4"));
    let first_row = summary.lines().skip_while(|line| !line.ends_with("Process")).nth(1);
    assert!(first_row.is_some_and(|row| row.ends_with("cc1 … f35.c …")), "{summary}");
    assert!(summary.contains("Programs  cc1 "), "{summary}");

    let rows = sandbox.read("report --csv --sort cmdline");
    assert!(rows.lines().nth(1).is_some_and(|row| row.contains("cc1 ") && row.contains(" f35.c ")), "{rows}");

    let report = sandbox.read("report --processes");
    let tree: Vec<_> = report.lines().skip_while(|line| !line.ends_with("Process")).skip(1).take(3).collect();
    assert!(tree[0].ends_with("  make -j4"), "{report}");
    assert!(
        tree[1].ends_with("    gcc -O2 -S f35.c") && tree[2].ends_with("      cc1 … f35.c …"),
        "{report}"
    );
}

#[test]
fn the_slow_file_among_seventy_leads_the_summary() {
    let sandbox = project();
    if !sandbox.lacks_perf_events() {
        names_the_slow_file(&sandbox, "perf");
    }
}

#[test]
fn the_slow_file_leads_without_perf_events_too() {
    names_the_slow_file(&project(), "ptrace");
}
