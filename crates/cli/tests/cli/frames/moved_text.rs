//! Text that a program has moved onto other memory.

use crate::sandbox::{Running, Sandbox};

#[test]
fn moved_text_keeps_its_names_and_tables() {
    let sandbox = Sandbox::new();
    sandbox.cc("frames/moved_text.c", "moved", "");
    for engine in ["", "--engine ptrace"] {
        for memory in ["anonymous", "memfd"] {
            sandbox.record(&format!("{engine} ./moved {memory} 300")).assert_exact("main;middle;leaf");
        }
    }
}

#[test]
fn an_attach_finds_the_file_though_none_of_its_code_is_mapped() {
    let sandbox = Sandbox::new();
    for (flags, memory) in [
        ("-fuse-ld=bfd", "anonymous"),
        ("-fuse-ld=bfd -no-pie", "memfd"),
        ("-fuse-ld=mold -Wl,-z,separate-code", "anonymous"),
        // The copy then begins with the file's headers.
        ("-fuse-ld=bfd -Wl,-z,noseparate-code", "memfd"),
    ] {
        sandbox.cc("frames/moved_text.c", "moved", flags);
        let program = Running::when_ready(&mut sandbox.sh(&format!("./moved {memory} 60000")));
        sandbox.record(&format!("-p {} -d 0.5", program.pid())).assert_exact("main;middle;leaf");
    }
}
