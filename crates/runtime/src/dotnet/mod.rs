//! .NET. Its code is named by a [log](crate::jit), and its [`frames`] are described by tables in the process.

mod frames;
mod functions;
mod unwind_codes;

pub(crate) use frames::detect;

use calor_profile::Category;
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// The machines that a PE file names if it holds code for Linux on x86-64 or on Arm: Windows's own, xor 0x7b79.
const LINUX_MACHINES: [u16; 2] = [0xfd1d, 0xd11d];

/// Whether the file is an assembly that was compiled ahead of time (*ReadyToRun*). Its code has no symbols, and the
/// runtime logs it as it does the code that it generates.
pub(crate) fn is_precompiled_assembly(path: &Path) -> bool {
    let machine = || {
        let mut start = [0; 1024];
        File::open(path).ok()?.read_exact(&mut start).ok()?;
        let header = u32::from_le_bytes(*start[0x3c..].first_chunk()?);
        Some(u16::from_le_bytes(*start.get(header as usize..)?.strip_prefix(b"PE\0\0")?.first_chunk()?))
    };
    path.extension().is_some_and(|it| it == "dll")
        && path.is_file()
        && machine().is_some_and(|machine| LINUX_MACHINES.contains(&machine))
}

/// The method and the tier of a label such as `void [App] App.Program::Main(string[])[OptimizedTier1]`.
pub(crate) fn parse_label(label: &str) -> Option<(&str, Category)> {
    let (method, tier) = match label.strip_suffix(']').and_then(|rest| rest.rsplit_once('[')) {
        Some((method, tier)) => (method, tier),
        None => (label, ""),
    };
    let (_, from_assembly) = method.strip_suffix(')').and(method.split_once(" ["))?;
    // The type of the result may name assemblies too, but has no space after them.
    let (_, name) = from_assembly.split_once("] ").filter(|(_, name)| name.contains("::"))?;
    let name = match name.strip_prefix('[').and_then(|rest| rest.split_once("] ")) {
        Some((_, after_array)) => after_array,
        None => name,
    };
    Some((name, if tier == "PreJIT" { Category::Aot } else { Category::Jit }))
}

/// The types in a dynamic method's name are followed by their addresses, which differ from run to run.
pub(crate) fn without_addresses(name: &str) -> String {
    let mut parts = name.split(" /* MT: 0x");
    let first = parts.next().unwrap_or_default();
    parts.fold(first.into(), |kept, part| kept + part.split_once(" */").map_or(part, |(_, after)| after))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dynamic_method_has_one_name_in_all_runs() {
        let name =
            "dynamicClass::Scan(Runner /* MT: 0x7f61dbb10018 */,Span`1 /* MT: 0x7f61daebd1c0 */<char>)";
        assert_eq!(without_addresses(name), "dynamicClass::Scan(Runner,Span`1<char>)");
    }

    #[test]
    fn a_method_has_one_name_in_all_its_tiers() {
        for (label, name, category) in [
            ("void [split] Example.Split::One()[OptimizedTier1OSR]", "Example.Split::One()", Category::Jit),
            ("void [split] Example.Split::One()", "Example.Split::One()", Category::Jit),
            ("instance int32[] [A.B] A.C::D(int32[])[PreJIT]", "A.C::D(int32[])", Category::Aot),
            (
                "class [X]X.Y[] [A] A.C`1[System.__Canon]::D()[QuickJitted]",
                "A.C`1[System.__Canon]::D()",
                Category::Jit,
            ),
        ] {
            assert_eq!(parse_label(label), Some((name, category)), "{label}");
        }
        for other in
            ["long Main.fib(int[])", "stub CreateHelper<DynamicHelper>", "JS:~f [eval]:1:1", "A::b() [clone]"]
        {
            assert_eq!(parse_label(other), None, "{other}");
        }
    }
}
