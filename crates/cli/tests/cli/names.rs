//! Names and lines, from wherever they are kept.

use crate::sandbox::{PROGRAMS, Running, Sandbox, Stacks, is_root, skipped_unless, succeed, text};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

const INLINED: &str = "shapes::Widget::outer(int);shapes::Widget::middle();shapes::Widget::inner(long)";
const SPLIT_OFF: &str =
    "objcopy --only-keep-debug app app.dbg; objcopy --strip-all --add-gnu-debuglink=app.dbg app";

/// Asserts that `inlined.cpp` has its inlined frames, and its hot line.
#[track_caller]
fn assert_fully_named(sandbox: &Sandbox) {
    let stacks = sandbox.stacks();
    // GCC gives inlined functions a linkage name only at times.
    let is_inlined = |stack: &str| stack.ends_with(INLINED) || stack.ends_with("::outer(int);middle;inner");
    assert!(stacks.weight(is_inlined) * 10 > stacks.total() * 8, "{stacks}");

    let source = std::fs::read_to_string(format!("{PROGRAMS}/inlined.cpp")).unwrap();
    let hot_line = source.lines().position(|line| line.contains("the hot line")).unwrap() as u32 + 1;
    let profile = calor_store::read(std::fs::File::open(sandbox.path("profile.calor")).unwrap()).unwrap();
    // The other rows show unsampled time, which has no lines.
    let samples: Vec<_> = profile.samples.iter().filter(|row| !row.is_gap()).collect();
    let on_line = samples.iter().filter(|sample| {
        let at = profile.frames[profile.stacks[sample.stack].frame].locations.last().unwrap();
        at.line == hot_line
            && at.file.is_some_and(|file| profile.files[file].ends_with("programs/inlined.cpp"))
    });
    assert!(on_line.count() * 10 > samples.len() * 8, "{stacks}");
}

fn app(flags: &str, then: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.cc("inlined.cpp", "app", &format!("-g {flags}"));
    sandbox.setup(then);
    sandbox
}

fn is_nameless(stacks: &Stacks) -> bool {
    stacks.weight(|stack| stack.rsplit(';').next().unwrap().starts_with("app+0x")) * 10 > stacks.total() * 8
}

#[test]
fn dwarf_is_read_however_it_is_stored() {
    for (flags, then) in [
        ("", ""),
        ("-gdwarf-4", ""),
        ("", "objcopy --compress-debug-sections=zlib app"),
        ("", "objcopy --compress-debug-sections=zstd app"),
        ("-gsplit-dwarf", "ls *.dwo"),
        ("-gsplit-dwarf -gdwarf-4", "dwp -e app; rm *.dwo"),
        ("", SPLIT_OFF),
        ("-Wl,--build-id=none", &format!("{SPLIT_OFF}; mkdir .debug; mv app.dbg .debug")),
        ("", &format!("cp app twin; dwz -m shared.dwz app twin; readelf -S app | grep altlink; {SPLIT_OFF}")),
    ] {
        println!("{flags} {then}");
        let sandbox = app(flags, then);
        sandbox.record("./app");
        assert_fully_named(&sandbox);
    }
}

#[test]
fn mini_debug_info_names_functions() {
    let pack = "objcopy --only-keep-debug app mini; strip -g mini; xz mini; strip app; \
                objcopy --add-section .gnu_debugdata=mini.xz app";
    assert!(app("", pack).record("./app").share_under("shapes::Widget::outer(int)") > 0.8);
}

#[test]
fn rust_names_are_demangled_in_both_schemes() {
    let sandbox = Sandbox::new();
    for flags in ["", "-Csymbol-mangling-version=v0"] {
        sandbox.setup(&format!("rustc -O -g {flags} -o inlined \"$PROGRAMS/inlined.rs\""));
        let stacks = sandbox.record("./inlined");
        let named = stacks.weight(|stack| {
            stack.contains(";inlined::main;<[u8\u{ff1b} 4] as inlined::Work>::work;inlined::inner")
        });
        assert!(named * 10 > stacks.total() * 8, "{stacks}");
    }
}

#[test]
fn the_distributions_debug_files_are_found_by_build_id() {
    let sandbox = Sandbox::with("hard");
    // A local symbol of glibc's, which only its debug file has.
    assert!(sandbox.record("./hard").share_under("__libc_start_call_main") > 0.9, "is libc6-dbg installed?");
}

#[test]
fn a_stripped_function_is_one_entry_named_by_soname_and_start() {
    let sandbox = Sandbox::with("loader");
    sandbox.cc("plugin.c", "libwork.so.1.2", "-shared -fPIC -DINNER=hidden -Wl,-soname,libwork.so.1");
    let start =
        sandbox.setup("nm libwork.so.1.2 | sed -n 's/^0*\\(.*\\) t hidden/\\1/p'; strip libwork.so.1.2");
    sandbox
        .record("./loader 1 ./libwork.so.1.2")
        .assert_exact(&format!("main;run;libwork.so.1+0x{}", start.trim()));
    let info = sandbox.run("calor info").0;
    assert!(info.contains("in libwork.so.1.2: rebuild it without stripping"), "{info}");
}

#[test]
fn long_names_are_short_in_reports_and_full_on_request() {
    let sandbox = app("", "");
    sandbox.record("./app");
    assert!(sandbox.run("calor report").0.contains("  shapes::visit<std::map<…> >()\n"));
    let full = sandbox.run("calor report --full-names").0;
    assert!(full.lines().any(|line| line.contains("shapes::visit<std::map<std::") && line.len() > 500));
}

#[test]
fn a_symbol_folder_is_searched_by_build_id_whatever_its_files_are_called() {
    let sandbox = app("", "mkdir -p symbols/deep; cp app symbols/deep/other-name; strip app");
    assert!(is_nameless(&sandbox.record("./app")));
    sandbox.record("--symbol-dir symbols ./app");
    assert_fully_named(&sandbox);
}

#[test]
fn a_debug_file_of_another_build_is_refused_with_a_note() {
    let sandbox = app("", SPLIT_OFF);
    sandbox.cc("inlined.cpp", "app.dbg", "-g -O1");
    let (_, said) = sandbox.run("calor record ./app");
    assert!(said.contains("app.dbg was refused: its build id"), "{said}");
    assert!(is_nameless(&sandbox.stacks()));

    sandbox.setup("mkdir symbols; mv app.dbg symbols/app");
    let (_, said) = sandbox.run("calor symbolize --symbol-dir symbols");
    assert!(said.contains("symbols/app was refused") && said.contains("no better names"), "{said}");
}

#[test]
fn symbolize_names_a_profile_from_a_debug_file_alone_and_changes_no_total() {
    let sandbox = app("", "mkdir symbols; objcopy --only-keep-debug app symbols/app.debug; strip app");
    assert!(is_nameless(&sandbox.record("./app")));
    let events = sandbox.info()["events"].clone();
    sandbox.setup("rm app");
    sandbox.run("calor symbolize -i profile.calor --symbol-dir symbols -o copy.calor");
    assert!(is_nameless(&sandbox.stacks()));
    sandbox.run("calor symbolize -i profile.calor --symbol-dir symbols");
    assert_fully_named(&sandbox);
    assert_eq!(sandbox.info()["events"], events);
    assert_eq!(sandbox.folded("copy.calor").0, sandbox.folded("").0);

    // Nothing is lost when the symbols are gone again.
    sandbox.run("calor symbolize");
    assert_fully_named(&sandbox);
}

/// A debuginfod server on loopback that has one file, and keeps the paths that it was asked for.
fn serve(build_id: String, file: Vec<u8>) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let path = head[0].split(' ').nth(1).unwrap().to_owned();
            let (status, body) = if path == format!("/buildid/{build_id}/debuginfo") {
                (200, &file[..])
            } else {
                (404, &[][..])
            };
            log.lock().unwrap().push(path);
            write!(
                stream,
                "HTTP/1.1 {status} X\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            )
            .unwrap();
            stream.write_all(body).unwrap();
        }
    });
    (url, asked)
}

#[test]
fn debuginfod_is_asked_only_when_it_is_set_and_its_files_are_checked() {
    let sandbox = app("", "objcopy --only-keep-debug app app.dbg; strip app");
    let build_id = sandbox.setup("readelf -n app | sed -n 's/.*Build ID: //p'").trim().to_owned();
    let (url, asked) = serve(build_id.clone(), std::fs::read(sandbox.path("app.dbg")).unwrap());
    let (liar, _) = serve(build_id, std::fs::read("/bin/sh").unwrap());
    let record = |urls: &str| succeed(sandbox.sh("calor record ./app").env("DEBUGINFOD_URLS", urls)).1;

    assert!(record(&liar).contains("was refused"));
    assert!(is_nameless(&sandbox.stacks()));
    assert!(record(&format!("{liar} {url}")).contains("inner"));
    assert_fully_named(&sandbox);

    asked.lock().unwrap().clear();
    record("");
    assert!(is_nameless(&sandbox.stacks()) && asked.lock().unwrap().is_empty());
}

#[test]
fn a_profile_reads_the_same_after_its_binary_is_rebuilt() {
    let sandbox = app("", "");
    sandbox.record("./app");
    let report = sandbox.run("calor report -s").0;
    sandbox.cc("split.c", "app", "");
    assert_eq!(sandbox.run("calor report -s").0, report);
}

#[test]
fn a_program_that_deletes_itself_keeps_its_names() {
    Sandbox::with("hard").record("./hard delete-self").assert_exact("main;plain;leaf");
}

fn plugins() -> Sandbox {
    let sandbox = Sandbox::with("loader");
    for name in ["alpha", "omega"] {
        sandbox.cc("plugin.c", &format!("{name}.so"), &format!("-shared -fPIC -DINNER={name}"));
    }
    sandbox
}

#[test]
fn a_library_loaded_where_another_was_has_its_own_names() {
    let sandbox = plugins();
    for engine in ["auto", "ptrace"] {
        let (addresses, _) =
            sandbox.run(&format!("calor record --engine {engine} ./loader 1 ./alpha.so ./omega.so"));
        assert_eq!(addresses.lines().next(), addresses.lines().last());
        let stacks = sandbox.stacks();
        assert!(stacks.share_under("alpha") > 0.25 && stacks.share_under("omega") > 0.25, "{stacks}");
    }
}

#[test]
fn files_replaced_under_a_running_process_lend_it_no_names() {
    let sandbox = plugins();
    let process = Running::when_ready(&mut sandbox.sh("./loader 300 ./alpha.so"));
    sandbox.setup("mv omega.so alpha.so; rm loader; cp /bin/sh loader");
    let stacks = sandbox.record(&format!("-d 0.5 -p {}", process.pid()));
    // An ordinary user can reach the old program, but of the old library only what is in memory.
    assert!(
        stacks.under("omega") == 0
            && stacks.weight(|stack| stack.contains(";main;alpha.so+0x")) * 10 > stacks.total() * 9,
        "{stacks}"
    );
    if !skipped_unless(is_root(), "root") {
        succeed(&mut sandbox.as_anyone(&format!("calor record -d 0.5 -p {}", process.pid())));
        sandbox.stacks().assert_exact("main;run;alpha");
    }
}

#[test]
fn a_program_overwritten_in_place_between_runs_has_each_runs_names() {
    let sandbox = Sandbox::with("hard");
    sandbox.cc("split.c", "split", "");
    let stacks =
        sandbox.record("sh -c 'cp hard app; ./app; sleep 0.5; cp split app; ./app; sleep 0.5; : > app'");
    stacks.assert_exact("main;plain;leaf");
    stacks.assert_exact("main;round_of_work;sixty");
}

#[test]
fn a_process_in_other_mount_and_pid_namespaces_has_names() {
    let sandbox = Sandbox::with("hard");
    let unshare = "unshare --user --map-root-user --mount --pid --fork";
    let probe = sandbox.output(&format!("{unshare} true"));
    if skipped_unless(probe.status.success(), &format!("user namespaces ({})", text(&probe.stderr).trim())) {
        return;
    }
    // Outside, the same path is another program.
    sandbox.setup("mkdir inside; cp /bin/sh inside/app");
    let script = "mount -t tmpfs none inside; cp hard inside/app; inside/app; true";
    sandbox.record(&format!("{unshare} sh -ec '{script}'")).assert_exact("main;plain;leaf");
}
