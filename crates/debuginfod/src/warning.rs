//! What can go wrong in asking a server.

use std::{fmt, io};

pub(crate) const HEADERS_VARIABLE: &str = "DEBUGINFOD_HEADERS_FILE";

/// A reason why a debug file may not have come.
#[derive(Debug)]
pub enum DebuginfodWarning {
    /// A server failed, and is not asked again.
    ServerFailed {
        /// Its URL, without any user and password.
        host: String,
        /// What went wrong.
        cause: ureq::Error,
    },
    /// The file of headers to send cannot be read.
    UnreadableHeaders(io::Error),
    /// That file has a line that is no header.
    BadHeader {
        /// The number of the line, from 1.
        line: usize,
    },
}

impl fmt::Display for DebuginfodWarning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ServerFailed { host, cause } => {
                write!(out, "The debuginfod server {host} failed: {}.", explain(cause))
            }
            Self::UnreadableHeaders(cause) => {
                write!(out, "The file in {HEADERS_VARIABLE} cannot be read: {cause}.")
            }
            Self::BadHeader { line } => {
                write!(out, "Line {line} of {HEADERS_VARIABLE} is not `NAME: VALUE`, and is left out.")
            }
        }
    }
}

impl calor_profile::Warning for DebuginfodWarning {}

/// The cause, with a hint where one is known.
fn explain(cause: &ureq::Error) -> String {
    let text = cause.to_string().trim_start_matches("io: ").to_owned();
    match cause {
        ureq::Error::StatusCode(401 | 403) => {
            format!("{text}; {HEADERS_VARIABLE} names a file of headers to send")
        }
        _ if calor_tls::is_untrusted(cause) => {
            format!("{text}; SSL_CERT_FILE names the authorities to trust")
        }
        _ => text,
    }
}
