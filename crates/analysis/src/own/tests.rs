use super::*;
use crate::Digest;
use crate::example::profile;

/// The function that the first stack is charged to, and what that was calling.
fn charged(stacks: &[&str]) -> (String, String) {
    let profile = profile(stacks);
    let charge = OwnCode::of(&profile).charges(&profile)[profile.samples[0].stack.index()];
    let name = |function: Option<FunctionId>| {
        function.map_or(String::new(), |it| profile.functions[it].name.to_string())
    };
    (name(charge.own.map(|at| at.function)), name(charge.callee))
}

#[track_caller]
fn assert_charged(stack: &str, own: &str, callee: &str) {
    assert_eq!(charged(&[&format!("{stack} 100")]), (own.into(), callee.into()), "{stack}");
}

#[test]
fn rust_is_told_by_its_paths_and_else_by_its_names() {
    assert_charged(
        "demo::dedup||/w/src/main.rs:4;contains||/rustc/4a4ef/library/core/src/slice/mod.rs:9;eq||library/core/src/cmp.rs:1",
        "demo::dedup",
        "contains",
    );
    assert_charged(
        "demo::load||src/main.rs:4;serde_json::from_str||/home/me/.cargo/registry/src/index-1949/serde_json-1.0.1/src/de.rs:2",
        "demo::load",
        "serde_json::from_str",
    );
    for standard in [
        "<alloc::vec::Vec<demo::Item> as core::ops::drop::Drop>::drop",
        "<[u8] as core::fmt::Debug>::fmt",
        "<&T as core::fmt::Display>::fmt",
        "core::ptr::drop_in_place<demo::Item>",
        "core::slice::<impl [T]>::contains",
        "__rustc::__rust_alloc",
    ] {
        assert_charged(&format!("demo::main;{standard}"), "demo::main", standard);
    }
    for own in ["<demo::Item as core::fmt::Display>::fmt", "<alloc::string::String as demo::Shout>::shout"] {
        assert_charged(&format!("demo::main;core::fmt::write;{own}"), own, "");
    }
}

#[test]
fn cpp_has_its_library_inlined_instantiated_or_loaded() {
    assert_charged(
        "leak();operator new(unsigned long)|/opt/gcc/libstdc++.so.6;malloc|/lib/libc.so.6",
        "leak()",
        "operator new(unsigned long)",
    );
    assert_charged(
        "f(std::string);void std::sort<int*>(int*, int*)",
        "f(std::string)",
        "void std::sort<int*>(int*, int*)",
    );
    assert_charged(
        "main;std::vector<int, std::allocator<int> > make()",
        "std::vector<int, std::allocator<int> > make()",
        "",
    );
    assert_charged("f||/w/a.cpp:3;push_back||/usr/include/c++/12/bits/stl_vector.h:9", "f", "push_back");
    assert_charged("main;strcmp@plt", "main", "strcmp@plt");
    assert_charged("main;step|/w/build/lib/libsolver.so.1;schedule|[kernel]", "step", "schedule");
}

#[test]
fn go_is_told_by_its_packages() {
    assert_charged(
        "runtime.goexit;runtime.main;main.match;regexp.MustCompile;regexp/syntax.Parse;aeshashbody",
        "main.match",
        "regexp.MustCompile",
    );
    assert_charged(
        "runtime.goexit;myapp/internal/store.Get;net/http.(*Client).Do",
        "myapp/internal/store.Get",
        "net/http.(*Client).Do",
    );
    assert_charged(
        "runtime.goexit;go.example.org/app.Run;sort.Slice",
        "go.example.org/app.Run",
        "sort.Slice",
    );
    assert_charged(
        "main.run||/w/main.go:3;zap.Info||/root/go/pkg/mod/go.uber.org/zap@v1.2.0/log.go:1",
        "main.run",
        "zap.Info",
    );
    // The same name in C is a compiler's copy of a function.
    assert_charged("main;sort.constprop.0", "sort.constprop.0", "");
}

#[test]
fn scripts_are_own_and_their_runtimes_and_dependencies_are_not() {
    assert_charged("run|[JIT code]|/w/app.js:3;put|/tmp/calor-a1/b2/agent.node", "run", "put");
    let python = "|/usr/bin/python3.11";
    assert_charged(
        &format!(
            "main{python};report|[JIT code]|/w/job.py:7;_PyEval_Vector{python};apply|[JIT code]|/v/lib/python3.11/site-packages/pandas/frame.py:1;loads|[JIT code]|/usr/lib/python3.11/json/__init__.py:1"
        ),
        "report",
        "apply",
    );
    assert_charged(&format!("__init__{python}|/w/job.py:7;list_index{python}"), "__init__", "list_index");
    assert_charged(&format!("main{python};hash|/v/lib/python3.11/site-packages/pandas/hash.so"), "", "hash");
    assert_charged(
        "handle|[JIT code]|/w/app.js:3;send|[JIT code]|/w/node_modules/express/lib/r.js:1;write|[JIT code]|node:net:1",
        "handle",
        "send",
    );
    assert_charged(
        "Interpreter|[JIT code];int demo.Fib.fib(int)|[JIT code];int java.lang.String.hashCode()|[JIT code]",
        "int demo.Fib.fib(int)",
        "int java.lang.String.hashCode()",
    );
    assert_charged(
        "demo.App.run|[JIT code]|App.java:3;java.util.HashMap.get|[JIT code]|HashMap.java:9",
        "demo.App.run",
        "java.util.HashMap.get",
    );
}

#[test]
fn an_installed_program_is_its_own_code() {
    let tsc = "|[JIT code]|/usr/lib/node_modules/typescript/lib/_tsc.js";
    assert_charged(
        &format!(
            "main|/usr/bin/node;load|[JIT code]|node:internal/loader:1;check{tsc}:5;map|[JIT code]|/usr/lib/node_modules/@x/y/i.js:1"
        ),
        "check",
        "map",
    );
    assert_charged(
        "<module>|[JIT code]|/v/bin/black:8;format|[JIT code]|/v/lib/python3.11/site-packages/black/__init__.py:2",
        "format",
        "",
    );
    let postgres = "/usr/lib/postgresql/15";
    assert_charged(
        &format!("main|{postgres}/bin/postgres;exec|{postgres}/lib/plpgsql.so;epoll_wait|/usr/lib/libc.so.6"),
        "exec",
        "epoll_wait",
    );
    assert_charged(
        "main|/h/.rustup/t/bin/rustc;typeck|/h/.rustup/t/lib/librustc_driver-12.so;opt|/h/.rustup/t/lib/libLLVM.so",
        "typeck",
        "opt",
    );

    // A server is not, though many of its stacks start in a package and never reach the user's code.
    let in_package = "parse|[JIT code]|/w/node_modules/express/r.js:1";
    let found =
        charged(&[&format!("{in_package} 80"), &format!("{in_package};handle|[JIT code]|/w/app.js:3 20")]);
    assert_eq!(found, (String::new(), "parse".into()));
}

#[test]
fn a_flat_program_is_divided_into_its_large_parts_down_to_a_recursion() {
    let mut stacks = Vec::new();
    for leaf in 0..10 {
        stacks.push(format!("main;compile;check_file;visit;kind{};visit;leaf{leaf} 6", leaf % 2));
        stacks.push(format!("main;compile;read;parse_file;token{leaf} 3"));
        stacks.push(format!("main;small{leaf} 1"));
    }
    let segment = profile(&stacks.iter().map(String::as_str).collect::<Vec<_>>());
    let mut digest = Digest::of(&segment);
    digest.add(&segment);
    let parts = digest.events[0].largest_parts();
    let parts: Vec<_> = parts.iter().map(|part| (&*part.name, part.weight)).collect();
    assert_eq!(parts, [("check_file", 120), ("parse_file", 60)]);
}
