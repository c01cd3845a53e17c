//! An ArkTS app's "connect server", which lists the threads that have a debugger.

use crate::connection::failure;
use crate::{Endpoint, Error, socket};
use serde_json::Value;
use std::collections::BTreeSet;
use std::time::Duration;
use tungstenite::Message;

/// The server has a thread of its own, and so answers at once even in a busy app.
const TIMEOUT: Duration = Duration::from_secs(10);
/// Asks for the list. From then on, each new worker waits for a debugger before it runs.
const LIST_REQUEST: &str = r#"{"type":"connected"}"#;
/// Lets new workers run freely again, which closing the socket does not. The server searches a message for the
/// words that it knows: the first serves OpenHarmony 4.1 and 5.0, the second 5.1, and the third later versions.
const RELEASE_WORKERS: &str = r#"{"type":"layoutClose stopDebugger disconnect"}"#;

/// The ids of the app's workers, task pool threads included.
pub fn list_arkts_workers(endpoint: &Endpoint) -> Result<BTreeSet<u32>, Error> {
    let mut socket = socket::open(endpoint, TIMEOUT)?;
    // All three go out together, so that the app is left as it was even if Calor is killed. The server handles
    // them in order, so the pong marks the end of the list. It misreads a ping that is empty.
    for message in [Message::text(LIST_REQUEST), Message::text(RELEASE_WORKERS), Message::Ping("end".into())]
    {
        socket.write(message).map_err(failure)?;
    }
    socket.flush().map_err(failure)?;

    let mut workers = BTreeSet::new();
    loop {
        let event: Value = match socket.read().map_err(failure)? {
            Message::Pong(_) | Message::Close(_) => break,
            message => serde_json::from_slice(&message.into_data()).unwrap_or_default(),
        };
        // The main thread is instance 0.
        let Some(id @ 1..) = event["instanceId"].as_u64().and_then(|id| u32::try_from(id).ok()) else {
            continue;
        };
        if event["type"] == "addInstance" {
            workers.insert(id);
        } else if event["type"] == "destroyInstance" {
            workers.remove(&id);
        }
    }
    socket.close(None).ok();
    Ok(workers)
}
