//! A client of the Chrome DevTools Protocol, as far as profiling needs it.
//!
//! Node, Chromium and ArkTS speak it with differences, which `docs/javascript.md` lists.

mod connect_server;
mod connection;
mod endpoint;
mod profiler;
mod socket;
mod warning;

pub use connect_server::list_arkts_workers;
pub use connection::evaluate;
pub use endpoint::Endpoint;
pub use profiler::{Profiler, ThreadProfile};
pub use warning::InspectorWarning;

use std::time::Duration;

/// How long an answer may take. A thread answers between two pieces of work.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);

/// Why a debugger gave no profile.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing listens there, or it is no debugger.
    #[error(
        "cannot connect: {0}. Start Node with --inspect, or Chromium with --remote-debugging-port, or forward the port"
    )]
    Connect(String),
    /// The server took the connection, and did not answer the handshake within this many seconds.
    #[error(
        "the debugger did not answer within {0} s. ArkTS's serves one client at a time, in debug builds only"
    )]
    NoHandshake(u64),
    /// The other side hung up.
    #[error("the debugger closed the connection")]
    Closed,
    /// A call has failed. It holds the method and the debugger's message.
    #[error("the debugger refused {0}: {1}")]
    Refused(String, String),
    /// A call of this method got no response.
    #[error("the debugger did not answer {0} within {seconds} s", seconds = RESPONSE_TIMEOUT.as_secs())]
    Silent(String),
    /// The connection broke, or carried something else.
    #[error("the connection to the debugger failed: {0}")]
    Broken(String),
}
