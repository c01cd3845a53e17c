//! What a field or an expression comes to.

use std::borrow::Cow;

pub(super) enum Value<'a> {
    Number(i64),
    /// An array or a string.
    Bytes(Cow<'a, [u8]>),
}

impl Value<'_> {
    pub fn number(self) -> Option<i64> {
        if let Self::Number(number) = self { Some(number) } else { None }
    }

    /// The text before the first NUL.
    pub fn text(self) -> Option<String> {
        let Self::Bytes(bytes) = self else { return None };
        Some(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?).into_owned())
    }
}
