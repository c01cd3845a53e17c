//! Code that has several names, and names that several functions have.

use crate::sandbox::Sandbox;
use calor_binary::{BinarySymbolizer, Elf, Locator};
use std::path::Path;

#[test]
fn folded_code_has_all_its_names_and_an_alias_has_one() {
    let sandbox = Sandbox::new();
    // mold makes every symbol of a program local, and then only DWARF tells an alias from a function.
    for flags in ["-fuse-ld=lld", "-fuse-ld=lld -g", "-fuse-ld=gold -g", "-fuse-ld=mold -g"] {
        sandbox.cc("frames/folded.c", "folded", &format!("-ffunction-sections -Wl,--icf=all {flags}"));
        let stacks = sandbox.record("./folded");
        stacks.assert_exact("main;apples | pears [shared code]");
        stacks.assert_exact("main;plums");
    }
}

#[test]
fn none_of_glibcs_many_aliases_is_taken_for_folded_code() {
    let found = Sandbox::new().setup("gcc -print-file-name=libc.so.6");
    let path = Path::new(found.trim());
    let binary = Locator::default().complete(Elf::open(path).unwrap(), path, Path::new("/"));
    let symbols = BinarySymbolizer::new(binary.into(), "libc.so.6");
    let names: Vec<_> = symbols
        .functions()
        .iter()
        .map(|function| symbols.name(calor_binary::LinkAddress(function.0)).remove(0).name)
        .collect();
    let shared: Vec<_> = names.iter().filter(|name| name.ends_with("[shared code]")).collect();
    assert!(names.len() > 1000 && shared.is_empty(), "{shared:?}");
}

#[test]
fn two_static_functions_of_one_name_are_two_rows() {
    let sandbox = Sandbox::new();
    for flags in ["", "-g"] {
        sandbox.setup(&format!(
            r#"for name in first second; do cp "$PROGRAMS/frames/namesake.c" $name.c; done
            gcc -O2 {flags} -I"$PROGRAMS" -DCALLER=first -DMICROSECONDS=100000 -c first.c
            gcc -O2 {flags} -I"$PROGRAMS" -DCALLER=second -DMICROSECONDS=200000 -c second.c
            gcc first.o second.o -o namesakes"#
        ));
        let stacks = sandbox.record("./namesakes");
        stacks.assert_exact("main;first;step [first.c]");
        stacks.assert_exact("main;second;step [second.c]");
    }
}
