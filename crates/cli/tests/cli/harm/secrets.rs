use super::{command_of, mode, read, write};
use crate::sandbox::{Sandbox, assert_one_line_failure, is_root, skipped_unless, succeed, text};
use calor_profile::ModuleKind;

#[test]
fn what_is_recorded_is_for_its_owner_alone() {
    let sandbox = Sandbox::new();
    sandbox.run("mkdir out && touch out/was-empty && calor record -o out/was-open true");
    sandbox.run("chmod 666 out/was-empty out/was-open");
    for arguments in [
        "record --html page",
        "record -o was-empty",
        "record -o ../out/was-open",
        "record -z -o x.data",
        "record --delay-unwind -o late",
        "record --heap -o heap --html heap-page",
        "record --every 1",
        "hotspot -g -o hot",
        "hotspot --package",
        "stat -o counts --logpath log",
    ] {
        sandbox.run(&format!("cd out && umask 0 && calor {arguments} -- true"));
    }
    assert_eq!(sandbox.run("find out -type f ! -perm 600").0, "out/was-open.old\n");
}

#[test]
fn naming_a_profile_again_never_widens_a_mode() {
    let sandbox = Sandbox::new();
    sandbox.run("calor record true && cp profile.calor shared && chmod 644 shared");
    sandbox.run("calor symbolize shared -o profile.calor");
    assert_eq!(mode(&sandbox, "profile.calor"), 0o600);
}

#[test]
fn credentials_reach_the_command_and_no_file() {
    const GIVEN: &str = "echo --password=hunter2 --token hunter2 db://ann:hunter2@host";
    const MASKED: &str = "echo --password=*** --token *** db://ann:***@host";
    let sandbox = Sandbox::new();
    for mode in ["record", "record --heap", "record --disable-unwind", "hotspot"] {
        let (printed, said) = sandbox.run(&format!("calor {mode} --logpath log -- {GIVEN}"));
        assert!(printed.starts_with(&GIVEN[5..]) && !said.contains("hunter2"), "{said}");
        assert!(!text(&read(&sandbox, "log")).contains("hunter2"));
        assert_eq!(command_of(&sandbox, "profile.calor"), MASKED);
        // Reading masks them as well, so the file itself is looked at.
        if let Ok(stored) = calor_store::read(&read(&sandbox, "profile.calor")[..]) {
            assert_eq!(stored.run.command.join(" "), MASKED);
        }
    }
    sandbox.run(&format!("calor record --every 1 -- {GIVEN}"));
    let interval = sandbox.run("sh -c 'ls profiles/*.calor'").0;
    let stored = calor_store::read(&read(&sandbox, interval.lines().next().unwrap())[..]).unwrap();
    assert_eq!(stored.run.command.join(" "), MASKED);
    sandbox.run(&format!("calor stat -o counts -- {GIVEN}"));
    assert!(text(&read(&sandbox, "counts")).contains(MASKED));

    write(&sandbox, "other.txt", &format!("# cmdline : {GIVEN}\n{SCRIPT}"));
    assert_eq!(command_of(&sandbox, "other.txt"), MASKED);
    let page = sandbox.run("calor report --html other.txt").0;
    assert!(page.contains("--password=***") && !page.contains("hunter2"));
}

/// What `perf script` prints of a sample with a named and a nameless kernel frame.
const SCRIPT: &str = "dd 7 [000] 1.000000: 1000 cpu-clock:
\tffffffff9ab51234 read_zero+0x34 ([kernel.kallsyms])
\tffffffff9ab55678 [unknown] ([kernel.kallsyms])
\tffffffff9ab59abc [unknown] ([unknown])
\t            1010 main+0x10 (/bin/dd)

";

/// Whether `bytes` hold the upper half of `address` and the 20 bits below, in hex, in decimal or as a word.
fn has_address(bytes: &[u8], address: u64) -> bool {
    let (spellings, word) =
        ([format!("{:x}", address >> 12), (address / 10_000).to_string()], address.to_le_bytes());
    spellings.iter().any(|digits| text(bytes).contains(digits))
        || bytes.windows(6).any(|part| part == &word[2..])
}

fn assert_exports_lack(sandbox: &Sandbox, input: &str, address: u64) {
    for form in ["--html", "--json", "--proto"] {
        succeed(&mut sandbox.as_anyone(&format!("calor report {form} -i {input} -o exported --force")));
        assert!(!has_address(&read(sandbox, "exported"), address), "{form}");
    }
    for format in ["folded", "pprof", "firefox", "speedscope", "perf-script", "perf-data", "sqlite"] {
        succeed(
            &mut sandbox.as_anyone(&format!("calor export --format {format} -i {input} -o exported --force")),
        );
        assert!(!has_address(&read(sandbox, "exported"), address), "{format}");
        if ["pprof", "perf-data"].contains(&format) {
            let dumped = succeed(&mut sandbox.as_anyone("calor export --format perf-script -i exported")).0;
            assert!(!has_address(dumped.as_bytes(), address), "{format}");
        }
    }
}

#[test]
fn the_kernel_addresses_of_another_tools_file_are_not_passed_on() {
    let sandbox = Sandbox::new();
    write(&sandbox, "other.txt", SCRIPT);
    for address in [0xffff_ffff_9ab5_1234, 0xffff_ffff_9ab5_5678, 0xffff_ffff_9ab5_9abc] {
        assert_exports_lack(&sandbox, "other.txt", address);
    }
    assert_eq!(sandbox.folded("other.txt").under("read_zero"), 1000);
}

#[test]
fn roots_profile_names_the_kernels_functions_and_does_not_say_where_they_are() {
    let sandbox = Sandbox::new();
    if skipped_unless(is_root(), "root") {
        return;
    }
    succeed(&mut sandbox.as_anyone("calor record dd if=/dev/zero of=/dev/null bs=1M count=2000"));
    assert_one_line_failure(&sandbox.output("calor report"), "for its owner alone");
    let profile = calor_store::read(&read(&sandbox, "profile.calor")[..]).unwrap();
    let is_in_kernel =
        |frame: &&calor_profile::Frame| profile.modules[frame.module].kind == ModuleKind::Kernel;
    assert!(profile.frames.values().filter(is_in_kernel).all(|frame| frame.offset < 4096));
    assert!(profile.functions.values().any(|function| &*function.name == "vfs_read"));
    let listing = std::fs::read_to_string("/proc/kallsyms").unwrap();
    let address_of =
        |name| u64::from_str_radix(&listing.lines().find(|it| it.ends_with(name)).unwrap()[..16], 16);
    for name in [" vfs_read", " _text"] {
        assert_exports_lack(&sandbox, "profile.calor", address_of(name).unwrap());
    }
}
