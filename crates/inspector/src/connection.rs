//! Messages to and from the threads behind one WebSocket.

use crate::{Endpoint, Error, RESPONSE_TIMEOUT, socket};
use calor_json::WellFormed;
use serde_json::{Value, json};
use std::collections::VecDeque;
use std::io::{BufReader, ErrorKind};
use std::net::TcpStream;
use std::time::{Duration, Instant};
use tungstenite::{Message, WebSocket};

/// How long one read waits for a message.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Whom a message is for, or from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    /// The owner of the socket.
    Direct,
    /// A page or a worker of Chromium's, by an id beside the message.
    Session(String),
    /// A worker of Node's, by a message inside one to the main thread.
    NodeWorker(String),
}

/// An answer or an event.
pub(crate) struct Incoming {
    pub route: Route,
    pub body: Value,
}

impl Incoming {
    /// ArkTS puts an error where the result belongs.
    pub fn into_result(mut self, method: &str) -> Result<Value, Error> {
        let failure = [&self.body["error"], &self.body["result"]]
            .into_iter()
            .find(|it| it["code"].as_i64().is_some_and(|code| code != 0));
        match failure {
            Some(failure) => {
                Err(Error::Refused(method.into(), failure["message"].as_str().unwrap_or_default().into()))
            }
            None => Ok(take(&mut self.body, "result")),
        }
    }
}

/// Takes a field out of what ought to be an object.
pub(crate) fn take(object: &mut Value, key: &str) -> Value {
    object.get_mut(key).map(Value::take).unwrap_or_default()
}

pub(crate) struct Connection {
    socket: WebSocket<TcpStream>,
    last_id: u64,
    /// What came while an answer was awaited.
    pending: VecDeque<Incoming>,
}

impl Connection {
    pub fn open(endpoint: &Endpoint) -> Result<Self, Error> {
        let socket = socket::open(endpoint, RESPONSE_TIMEOUT)?;
        socket
            .get_ref()
            .set_read_timeout(Some(POLL_INTERVAL))
            .map_err(|cause| Error::Broken(cause.to_string()))?;
        Ok(Self { socket, last_id: 0, pending: VecDeque::new() })
    }

    /// Returns the id that the answer will have.
    pub fn send(&mut self, route: &Route, method: &str, params: Value) -> Result<u64, Error> {
        self.last_id += 1;
        let id = self.last_id;
        let mut message = json!({ "id": id, "method": method, "params": params });
        match route {
            Route::Direct => {}
            Route::Session(session) => message["sessionId"] = session.as_str().into(),
            Route::NodeWorker(session) => {
                let params = json!({ "sessionId": session, "message": message.to_string() });
                return self.send(&Route::Direct, "NodeWorker.sendMessageToWorker", params).map(|_| id);
            }
        }
        self.socket.send(Message::text(message.to_string())).map_err(failure).map(|()| id)
    }

    /// Sends to the owner of the socket, and waits for the answer.
    pub fn call(&mut self, method: &str, params: Value) -> Result<Value, Error> {
        let (id, start) = (self.send(&Route::Direct, method, params)?, Instant::now());
        while start.elapsed() < RESPONSE_TIMEOUT {
            match self.read()? {
                Some(incoming) if incoming.body["id"] == id => return incoming.into_result(method),
                other => self.pending.extend(other),
            }
        }
        Err(Error::Silent(method.into()))
    }

    /// The next message, if one comes within a few milliseconds.
    pub fn next(&mut self) -> Result<Option<Incoming>, Error> {
        match self.pending.pop_front() {
            Some(incoming) => Ok(Some(incoming)),
            None => self.read(),
        }
    }

    fn read(&mut self) -> Result<Option<Incoming>, Error> {
        let body = match self.socket.read() {
            Ok(Message::Close(_)) => return Err(Error::Closed),
            Ok(message @ (Message::Text(_) | Message::Binary(_))) => parse(&message.into_data())?,
            Err(tungstenite::Error::Io(cause))
                if [ErrorKind::WouldBlock, ErrorKind::TimedOut, ErrorKind::Interrupted]
                    .contains(&cause.kind()) =>
            {
                return Ok(None);
            }
            other => return other.map(|_| None).map_err(failure),
        };
        let session = |object: &Value| object["sessionId"].as_str().map(String::from);
        Ok(Some(match (session(&body["params"]), body["params"]["message"].as_str()) {
            (Some(session), Some(inner)) if body["method"] == "NodeWorker.receivedMessageFromWorker" => {
                Incoming { route: Route::NodeWorker(session), body: parse(inner.as_bytes())? }
            }
            _ => Incoming { route: session(&body).map_or(Route::Direct, Route::Session), body },
        }))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.socket.close(None).ok();
    }
}

/// A JavaScript string, such as a function's name, may hold half a surrogate pair. It becomes U+FFFD.
fn parse(text: &[u8]) -> Result<Value, Error> {
    serde_json::from_reader(BufReader::new(WellFormed::new(text)))
        .map_err(|cause| Error::Broken(cause.to_string()))
}

pub(crate) fn failure(cause: tungstenite::Error) -> Error {
    use tungstenite::Error::*;
    match cause {
        ConnectionClosed
        | AlreadyClosed
        | Protocol(tungstenite::error::ProtocolError::ResetWithoutClosingHandshake) => Error::Closed,
        Io(cause) if [ErrorKind::ConnectionReset, ErrorKind::BrokenPipe].contains(&cause.kind()) => {
            Error::Closed
        }
        other => Error::Broken(other.to_string()),
    }
}

/// Has Node's main thread evaluate an expression, which may use `require`, and returns its value. `cleanup`
/// is sent whatever comes of that, and its answer is not needed.
pub fn evaluate(endpoint: &Endpoint, expression: &str, cleanup: Option<&str>) -> Result<Value, Error> {
    const METHOD: &str = "Runtime.evaluate";
    let params = |expression| json!({ "expression": expression, "includeCommandLineAPI": true, "returnByValue": true });
    let mut connection = Connection::open(endpoint)?;
    let answer = connection.call(METHOD, params(expression));
    if let Some(expression) = cleanup {
        connection.call(METHOD, params(expression)).ok();
    }
    let answer = answer?;
    match answer["exceptionDetails"]["exception"]["description"].as_str() {
        Some(thrown) => Err(Error::Refused(METHOD.into(), thrown.lines().next().unwrap_or_default().into())),
        None => Ok(answer["result"]["value"].clone()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn half_a_surrogate_pair_does_not_lose_the_message() {
        let value = super::parse(br#"["a\uD83D", "\ude00\ud83d\ude00", "\\ud83d"]"#).unwrap();
        assert_eq!(value, serde_json::json!(["a\u{fffd}", "\u{fffd}\u{1f600}", "\\ud83d"]));
    }
}
