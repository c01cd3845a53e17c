//! As much of HTTP as the viewer needs: one request on a connection, whose body is never used.

use std::borrow::Cow;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

/// A browser sends every cookie that any program on localhost has set, so this is generous.
const MAX_REQUEST_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 100;
/// How long a client may take to send its whole request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a client may keep from reading the response.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a client gets to close the connection after the response.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

const FIXED_HEADERS: &str = "Connection: close\r\n\
    Cache-Control: no-store\r\n\
    Cross-Origin-Resource-Policy: same-origin\r\n\
    Referrer-Policy: no-referrer\r\n\
    X-Content-Type-Options: nosniff\r\n\
    X-Frame-Options: DENY\r\n";

pub(crate) struct Request {
    pub method: String,
    /// Without its query.
    pub path: String,
    /// The value of each `Host` header.
    pub hosts: Vec<String>,
}

pub(crate) struct Response<'a> {
    /// The code and its reason, as in `200 OK`.
    status: &'static str,
    content_type: &'static str,
    body: Cow<'a, [u8]>,
}

impl<'a> Response<'a> {
    pub fn ok(content_type: &'static str, body: impl Into<Cow<'a, [u8]>>) -> Self {
        Self { status: "200 OK", content_type, body: body.into() }
    }

    pub fn error(status: &'static str, explanation: &'static str) -> Self {
        Self { status, content_type: "text/plain; charset=utf-8", body: explanation.as_bytes().into() }
    }
}

/// Reads a request, and writes what `respond` makes of it. An error means that the client was too slow, or has gone.
pub(crate) fn answer<'a>(
    mut stream: TcpStream,
    respond: impl FnOnce(&Request) -> Response<'a>,
) -> io::Result<()> {
    let (response, sends_body) = match read_request(&mut stream, Instant::now() + REQUEST_TIMEOUT)? {
        Ok(request) => (respond(&request), request.method != "HEAD"),
        Err(refusal) => (refusal, true),
    };
    let Response { status, content_type, body } = response;
    let length = body.len();
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {length}\r\n{FIXED_HEADERS}\r\n"
    );
    stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
    stream.set_nodelay(true)?;
    stream.write_all(head.as_bytes())?;
    if sends_body {
        stream.write_all(&body)?;
    }
    // Closing a socket that has unread bytes resets the connection, and the client may then lose the response.
    stream.shutdown(Shutdown::Write)?;
    let deadline = Instant::now() + CLOSE_TIMEOUT;
    while read_before(&mut stream, &mut [0; 4096], deadline)? > 0 {}
    Ok(())
}

/// The request, or the response that refuses it.
fn read_request(stream: &mut TcpStream, deadline: Instant) -> io::Result<Result<Request, Response<'static>>> {
    let mut bytes = vec![0; MAX_REQUEST_BYTES];
    let mut filled = 0;
    while filled < bytes.len() {
        match read_before(stream, &mut bytes[filled..], deadline)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => filled += count,
        }
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut parsed = httparse::Request::new(&mut headers);
        match parsed.parse(&bytes[..filled]) {
            Ok(httparse::Status::Partial) => {}
            Ok(httparse::Status::Complete(_)) => return Ok(Ok(Request::from(&parsed))),
            Err(httparse::Error::TooManyHeaders) => break,
            Err(_) => return Ok(Err(Response::error("400 Bad Request", "The request is not HTTP."))),
        }
    }
    Ok(Err(Response::error("431 Request Header Fields Too Large", "The request is too long.")))
}

fn read_before(stream: &mut TcpStream, buffer: &mut [u8], deadline: Instant) -> io::Result<usize> {
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        stream.set_read_timeout(Some(left))?;
        match stream.read(buffer) {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

impl From<&httparse::Request<'_, '_>> for Request {
    fn from(parsed: &httparse::Request) -> Self {
        let hosts = parsed.headers.iter().filter(|header| header.name.eq_ignore_ascii_case("Host"));
        Self {
            method: parsed.method.unwrap_or_default().into(),
            path: parsed.path.and_then(|target| target.split('?').next()).unwrap_or_default().into(),
            hosts: hosts.map(|header| String::from_utf8_lossy(header.value).into()).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::TcpListener;

    #[test]
    fn a_client_that_keeps_sending_is_still_held_to_the_deadline() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (mut stream, _) = listener.accept().unwrap();
        let sender = std::thread::spawn(move || {
            client.write_all(b"GET /").unwrap();
            while client.write_all(b"a").is_ok() {
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        let outcome = read_request(&mut stream, Instant::now() + Duration::from_millis(100));
        let cause = outcome.err().map(|cause| cause.kind());
        assert!(matches!(cause, Some(io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock)), "{cause:?}");
        drop(stream);
        sender.join().unwrap();
    }
}
