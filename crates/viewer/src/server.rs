//! Serves a page to this machine's browser.
//!
//! Three things keep others out. It listens on loopback alone. Other users of the machine do not know the random
//! path. And a site whose name is made to resolve to loopback still sends that name as `Host`.
//! A request names a function by its number, and never a file.

use crate::http::{self, Request, Response};
use crate::listing::{CodeFinder, Extent, Lister};
use crate::tables::Tables;
use crate::{Page, Side};
use calor_profile::FunctionId;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, PoisonError};
use std::{io, thread};
use subtle::ConstantTimeEq;

/// Each connection has a thread. A browser opens six at most, and one past this many is closed at once.
const MAX_CONNECTIONS: usize = 128;

/// A port on loopback, and the secret path under which a page is served there.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    secret: String,
}

impl Server {
    /// Port 0 is any free one.
    pub fn bind(port: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(io::Error::other)?;
        Ok(Self { address: listener.local_addr()?, listener, secret: hex::encode(secret) })
    }

    /// Where the page is.
    pub fn url(&self) -> String {
        format!("http://{}/{}/", self.address, self.secret)
    }

    /// Answers requests until the process ends, or the port fails.
    pub fn serve(&self, page: &Page, code: &CodeFinder) -> io::Result<()> {
        let sources =
            page.sides.iter().map(|side| ListingSource { side, prepared: Mutex::new(None) }).collect();
        let site = &Site { secret: &self.secret, html: page.served_html()?, sources, code };
        // Each connection holds a clone, so its count is theirs and one more.
        let connections = Arc::new(());
        thread::scope(|scope| {
            loop {
                let stream = match self.listener.accept() {
                    Ok((stream, _)) => stream,
                    Err(cause) if cause.kind() == io::ErrorKind::ConnectionAborted => continue,
                    Err(cause) => return Err(cause),
                };
                if Arc::strong_count(&connections) > MAX_CONNECTIONS {
                    continue;
                }
                let connection = connections.clone();
                let answer = move || {
                    // A client that is too slow, or has gone, is no error of the server's.
                    http::answer(stream, |request| site.respond(request)).ok();
                    drop(connection);
                };
                thread::Builder::new().spawn_scoped(scope, answer).ok();
            }
        })
    }
}

/// What is served.
struct Site<'a> {
    secret: &'a str,
    html: Vec<u8>,
    /// One for each side of the page.
    sources: Vec<ListingSource<'a>>,
    code: &'a CodeFinder,
}

impl Site<'_> {
    fn respond(&self, request: &Request) -> Response<'_> {
        if !matches!(&request.hosts[..], [host] if is_loopback(host)) {
            return Response::error(
                "403 Forbidden",
                "calor view answers only under the names 127.0.0.1 and localhost.",
            );
        }
        let Some(path) = self.after_secret(&request.path) else {
            let explanation = "Open the whole address that calor view printed. It changes with each run.";
            return Response::error("404 Not Found", explanation);
        };
        if request.method != "GET" && request.method != "HEAD" {
            return Response::error("405 Method Not Allowed", "Nothing here can be changed.");
        }
        if path.is_empty() {
            return Response::ok("text/html; charset=utf-8", &self.html[..]);
        }
        match self.listing(path) {
            Some(json) => Response::ok("application/json", json),
            None => Response::error("404 Not Found", "There is no such thing."),
        }
    }

    fn after_secret<'p>(&self, path: &'p str) -> Option<&'p str> {
        let (secret, rest) = path.strip_prefix('/')?.split_once('/')?;
        bool::from(secret.as_bytes().ct_eq(self.secret.as_bytes())).then_some(rest)
    }

    /// The JSON at `listing/SIDE/FUNCTION`.
    fn listing(&self, path: &str) -> Option<Vec<u8>> {
        let (side, function) = path.strip_prefix("listing/")?.split_once('/')?;
        self.sources.get(side.parse::<usize>().ok()?)?.json(function.parse().ok()?, self.code)
    }
}

/// Lists the functions of one side, one at a time.
struct ListingSource<'a> {
    side: &'a Side<'a>,
    /// The functions by the page's numbers, and their lister, once a listing has been asked for.
    prepared: Mutex<Option<(Vec<FunctionId>, Lister<'a>)>>,
}

impl ListingSource<'_> {
    fn json(&self, number: usize, code: &CodeFinder) -> Option<Vec<u8>> {
        let (profile, timeline) = (self.side.profile, self.side.timeline());
        let mut prepared = self.prepared.lock().unwrap_or_else(PoisonError::into_inner);
        let (functions, lister) = prepared.get_or_insert_with(|| {
            (Tables::of(profile, timeline).functions.ids, Lister::new(profile, timeline))
        });
        let function = *functions.get(number)?;
        serde_json::to_vec(&lister.list(&[function].into(), code, Extent::Whole).remove(&function)).ok()
    }
}

/// Any port will do, since a tunnel may forward another one.
fn is_loopback(host: &str) -> bool {
    let name = match host.rsplit_once(':') {
        Some((name, port)) if port.parse::<u16>().is_ok() => name,
        _ => host,
    };
    ["127.0.0.1", "localhost", "[::1]"].iter().any(|known| name.eq_ignore_ascii_case(known))
}
