//! The headers, the exports and the examples agree.

use crate::sandbox::PROGRAMS;
use crate::{INCLUDE, link_flags, with_library};
use std::collections::BTreeSet;

fn is_function(word: &str) -> bool {
    ["OH_HiDebug_", "OH_HiTrace_", "Calor_"].iter().any(|prefix| word.starts_with(prefix))
        // The type of a callback is declared as `(*name)(`.
        && !word.ends_with(')')
}

#[test]
fn the_headers_are_c99_and_cpp_and_declare_exactly_what_is_exported_and_tested() {
    let sandbox = with_library();
    for header in ["hidebug/hidebug.h", "hidebug/hidebug_type.h", "hitrace/trace.h"] {
        for compiler in ["gcc -x c -std=c99 -Wstrict-prototypes", "g++ -x c++ -std=c++11"] {
            sandbox.setup(&format!(
                "{compiler} -pedantic -Wall -Wextra -Werror -fsyntax-only '{INCLUDE}/{header}'"
            ));
        }
    }
    let declarations = sandbox.setup(&format!("gcc -E -P '{INCLUDE}/hidebug/hidebug.h'"));
    let before_brackets = declarations.split('(').filter_map(|text| text.rsplit([' ', '*', '\n']).next());
    let declared: BTreeSet<_> = before_brackets.filter(|word| is_function(word)).collect();
    let exports = sandbox.setup("nm -D --defined-only --format=just-symbols libohhidebug.so");
    // That one is for AddressSanitizer to call, under `calor record --heap`.
    assert_eq!(declared, exports.lines().filter(|&name| name != "__asan_default_options").collect());

    let cases = sandbox.setup(&format!("cat '{PROGRAMS}'/hidebug/*.c"));
    let called: BTreeSet<_> = cases.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    assert_eq!(declared.difference(&called).collect::<Vec<_>>(), [&""; 0]);
}

#[test]
fn the_c_example_of_the_docs_writes_a_trace_and_a_profile() {
    let sandbox = with_library();
    let page = include_str!("../../../../docs/library.md");
    let example = page.split_once("```c\n").unwrap().1.split_once("```").unwrap().0;
    std::fs::write(sandbox.path("example.c"), example).unwrap();
    sandbox.setup(&format!("gcc -std=c99 -Wall -Werror example.c -o example {}", link_flags()));
    let printed = sandbox.run("env CALOR_OUTPUT_DIR=out CALOR_NO_QUOTAS=1 ./example").0;
    let reports: Vec<_> =
        printed.lines().take(2).map(|path| sandbox.run(&format!("calor report {path}")).0).collect();
    assert!(reports[0].contains("load") && reports[1].contains("main"), "{reports:?}");
}
