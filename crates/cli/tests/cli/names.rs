//! Names and lines, from wherever they are kept.

use crate::lab::{Lab, PROGRAMS, Running, Stacks, is_root, skipped_unless, succeed, text};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

const INLINED: &str = "shapes::Widget::outer(int);shapes::Widget::middle();shapes::Widget::inner(long)";
const SPLIT_OFF: &str =
    "objcopy --only-keep-debug app app.dbg; objcopy --strip-all --add-gnu-debuglink=app.dbg app";

/// Asserts that `inlined.cpp` has its inlined frames, and its hot line.
#[track_caller]
fn assert_fully_named(lab: &Lab) {
    let stacks = lab.stacks();
    // GCC gives inlined functions a linkage name only at times.
    let is_inlined = |stack: &str| stack.ends_with(INLINED) || stack.ends_with("::outer(int);middle;inner");
    assert!(stacks.weight(is_inlined) * 10 > stacks.total() * 8, "{stacks}");

    let source = std::fs::read_to_string(format!("{PROGRAMS}/inlined.cpp")).unwrap();
    let hot_line = source.lines().position(|line| line.contains("the hot line")).unwrap() as u32 + 1;
    let profile = calor_store::read(std::fs::File::open(lab.path("profile.calor")).unwrap()).unwrap();
    let on_line = profile.samples.iter().filter(|sample| {
        let at = profile.frames[profile.stacks[sample.stack].frame].locations.last().unwrap();
        at.line == hot_line
            && at.file.is_some_and(|file| profile.files[file].ends_with("programs/inlined.cpp"))
    });
    assert!(on_line.count() * 10 > profile.samples.len() * 7);
}

fn app(flags: &str, then: &str) -> Lab {
    let lab = Lab::new();
    lab.cc("inlined.cpp", "app", &format!("-g {flags}"));
    lab.setup(then);
    lab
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
        let lab = app(flags, then);
        lab.record("./app");
        assert_fully_named(&lab);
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
    let lab = Lab::new();
    for flags in ["", "-Csymbol-mangling-version=v0"] {
        lab.setup(&format!("rustc -O -g {flags} -o inlined \"$PROGRAMS/inlined.rs\""));
        let stacks = lab.record("./inlined");
        let named = stacks.weight(|stack| {
            stack.contains(";inlined::main;<[u8\u{ff1b} 4] as inlined::Work>::work;inlined::inner")
        });
        assert!(named * 10 > stacks.total() * 8, "{stacks}");
    }
}

#[test]
fn the_distributions_debug_files_are_found_by_build_id() {
    let lab = Lab::with("hard");
    // A local symbol of glibc's, which only its debug file has.
    assert!(lab.record("./hard").share_under("__libc_start_call_main") > 0.9, "is libc6-dbg installed?");
}

#[test]
fn a_stripped_function_is_one_entry_named_by_soname_and_start() {
    let lab = Lab::with("loader");
    lab.cc("plugin.c", "libwork.so.1.2", "-shared -fPIC -DINNER=hidden -Wl,-soname,libwork.so.1");
    let start = lab.setup("nm libwork.so.1.2 | sed -n 's/^0*\\(.*\\) t hidden/\\1/p'; strip libwork.so.1.2");
    lab.record("./loader 1 ./libwork.so.1.2")
        .assert_exact(&format!("main;run;libwork.so.1+0x{}", start.trim()));
    let info = lab.run("calor info").0;
    assert!(info.contains("in libwork.so.1.2: rebuild it without stripping"), "{info}");
}

#[test]
fn long_names_are_short_in_reports_and_full_on_request() {
    let lab = app("", "");
    lab.record("./app");
    assert!(lab.run("calor report").0.contains("  shapes::visit<std::map<…> >()\n"));
    let full = lab.run("calor report --full-names").0;
    assert!(full.lines().any(|line| line.contains("shapes::visit<std::map<std::") && line.len() > 500));
}

#[test]
fn a_symbol_folder_is_searched_by_build_id_whatever_its_files_are_called() {
    let lab = app("", "mkdir -p symbols/deep; cp app symbols/deep/other-name; strip app");
    assert!(is_nameless(&lab.record("./app")));
    lab.record("--symbol-dir symbols ./app");
    assert_fully_named(&lab);
}

#[test]
fn a_debug_file_of_another_build_is_refused_with_a_note() {
    let lab = app("", SPLIT_OFF);
    lab.cc("inlined.cpp", "app.dbg", "-g -O1");
    let (_, said) = lab.run("calor record ./app");
    assert!(said.contains("app.dbg was refused: its build id"), "{said}");
    assert!(is_nameless(&lab.stacks()));

    lab.setup("mkdir symbols; mv app.dbg symbols/app");
    let (_, said) = lab.run("calor symbolize --symbol-dir symbols");
    assert!(said.contains("symbols/app was refused") && said.contains("no better names"), "{said}");
}

#[test]
fn symbolize_names_a_profile_from_a_debug_file_alone_and_changes_no_total() {
    let lab = app("", "mkdir symbols; objcopy --only-keep-debug app symbols/app.debug; strip app");
    assert!(is_nameless(&lab.record("./app")));
    let events = lab.info()["events"].clone();
    lab.setup("rm app");
    lab.run("calor symbolize -i profile.calor --symbol-dir symbols -o copy.calor");
    assert!(is_nameless(&lab.stacks()));
    lab.run("calor symbolize -i profile.calor --symbol-dir symbols");
    assert_fully_named(&lab);
    assert_eq!(lab.info()["events"], events);
    assert_eq!(lab.folded("copy.calor").0, lab.folded("").0);

    // Nothing is lost when the symbols are gone again.
    lab.run("calor symbolize");
    assert_fully_named(&lab);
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
    let lab = app("", "objcopy --only-keep-debug app app.dbg; strip app");
    let build_id = lab.setup("readelf -n app | sed -n 's/.*Build ID: //p'").trim().to_owned();
    let (url, asked) = serve(build_id.clone(), std::fs::read(lab.path("app.dbg")).unwrap());
    let (liar, _) = serve(build_id, std::fs::read("/bin/sh").unwrap());
    let record = |urls: &str| succeed(lab.sh("calor record ./app").env("DEBUGINFOD_URLS", urls)).1;

    assert!(record(&liar).contains("was refused"));
    assert!(is_nameless(&lab.stacks()));
    assert!(record(&format!("{liar} {url}")).contains("inner"));
    assert_fully_named(&lab);

    asked.lock().unwrap().clear();
    record("");
    assert!(is_nameless(&lab.stacks()) && asked.lock().unwrap().is_empty());
}

#[test]
fn a_profile_reads_the_same_after_its_binary_is_rebuilt() {
    let lab = app("", "");
    lab.record("./app");
    let report = lab.run("calor report -s").0;
    lab.cc("split.c", "app", "");
    assert_eq!(lab.run("calor report -s").0, report);
}

#[test]
fn a_program_that_deletes_itself_keeps_its_names() {
    Lab::with("hard").record("./hard delete-self").assert_exact("main;plain;leaf");
}

fn plugins() -> Lab {
    let lab = Lab::with("loader");
    for name in ["alpha", "omega"] {
        lab.cc("plugin.c", &format!("{name}.so"), &format!("-shared -fPIC -DINNER={name}"));
    }
    lab
}

#[test]
fn a_library_loaded_where_another_was_has_its_own_names() {
    let lab = plugins();
    for engine in ["auto", "ptrace"] {
        let (addresses, _) =
            lab.run(&format!("calor record --engine {engine} ./loader 1 ./alpha.so ./omega.so"));
        assert_eq!(addresses.lines().next(), addresses.lines().last());
        let stacks = lab.stacks();
        assert!(stacks.share_under("alpha") > 0.25 && stacks.share_under("omega") > 0.25, "{stacks}");
    }
}

#[test]
fn files_replaced_under_a_running_process_lend_it_no_names() {
    let lab = plugins();
    let process = Running::when_ready(&mut lab.sh("./loader 300 ./alpha.so"));
    lab.setup("mv omega.so alpha.so; rm loader; cp /bin/sh loader");
    let stacks = lab.record(&format!("-d 0.5 -p {}", process.pid()));
    // An ordinary user can reach the old program, but of the old library only what is in memory.
    assert!(
        stacks.under("omega") == 0
            && stacks.weight(|stack| stack.contains(";main;alpha.so+0x")) * 10 > stacks.total() * 9,
        "{stacks}"
    );
    if !skipped_unless(is_root(), "root") {
        succeed(&mut lab.as_anyone(&format!("calor record -d 0.5 -p {}", process.pid())));
        lab.stacks().assert_exact("main;run;alpha");
    }
}

#[test]
fn a_program_overwritten_in_place_between_runs_has_each_runs_names() {
    let lab = Lab::with("hard");
    lab.cc("split.c", "split", "");
    let stacks = lab.record("sh -c 'cp hard app; ./app; sleep 0.5; cp split app; ./app; sleep 0.5; : > app'");
    stacks.assert_exact("main;plain;leaf");
    stacks.assert_exact("main;round_of_work;sixty");
}

#[test]
fn a_process_in_other_mount_and_pid_namespaces_has_names() {
    let lab = Lab::with("hard");
    let unshare = "unshare --user --map-root-user --mount --pid --fork";
    let probe = lab.output(&format!("{unshare} true"));
    if skipped_unless(probe.status.success(), &format!("user namespaces ({})", text(&probe.stderr).trim())) {
        return;
    }
    // Outside, the same path is another program.
    lab.setup("mkdir inside; cp /bin/sh inside/app");
    let script = "mount -t tmpfs none inside; cp hard inside/app; inside/app; true";
    lab.record(&format!("{unshare} sh -ec '{script}'")).assert_exact("main;plain;leaf");
}
