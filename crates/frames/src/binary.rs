//! What an ELF file tells of its code.

use crate::{Analysis, Analyzer, Symbols, Text};
use calor_binary::Binary;
use calor_unwind::{LinkAddress, Scratch};
use std::ops::Range;

/// The functions of the C and C++ runtimes after whose calls compilers put no more code.
const NEVER_RETURN: [&str; 36] = [
    "_Exit",
    "_Unwind_Resume",
    "_ZSt9terminatev",
    "__assert",
    "__assert2",
    "__assert_fail",
    "__assert_perror_fail",
    "__chk_fail",
    "__cxa_bad_cast",
    "__cxa_bad_typeid",
    "__cxa_call_terminate",
    "__cxa_call_unexpected",
    "__cxa_deleted_virtual",
    "__cxa_pure_virtual",
    "__cxa_rethrow",
    "__cxa_throw",
    "__cxa_throw_bad_array_length",
    "__cxa_throw_bad_array_new_length",
    "__fortify_fail",
    "__libc_start_main",
    "__longjmp_chk",
    "__pthread_unwind_next",
    "__stack_chk_fail",
    "_exit",
    "_longjmp",
    "abort",
    "err",
    "errx",
    "exit",
    "longjmp",
    "pthread_exit",
    "quick_exit",
    "siglongjmp",
    "thrd_exit",
    "verr",
    "verrx",
];

/// Parts of the mangled names of more of them, such as `std::__throw_length_error`.
const NEVER_RETURN_IN_STD: [&str; 4] =
    ["__throw_", "rethrow_exception", "__glibcxx_assert_fail", "verbose_abort"];

impl Symbols for Binary {
    fn function_at(&self, address: LinkAddress) -> Option<Range<LinkAddress>> {
        match &self.tables {
            Some(tables) if tables.function_at(address).is_some() => {
                tables.entered_function_at(address, &mut Scratch::default())
            }
            _ => self.entered_function_at(address),
        }
    }

    fn never_returns(&self, address: LinkAddress) -> bool {
        let Some(Ok(name)) = self.imported_at(address).map(str::from_utf8) else { return false };
        let is_in_std = name.starts_with("_ZSt") || name.starts_with("_ZNSt");
        NEVER_RETURN.contains(&name)
            || is_in_std && NEVER_RETURN_IN_STD.iter().any(|part| name.contains(part))
    }

    fn exits_at_once(&self, address: LinkAddress) -> bool {
        self.imported_at(address) == Some(b"_exit")
    }
}

impl Analyzer {
    /// Starts on the code of `binary` around a link-time address. It must be the same binary each time.
    pub fn analyze_binary<'a>(
        &'a mut self,
        binary: &'a Binary,
        address: LinkAddress,
    ) -> Option<Analysis<'a>> {
        let (address, bytes) = binary.elf.code_around(address)?;
        Some(self.analyze(Text { address, bytes }, binary))
    }
}
