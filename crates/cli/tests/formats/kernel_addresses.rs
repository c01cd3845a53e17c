//! A tracepoint's fields do not say where the kernel lies.

use crate::fixtures::Fixtures;
use calor_profile::{Fields, Tracepoint};
use std::sync::Arc;

const CODE: u64 = 0xffff_ffff_9ab5_1234;
const OBJECT: u64 = 0xffff_8881_9ab5_1000;

/// The text of the only sample of `event`.
fn exported(fixtures: &Fixtures, event: &str, input: &str) -> String {
    let text = fixtures.run(&format!("calor export --format perf-script {input}"));
    text.split_once(&format!("{event}: ")).unwrap().1.lines().next().unwrap().trim().into()
}

/// Saves a hit whose fields, each a declaration and its bytes, follow each other. One with no declaration is
/// padding. Returns the text of its export, and the bytes that a profile made from it has.
fn through_calor(event: &str, fields: &[(&str, &[u8])], statement: &str) -> (String, Vec<u8>) {
    let (mut format, mut bytes) = ("name: hit\nID: 700\nformat:\n".to_string(), Vec::new());
    for (declaration, value) in fields {
        let (offset, size, signed) = (bytes.len(), value.len(), u8::from(declaration.starts_with("s64")));
        if !declaration.is_empty() {
            format += &format!("\tfield:{declaration};\toffset:{offset};\tsize:{size};\tsigned:{signed};\n");
        }
        bytes.extend(*value);
    }
    format += &format!("\nprint fmt: {statement}\n");

    let fixtures = Fixtures::new();
    fixtures.put("text", format!("app 7/7 [000] 1.000000: 1 {event}:\n\t 10 main (/app)\n\n"));
    let mut profile = fixtures.load("text");
    let tracepoint = Arc::new(Tracepoint { system: event.split(':').next().unwrap().into(), format });
    profile.samples[0].fields = Some(profile.fields.intern(Fields::Raw { tracepoint, bytes: bytes.into() }));
    fixtures.save("given.calor", &[profile]);
    fixtures.run("calor export --format perf-data -o export.data given.calor; calor symbolize export.data -o kept.calor");
    let text = exported(&fixtures, event, "given.calor");
    assert_eq!(exported(&fixtures, event, "kept.calor"), text);
    let kept = fixtures.load("kept.calor");
    let Some(Fields::Raw { bytes, .. }) = kept.fields.values().next() else { panic!("no fields") };
    (text, bytes.to_vec())
}

#[test]
fn an_address_keeps_its_place_in_its_page_and_other_numbers_stay() {
    let text = |declaration, value: &[u8]| through_calor("app:hit", &[(declaration, value)], "").0;
    for (declaration, value, expected) in [
        ("unsigned long x", CODE, "x=4660"),
        ("const void * x", OBJECT, "x=0x1000"),
        ("const char *x", CODE, "x=0x1234"),
        ("void * x", 0xf3ff_0000_1234_5678, "x=0x1678"),
        ("void * x", 0, "x=0x0"),
        ("void * x", 0x7ffc_1234_5678, "x=0x7ffc12345678"),
        ("void * x", -12i64 as u64, "x=0xfffffffffffffff4"),
        ("u64 x", u64::MAX, "x=18446744073709551615"),
        ("s64 x", -2_000_000_000i64 as u64, "x=-2000000000"),
        ("unsigned long x[1]", CODE, "x=0x3412000000000000"),
        ("u8 x[8]", CODE, "x=0x3412b59affffffff"),
    ] {
        assert_eq!(text(declaration, &value.to_le_bytes()), expected, "{declaration}");
    }
    for (declaration, expected) in
        [("unsigned long x", "x=4660"), ("void * x", "x=0x1234"), ("u32 x", "x=3233092148")]
    {
        assert_eq!(text(declaration, &0xc0b5_1234u32.to_le_bytes()), expected, "{declaration}");
    }
}

#[test]
fn addresses_in_dynamic_arrays_and_in_messages_are_hidden() {
    let fields: [(_, &[u8]); 4] = [
        ("__data_loc u64[] sites", &[8, 0, 8, 0]),
        ("__data_loc char[] message", &[16, 0, 20, 0]),
        ("", &CODE.to_le_bytes()),
        ("", b"at ffffffff9ab51234\0"),
    ];
    let (text, _) = through_calor("app:hit", &fields, "");
    assert_eq!(text, "sites=0x3412000000000000 message=at 0000000000001234");
}

#[test]
fn what_other_hits_left_between_the_fields_and_after_a_string_is_cleared() {
    let name = [&b"sh\0\0\0\0\0\0"[..], &CODE.to_le_bytes()].concat();
    let fields: [(_, &[u8]); 3] = [("char label[16]", &name), ("", &CODE.to_le_bytes()), ("u8 last", &[7])];
    let (text, bytes) = through_calor("app:hit", &fields, "");
    assert_eq!(text, "label=sh last=7");
    assert_eq!(bytes, [&b"sh"[..], &[0; 22], &[7]].concat());
    let mac = through_calor("app:hit", &[("char mac[6]", &[0, 1, 2, 3, 4, 5])], r#""%pM", REC->mac"#);
    assert_eq!(mac.0, "00:01:02:03:04:05");
}

#[test]
fn a_system_calls_arguments_are_the_programs_and_stay_whole() {
    let offset = (-100_000_000i64).to_le_bytes();
    let (text, _) =
        through_calor("syscalls:sys_enter_lseek", &[("off_t offset", &offset)], r#""%ld", REC->offset"#);
    assert_eq!(text, "-100000000");
}

#[test]
fn addresses_in_another_tools_text_are_hidden() {
    let fixtures = Fixtures::new();
    let others = "ret=0xfffffffffffffffe user=0x7ffc12345678 é=-5000000000";
    let fields = format!("site={CODE:x} ptr={OBJECT:#x} ip={CODE} {others}");
    fixtures.put("text", format!("app 7 [000] 1.000000: app:hit: {fields}\n\t 10 main (/app)\n\n"));
    let expected = format!("site=0000000000001234 ptr=0x0000000000001000 ip=00000000000000004660 {others}");
    assert_eq!(exported(&fixtures, "app:hit", "text"), expected);
}

#[test]
fn addresses_in_a_32_bit_kernels_text_are_hidden() {
    let fixtures = Fixtures::new();
    let sample =
        "app 7 [000] 1.000000: app:hit: site=c0b51234 ptr=0xc1234567 user=0xb6f01000 ns=3233092148\n";
    let masked = "site=00001234 ptr=0x00001567 user=0xb6f01000 ns=3233092148";
    let frames = "\t bf012345 [unknown] ([ext4])\n\t c0b51000 [unknown] ([kernel.kallsyms])\n\t b6f01000 [unknown] (/a.so)";
    fixtures.put("text", format!("{sample}{frames}\n\n"));
    assert_eq!(exported(&fixtures, "app:hit", "text"), masked);
    assert_eq!(fixtures.folded("text"), ["a.so+0xb6f01000;[kernel];[kernel] 1"]);

    // With no sign of the kernel's width, the numbers may be its addresses.
    fixtures.put("text", sample);
    assert_eq!(exported(&fixtures, "app:hit", "text"), masked);
    for text in [format!("# arch : x86_64\n{sample}"), format!("{sample}\t 7f1234567890 main (/app)\n\n")] {
        fixtures.put("text", text);
        assert!(exported(&fixtures, "app:hit", "text").starts_with("site=c0b51234 ptr=0xc1234567"));
    }
}

#[test]
fn a_recording_of_the_kernels_allocations_has_no_address() {
    let fixtures = Fixtures::new();
    if crate::sandbox::kernel::lacks_tracepoints() {
        return;
    }
    fixtures.run("calor record -q -e kmem:kmalloc -- /bin/true");
    let profile = fixtures.load("profile.calor");
    assert!(profile.samples.iter().filter(|sample| sample.fields.is_some()).count() > 2);
    for fields in profile.fields.values() {
        let Fields::Raw { bytes, .. } = fields else { panic!("{fields:?}") };
        // The call site and the pointer follow the common fields.
        let mut words = bytes[8..24].chunks(8).map(|word| u64::from_le_bytes(word.try_into().unwrap()));
        assert!(words.all(|word| word < 0x2000), "{bytes:x?}");
    }
    let by_perf = fixtures
        .run("calor export --format perf-data -o export.data; perf script -i export.data -F trace:trace");
    assert!(by_perf.contains(" ptr=0x1") && !by_perf.contains("ffff"), "{by_perf}");
}
