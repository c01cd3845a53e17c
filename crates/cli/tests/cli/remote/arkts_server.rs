//! Stand-ins for the two WebSocket servers of an ArkTS app, which behave as their sources say.

use serde_json::{Value, json};
use std::net::{TcpListener, TcpStream};
use std::thread::JoinHandle;
use tungstenite::{Message, WebSocket};

/// A server on loopback for one client, and what its thread returns.
pub struct Server<T> {
    pub port: u16,
    pub outcome: JoinHandle<T>,
}

/// The first request is read in one go, with headers in one spelling. If it is no handshake, the server ends.
fn serve<T: Send + 'static>(talk: impl FnOnce(WebSocket<TcpStream>) -> T + Send + 'static) -> Server<T> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let outcome = std::thread::spawn(move || {
        let (stream, _) = listener.accept().unwrap();
        let mut bytes = [0; 1024];
        let length = stream.peek(&mut bytes).unwrap();
        let request = String::from_utf8_lossy(&bytes[..length]);
        let parts = ["\r\nConnection: ", "\r\nUpgrade: ", "\r\nSec-WebSocket-Key: ", "\r\n\r\n"];
        let is_handshake = parts.iter().all(|part| request.contains(part)) && !request.contains("Origin:");
        assert!(is_handshake, "this request has ended the server: {request}");
        talk(tungstenite::accept(stream).unwrap())
    });
    Server { port, outcome }
}

/// The value of a .cpuprofile of this thread.
pub fn profile(tid: u32) -> Value {
    let text = include_str!("../../formats/fixtures/arkts.cpuprofile").replace("\"x\"", "x");
    let mut profile: Value = serde_json::from_str(&text).unwrap();
    profile["tid"] = tid.into();
    profile
}

/// A thread's debugger, which fails the method `refuses`. It returns the calls that it got.
pub fn debugger(tid: u32, refuses: &'static str) -> Server<Vec<String>> {
    serve(move |mut socket| {
        let mut calls = Vec::new();
        while let Ok(Message::Text(text)) = socket.read() {
            let call: Value = serde_json::from_str(&text).unwrap();
            let method = call["method"].as_str().unwrap();
            let result = match method {
                _ if method == refuses => json!({ "code": 1, "message": "it is busy" }),
                "Profiler.enable" => json!({ "protocols": ["enableSerializationTimeoutCheck"] }),
                "Profiler.stop" => json!({ "profile": profile(tid) }),
                _ => json!({}),
            };
            calls.push(format!("{method} {}", call["params"]));
            socket.send(json!({ "id": call["id"], "result": result }).to_string().into()).unwrap();
        }
        calls
    })
}

/// The debugger of a thread that ends as soon as it is reached.
pub fn gone() -> Server<()> {
    serve(drop)
}

/// The server that lists an app's threads. While it counts as connected, each new worker waits for a debugger;
/// only a message with `goodbye` in it ends that. It returns whether it still counts as connected.
pub fn connect_server(pid: u32, workers: &[u32], goodbye: &'static str) -> Server<bool> {
    let instance =
        |id, name: &str, tid| json!({ "type": "addInstance", "instanceId": id, "name": name, "tid": tid });
    let mut instances = vec![instance(0, "PandaDebugger", pid)];
    instances.extend(workers.iter().map(|&id| instance(id, &format!("workerThread_{id}"), id)));
    serve(move |mut socket| {
        let mut is_connected = false;
        while let Ok(message) = socket.read() {
            assert!(message != Message::Ping("".into()), "the server misreads an empty ping");
            let text = String::from_utf8_lossy(&message.into_data()).into_owned();
            if text.contains("connected") {
                is_connected = true;
                for instance in &instances {
                    socket.send(instance.to_string().into()).unwrap();
                }
            }
            is_connected &= !text.contains(goodbye);
        }
        is_connected
    })
}
