//! What can go wrong. No message holds a password.

use crate::client::{CA_VARIABLE, PASSWORD_VARIABLE, USER_VARIABLE};
use crate::schema::VERSION;

/// Why profiles could not be stored or read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The URL, a selection or the credentials make no sense.
    #[error("{0}")]
    Usage(String),
    /// The connection failed, or broke.
    #[error("no answer from {host}: {cause}")]
    Connection {
        /// The host and its port.
        host: String,
        /// What happened.
        cause: String,
    },
    /// The server is not known to be the one that was meant.
    #[error(
        "{host} is not trusted ({cause}); {CA_VARIABLE} names a file with the certificate of its authority"
    )]
    Untrusted {
        /// The host and its port.
        host: String,
        /// What is wrong with its certificate.
        cause: String,
    },
    /// The server does not know the user or the password.
    #[error(
        "{0} refused the user or the password; set {USER_VARIABLE}, and {PASSWORD_VARIABLE} or {PASSWORD_VARIABLE}_FILE"
    )]
    Credentials(String),
    /// The server refused a statement.
    #[error("{host} says: {message}")]
    Server {
        /// The host and its port.
        host: String,
        /// ClickHouse's number for the error, or 0.
        code: u32,
        /// Its words.
        message: String,
    },
    /// The answer was not the one that the query asks for.
    #[error("the answer is not what ClickHouse would give; is this its HTTP port, usually 8123?")]
    Garbled,
    /// Nothing has been pushed there.
    #[error("the database has no profiles; `calor push` creates its tables")]
    NoTables,
    /// A later release made the tables.
    #[error("schema version {0} is not known to this Calor, which uses {VERSION}; upgrade Calor")]
    Version(u32),
    /// The selection is empty. The text says what there is.
    #[error("no profile matches; {0}")]
    NoMatch(String),
    /// The totals cannot be represented.
    #[error("the weights add up to more than 64 bits hold; choose less with --since or --label")]
    TooHeavy,
}
