//! What a client and a service in the background say to each other. Each connection carries one request and its
//! answer, and each of those ends where its sender shuts its side down.
//!
//! A request is a word, a space, and for `output` perhaps a path. `output!` may replace a file that is no profile.
//! An answer is a status byte, the paths of the profiles to report on with a NUL after each, one more NUL, and text
//! for the user.

use calor_target::{Order, SavePath};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// What a service has to say once it has carried out an order, or has failed.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Answer {
    /// The exit status for the client.
    pub status: u8,
    /// The profiles whose reports the client is to print.
    pub reports: Vec<PathBuf>,
    /// Text for the client's standard error.
    pub text: Vec<u8>,
}

impl Answer {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![self.status];
        for path in &self.reports {
            bytes.extend(path.as_os_str().as_bytes());
            bytes.push(0);
        }
        bytes.push(0);
        bytes.extend(&self.text);
        bytes
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (&status, mut rest) = bytes.split_first()?;
        let mut reports = Vec::new();
        loop {
            let end = rest.iter().position(|&byte| byte == 0)?;
            let path = &rest[..end];
            rest = &rest[end + 1..];
            if path.is_empty() {
                return Some(Self { status, reports, text: rest.to_vec() });
            }
            reports.push(OsStr::from_bytes(path).into());
        }
    }
}

pub(super) fn encode_order(order: &Order) -> Vec<u8> {
    match order {
        Order::Resume => b"resume ".into(),
        Order::Pause => b"pause ".into(),
        Order::Stop => b"stop ".into(),
        Order::Save(None) => b"output ".into(),
        Order::Save(Some(SavePath { path, force })) => {
            let word: &[u8] = if *force { b"output! " } else { b"output " };
            [word, path.as_os_str().as_bytes()].concat()
        }
    }
}

pub(super) fn decode_order(request: &[u8]) -> Option<Order> {
    let mut parts = request.splitn(2, |&byte| byte == b' ');
    let (word, path) = (parts.next()?, parts.next().unwrap_or_default());
    match word {
        b"resume" => Some(Order::Resume),
        b"pause" => Some(Order::Pause),
        b"stop" => Some(Order::Stop),
        b"output" if path.is_empty() => Some(Order::Save(None)),
        b"output" | b"output!" => Some(Order::Save(Some(SavePath {
            path: OsStr::from_bytes(path).into(),
            force: word == b"output!",
        }))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_and_text_keep_their_bytes() {
        let path = PathBuf::from(OsStr::from_bytes(b"/my profiles/\xff"));
        let answer = Answer { status: 3, reports: vec![path.clone(), "/b".into()], text: b"a\0b".into() };
        assert_eq!(Answer::decode(&answer.encode()), Some(answer));
        assert_eq!(Answer::decode(b"\0/cut"), None);
        let order = Order::Save(Some(SavePath { path, force: true }));
        assert_eq!(decode_order(&encode_order(&order)), Some(order));
        assert_eq!(decode_order(b"dance "), None);
    }
}
