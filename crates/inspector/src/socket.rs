//! Opens a debugger's WebSocket.

use crate::{Endpoint, Error};
use std::io::{self, ErrorKind};
use std::net::TcpStream;
use std::time::Duration;
use tungstenite::error::ProtocolError;
use tungstenite::protocol::WebSocketConfig;
use tungstenite::{HandshakeError, WebSocket};
use url::Url;

/// A profile comes in one message. Hours of a large program take a tenth of this.
const MAX_MESSAGE: usize = 1 << 30;

/// The first request is always a handshake, because any other ends ArkTS's server. Node and Chromium decline it
/// unless it has the right path, and are then asked for that path.
pub(crate) fn open(endpoint: &Endpoint, timeout: Duration) -> Result<WebSocket<TcpStream>, Error> {
    let mut result = handshake(endpoint.given_url(), timeout);
    if result.as_ref().is_err_and(is_declined)
        && let Some(url) = endpoint.advertised_url()
    {
        result = handshake(&url, timeout);
    }
    result.map_err(|cause| match cause {
        tungstenite::Error::Io(cause) if cause.kind() == ErrorKind::WouldBlock => {
            Error::NoHandshake(timeout.as_secs())
        }
        tungstenite::Error::Io(cause) => Error::Connect(cause.to_string()),
        cause => Error::Connect(cause.to_string()),
    })
}

/// Whether the server on_response with an HTTP error. Node's has version 1.0, which tungstenite does not read.
fn is_declined(cause: &tungstenite::Error) -> bool {
    matches!(
        cause,
        tungstenite::Error::Http(_) | tungstenite::Error::Protocol(ProtocolError::WrongHttpVersion)
    )
}

fn handshake(url: &Url, timeout: Duration) -> tungstenite::Result<WebSocket<TcpStream>> {
    let stream = connect(url, timeout)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(timeout))?;
    stream.set_write_timeout(Some(timeout))?;
    let config =
        WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE)).max_frame_size(Some(MAX_MESSAGE));
    match tungstenite::client::client_with_config(url.as_str(), stream, Some(config)) {
        Ok((socket, _)) => Ok(socket),
        Err(HandshakeError::Failure(cause)) => Err(cause),
        // On a blocking socket, this is the read timeout.
        Err(HandshakeError::Interrupted(_)) => Err(io::Error::from(ErrorKind::WouldBlock).into()),
    }
}

/// Tries each of the host's addresses. The error is that of the first.
fn connect(url: &Url, timeout: Duration) -> io::Result<TcpStream> {
    let mut first_error = None;
    for address in url.socket_addrs(|| None)? {
        match TcpStream::connect_timeout(&address, timeout) {
            Ok(stream) => return Ok(stream),
            Err(cause) => first_error = first_error.or(Some(cause)),
        }
    }
    Err(first_error.unwrap_or(ErrorKind::NotFound.into()))
}
