//! Serves a page to this machine's browser.
//!
//! Three things keep others out. It listens on loopback alone. Other users of the machine do not know the random
//! path. And a site whose name is made to resolve to loopback still sends that name as `Host`.
//! A request names a function by its number, and never a file.

use crate::Page;
use crate::listing::{Code, Lister};
use crate::tables::Tables;
use std::cell::LazyCell;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use subtle::ConstantTimeEq;
use tiny_http::{Header, Method, Request, Response};

const TEXT: &str = "text/plain; charset=utf-8";
const HEADERS: [(&str, &str); 5] = [
    ("Cache-Control", "no-store"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Referrer-Policy", "no-referrer"),
    ("X-Content-Type-Options", "nosniff"),
    ("X-Frame-Options", "DENY"),
];

/// A port on loopback, and the secret path under which a page is served there.
pub struct Server {
    http: tiny_http::Server,
    address: SocketAddr,
    secret: String,
}

impl Server {
    /// Port 0 is any free one.
    pub fn bind(port: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(io::Error::other)?;
        Ok(Self {
            address: listener.local_addr()?,
            http: tiny_http::Server::from_listener(listener, None).map_err(io::Error::other)?,
            secret: hex::encode(secret),
        })
    }

    /// Where the page is.
    pub fn url(&self) -> String {
        format!("http://{}/{}/", self.address, self.secret)
    }

    /// Answers requests until the process ends, or the port fails.
    pub fn serve(&self, page: &Page, code: &Code) -> io::Result<()> {
        let mut html = Vec::new();
        page.write_as(None, true, &mut html)?;
        let lazily =
            |profile| LazyCell::new(move || (Tables::of(profile).functions.ids, Lister::new(profile)));
        let sides: Vec<_> = page.sides.iter().map(|side| lazily(side.profile)).collect();
        let listing = |path: &str| {
            let (side, number) = path.strip_prefix("listing/")?.split_once('/')?;
            let (functions, lister) = &**sides.get(side.parse::<usize>().ok()?)?;
            let function = *functions.get(number.parse::<usize>().ok()?)?;
            serde_json::to_vec(&lister.list(&[function].into(), code, true).remove(&function)).ok()
        };
        loop {
            let request = self.http.recv()?;
            let (status, kind, body) = match self.path_of(&request) {
                Err((status, why)) => (status, TEXT, why.into()),
                Ok("") => (200, "text/html; charset=utf-8", html.clone()),
                Ok(path) => listing(path).map_or((404, TEXT, "There is no such thing.".into()), |json| {
                    (200, "application/json", json)
                }),
            };
            let headers = HEADERS.into_iter().chain([("Content-Type", kind)]);
            let headers = headers.filter_map(|(name, value)| Header::from_bytes(name, value).ok());
            let response =
                headers.fold(Response::from_data(body).with_status_code(status), Response::with_header);
            // A client that is slow to send or to read must not hold up the next. One that has gone is no error.
            std::thread::spawn(move || request.respond(response).ok());
        }
    }

    /// What follows the secret, or else a status and its reason.
    fn path_of<'r>(&self, request: &'r Request) -> Result<&'r str, (u16, &'static str)> {
        let mut hosts = request.headers().iter().filter(|header| header.field.equiv("Host"));
        if !hosts.next().is_some_and(|host| is_loopback(host.value.as_str())) || hosts.next().is_some() {
            return Err((403, "calor view answers only under the names 127.0.0.1 and localhost."));
        }
        let path = request.url().split('?').next().unwrap_or_default();
        let parts = path.strip_prefix('/').and_then(|path| path.split_once('/'));
        match parts.filter(|(secret, _)| secret.as_bytes().ct_eq(self.secret.as_bytes()).into()) {
            None => Err((404, "Open the whole address that calor view printed. It changes with each run.")),
            Some(_) if !matches!(request.method(), Method::Get | Method::Head) => {
                Err((405, "Nothing here can be changed."))
            }
            Some((_, rest)) => Ok(rest),
        }
    }
}

/// Any port will do, since a tunnel may forward another one.
fn is_loopback(host: &str) -> bool {
    let name =
        host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    ["127.0.0.1", "localhost", "[::1]"].iter().any(|known| name.eq_ignore_ascii_case(known))
}
