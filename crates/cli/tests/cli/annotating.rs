//! `calor annotate`

use crate::sandbox::{Sandbox, assert_one_line_failure};

/// A sandbox with `src/lines.c` built as `lines`, and recorded.
fn recorded() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.setup(r#"mkdir src && cp "$PROGRAMS/lines.c" "$PROGRAMS/spin.h" src/ && gcc -O2 -g -falign-loops=64 src/lines.c -o lines"#);
    sandbox.run("calor record ./lines 1000 300 0");
    sandbox
}

/// The share at the start of the first line that has `mark`.
pub fn share_at(listing: &str, mark: &str) -> f64 {
    let line =
        listing.lines().find(|line| line.contains(mark)).unwrap_or_else(|| panic!("no {mark} in {listing}"));
    line.split_once('%')
        .and_then(|(share, _)| share.trim().parse().ok())
        .unwrap_or_else(|| panic!("{listing}"))
}

#[test]
fn two_lines_of_three_to_one_show_as_that_and_jumps_have_their_targets() {
    let sandbox = recorded();
    // With nothing on its path, it can have run no objdump.
    let listing = sandbox.run("env PATH= ./calor annotate uneven").0;
    assert!(
        (share_at(&listing, "/* three */") - 75.0).abs() < 8.0
            && (share_at(&listing, "/* one */") - 25.0).abs() < 8.0,
        "{listing}"
    );

    let listing = sandbox.run("calor annotate --asm uneven profile.calor").0;
    let shares: f64 =
        listing.lines().skip(2).filter_map(|line| line.split_once("% ")?.0.trim().parse::<f64>().ok()).sum();
    assert!((shares - 100.0).abs() < 0.2 && !listing.contains(" Line "), "{listing}");
    let loops: Vec<_> = listing.lines().filter_map(|line| line.split_once("↑ ")).collect();
    assert!(loops.len() >= 2, "{listing}");
    for (jump, label) in loops {
        let address = jump.split_whitespace().last().unwrap().trim_start_matches("0x");
        assert!(listing.contains(&format!("{address}  {label}:")), "{listing}");
    }
    let first = sandbox.run("calor annotate --source --top 1").0;
    assert!(
        first.starts_with("uneven in lines") && !first.contains("host in") && !first.contains("Address"),
        "{first}"
    );
    // A recording on a busy machine may have notes, which would be printed too.
    std::fs::write(sandbox.path("plain.folded"), "main;work 3\n").unwrap();
    assert_one_line_failure(&sandbox.output("calor annotate -i plain.folded nowhere"), "nowhere");
}

#[test]
fn inlined_code_counts_at_its_call_and_can_be_annotated_itself() {
    let sandbox = recorded();
    let listing = sandbox.run("calor annotate host").0;
    assert!(share_at(&listing, "/* outer */") > 95.0, "{listing}");
    assert!(
        listing
            .lines()
            .any(|line| line.contains("inlined from helper, lines.c:") && line.ends_with("/* inner */")),
        "{listing}"
    );
    let listing = sandbox.run("calor annotate helper").0;
    assert!(share_at(&listing, "/* inner */") > 95.0 && listing.contains("within host"), "{listing}");
}

#[test]
fn moved_sources_are_found_and_a_changed_one_is_warned_of() {
    let sandbox = recorded();
    assert!(!sandbox.run("calor annotate uneven").0.contains("warning"));
    sandbox.setup("mkdir elsewhere && mv src elsewhere/ && cp -pr elsewhere/src flat");
    let listing = sandbox.run("calor annotate uneven").0;
    assert!(
        listing.contains("--src-dir")
            && !listing.contains("/* three */")
            && share_at(&listing, "%     12") > 60.0,
        "{listing}"
    );
    for flag in ["--src-dir elsewhere", "-s flat", "--path-map $PWD/src=flat"] {
        assert!(
            share_at(&sandbox.run(&format!("calor annotate uneven {flag}")).0, "/* three */") > 60.0,
            "{flag}"
        );
    }
    sandbox.setup("sleep 0.1 && touch flat/lines.c");
    assert!(sandbox.run("calor annotate uneven -s flat").0.contains("warning: it is newer than the binary"));
}

#[test]
fn a_rebuilt_binary_lends_no_instructions() {
    let sandbox = recorded();
    sandbox.setup("mkdir kept && cp lines kept/ && gcc -O1 -g src/lines.c -o lines");
    let listing = sandbox.run("calor annotate uneven").0;
    assert!(
        listing.contains("No instructions: the binary that was recorded is not here")
            && !listing.contains("↑"),
        "{listing}"
    );
    assert!(sandbox.run("calor annotate uneven --symbol-dir kept").0.contains("↑"));
}

#[test]
fn a_file_that_is_no_source_is_never_shown_or_packed() {
    let sandbox = Sandbox::new();
    sandbox.setup(
        r#"yes a-secret | head -40 | tee id_rsa >other.c && ln -s id_rsa link.c
        for name in id_rsa link.c; do
          sed "/^KEEP void uneven/i #line 5 \"$PWD/$name\"" "$PROGRAMS/lines.c" >copy.c
          gcc -O2 -g -I"$PROGRAMS" copy.c -o "by-$name"
        done
        printf 'p 1 1.0: 1 cycles:\n\t10 f (/bin/gone)\n  %s/other.c:5\n\n' "$PWD" >foreign.txt"#,
    );
    for program in ["by-id_rsa", "by-link.c"] {
        let shown = sandbox
            .run(&format!("calor hotspot -f 1000 --dwarf -s . -g --package -o out ./{program} 200 0 0"))
            .0;
        assert!(shown.contains("no source file") && !shown.contains("a-secret"), "{shown}");
        assert!(!sandbox.run("cat out.tar Flamegraph-*").0.contains("a-secret"));
    }
    // A profile alone does not get even a source file read.
    let listing = sandbox.run("calor annotate f -i foreign.txt").0;
    assert!(listing.contains("other.c") && !listing.contains("a-secret"), "{listing}");
}
