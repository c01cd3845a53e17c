//! What can go wrong. No message holds a password.

use crate::SCHEMA_VERSION;
use crate::variables::{CA_VARIABLE, PASSWORD_VARIABLE, USER_VARIABLE};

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
        /// The text of the error, on one line.
        message: String,
    },
    /// The answer was not the one that the query asks for.
    #[error("the answer is not what ClickHouse would give; is this its HTTP port, usually 8123?")]
    Garbled,
    /// Nothing has been pushed there.
    #[error("the database has no profiles; `calor push` creates its tables")]
    NoTables,
    /// A replica did not get what was pushed. The text is its host and port.
    #[error(
        "the replica {0} lacks what was just stored; it is behind, or the cluster has internal_replication on, which Calor's tables need off"
    )]
    NotReplicated(String),
    /// A later release made the tables.
    #[error("schema version {0} is not known to this Calor, which uses {SCHEMA_VERSION}; upgrade Calor")]
    Version(u32),
    /// The selection is empty. The text says what there is.
    #[error("no profile matches; {0}")]
    NoMatch(String),
    /// The totals cannot be represented.
    #[error("the weights add up to more than 64 bits hold; choose less with --since or --label")]
    Overflow,
    /// Weights cannot be scaled to a minute.
    #[error("--per-minute needs profiles that say how long they took")]
    NoDuration,
    /// The folder of profiles that wait to be pushed cannot be read.
    #[error(transparent)]
    Outbox(std::io::Error),
}

impl Error {
    /// Whether another host of the same cluster might succeed.
    pub(crate) fn is_about_one_host(&self) -> bool {
        match self {
            Self::Connection { .. }
            | Self::Untrusted { .. }
            | Self::Credentials(_)
            | Self::Server { .. }
            | Self::Garbled
            | Self::NoTables => true,
            Self::Usage(_)
            | Self::NotReplicated(_)
            | Self::Version(_)
            | Self::NoMatch(_)
            | Self::Overflow
            | Self::NoDuration
            | Self::Outbox(_) => false,
        }
    }
}

/// Makes one attempt after another, each on its own host, until one succeeds or fails in a way that all would.
/// If all fail, the error is the first.
pub(crate) fn first_success<T>(attempts: impl Iterator<Item = Result<T, Error>>) -> Result<T, Error> {
    let mut first_error = None;
    for attempt in attempts {
        match attempt {
            Err(error) if error.is_about_one_host() => first_error = first_error.or(Some(error)),
            result => return result,
        }
    }
    Err(first_error.unwrap_or(Error::NoTables))
}
