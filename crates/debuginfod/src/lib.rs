//! Fetches debug files by build id, from the servers that the user named and from no others.

mod wanted;
mod warning;

pub use wanted::modules_worth_fetching;
pub use warning::DebuginfodWarning;

use base64::prelude::{BASE64_STANDARD, Engine};
use calor_binary::{Binary, DebugFileSource, DownloadCache, Elf, Locator};
use calor_profile::Note;
use percent_encoding::percent_decode_str;
use std::env;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;
use ureq::http::header::AUTHORIZATION;
use ureq::http::{HeaderName, HeaderValue};
use url::Url;
use warning::HEADERS_VARIABLE;

/// The largest debug file that is downloaded.
const MAX_DOWNLOAD: u64 = 8 << 30;

/// How far a download has come.
#[derive(Clone, Copy, Default)]
pub struct Download {
    /// The bytes so far. It is 0 while a server is being asked.
    pub received: u64,
    /// The file's size, if the server has said.
    pub size: Option<u64>,
    /// The request has ended, with or without the file.
    pub is_over: bool,
}

type Observer = Box<dyn FnMut(Download) -> ControlFlow<()> + Send>;

/// A client of the debuginfod protocol. It takes elfutils' environment variables, and shares its cache.
pub struct Debuginfod {
    servers: Vec<String>,
    cache: DownloadCache,
    headers: Vec<(HeaderName, HeaderValue)>,
    /// It is made for the first request, since reading the system's certificates takes a while.
    agent: Option<ureq::Agent>,
    observer: Observer,
    /// What is wrong with the environment. It is said when a server is first asked.
    warnings: Vec<DebuginfodWarning>,
    /// A server has failed or a download was cancelled, so a file that is not found may exist all the same.
    is_incomplete: bool,
}

/// What came of asking one server.
enum Outcome {
    Stored,
    Absent,
    Cancelled,
}

impl Debuginfod {
    /// The client that `DEBUGINFOD_URLS` asks for, or `None` if it names no server.
    pub fn from_environment() -> Option<Self> {
        let urls = env::var("DEBUGINFOD_URLS").ok()?;
        // elfutils allows directives such as `ima:enforcing` among the URLs, and URLs without a scheme.
        let with_scheme = |url: &str| if url.contains("://") { url.into() } else { format!("http://{url}") };
        let servers: Vec<_> =
            urls.split_whitespace().filter(|url| !url.starts_with("ima:")).map(with_scheme).collect();
        if servers.is_empty() {
            return None;
        }
        let mut warnings = Vec::new();
        Some(Self {
            servers,
            cache: DownloadCache::from_environment()?,
            headers: read_headers(&mut warnings),
            agent: None,
            observer: Box::new(|_| ControlFlow::Continue(())),
            warnings,
            is_incomplete: false,
        })
    }

    /// Has `observer` called as each download goes on. Once it breaks, no server is asked again.
    pub fn observed_by(self, observer: impl FnMut(Download) -> ControlFlow<()> + Send + 'static) -> Self {
        Self { observer: Box::new(observer), ..self }
    }

    /// Whether [`fetch`](Self::fetch) would answer from the cache, with the file or with a recent miss.
    pub fn remembers(&self, build_id: &[u8]) -> bool {
        self.cache.has(build_id) || self.cache.has_recent_miss(build_id)
    }

    /// Gives `locator` the debug file of a build id, and the file that dwz has moved a part of it to.
    pub fn fetch_into(&mut self, locator: &mut Locator, build_id: &[u8], notes: &mut Vec<Note>) {
        let Some(path) = self.fetch(build_id, notes) else { return };
        locator.add(&path);
        let binary = locator.find(&path, build_id, &mut Vec::new());
        if let Some(shared) = binary.as_ref().and_then(Binary::missing_shared_file)
            && let Some(path) = self.fetch(shared, notes)
        {
            locator.add(&path);
        }
    }

    fn download(&mut self, server: &str, build_id: &[u8]) -> Result<Outcome, ureq::Error> {
        let mut progress = Download::default();
        if (self.observer)(progress).is_break() {
            return Ok(Outcome::Cancelled);
        }
        let id = hex::encode(build_id);
        let url = format!("{}/buildid/{id}/debuginfo", server.trim_end_matches('/'));
        let Some((body, size)) = self.open(&url)? else { return Ok(Outcome::Absent) };
        progress.size = size;

        let (mut body, mut buffer) = (body.take(MAX_DOWNLOAD), vec![0; 1 << 16]);
        let mut draft = self.cache.draft(build_id)?;
        loop {
            let length = match body.read(&mut buffer) {
                Ok(0) => break,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => 0,
                result => result?,
            };
            draft.write_all(&buffer[..length])?;
            progress.received += length as u64;
            if (self.observer)(progress).is_break() {
                return Ok(Outcome::Cancelled);
            }
        }
        let fault = match Elf::open(draft.path()) {
            Ok(elf) if elf.build_id() == build_id => None,
            Ok(_) => Some("has another"),
            // A proxy's login page, for one.
            Err(_) => Some("is no whole ELF file"),
        };
        if let Some(fault) = fault {
            let cause = format!("its file for the build id {id} {fault}, and was refused");
            return Err(io::Error::other(cause).into());
        }
        self.cache.keep(draft, build_id)?;
        Ok(Outcome::Stored)
    }

    /// The content at a URL and its size, or `None` if there is no such file.
    fn open(&mut self, url: &str) -> Result<Option<Content>, ureq::Error> {
        if let Some(url) = Url::parse(url).ok().filter(|url| url.scheme() == "file") {
            let path = url.to_file_path().map_err(|()| io::Error::other("write it as file:///FOLDER"))?;
            return match File::open(path) {
                Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
                Err(cause) => Err(cause.into()),
                Ok(file) => {
                    let size = file.metadata()?.len();
                    Ok(Some((Box::new(file), Some(size))))
                }
            };
        }
        let mut request = self.agent.get_or_insert_with(new_agent).get(url);
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        if let Some(value) = authorization(url)
            && self.headers.iter().all(|(name, _)| name != AUTHORIZATION)
        {
            request = request.header(AUTHORIZATION, value);
        }
        match request.call() {
            Err(ureq::Error::StatusCode(404)) => Ok(None),
            Err(cause) => Err(cause),
            Ok(response) => {
                let size = response.body().content_length();
                Ok(Some((Box::new(response.into_body().into_reader()), size)))
            }
        }
    }
}

impl DebugFileSource for Debuginfod {
    /// The cached debug file of a build id, downloaded if need be. A server that fails gets a note and
    /// is not asked again.
    fn fetch(&mut self, build_id: &[u8], notes: &mut Vec<Note>) -> Option<PathBuf> {
        if self.remembers(build_id) {
            return self.cache.has(build_id).then(|| self.cache.path(build_id));
        }
        notes.extend(self.warnings.drain(..).map(Note::from));
        let mut next = 0;
        while let Some(server) = self.servers.get(next).cloned() {
            let outcome = self.download(&server, build_id);
            _ = (self.observer)(Download { is_over: true, ..Download::default() });
            match outcome {
                Ok(Outcome::Stored) => return Some(self.cache.path(build_id)),
                Ok(Outcome::Absent) => next += 1,
                Ok(Outcome::Cancelled) => {
                    self.servers.clear();
                    self.is_incomplete = true;
                }
                Err(cause) => {
                    // A URL may hold a password.
                    let host = server.rsplit('@').next().unwrap_or_default();
                    notes.push(DebuginfodWarning::ServerFailed { host: host.into(), cause }.into());
                    self.servers.remove(next);
                    self.is_incomplete = true;
                }
            }
        }
        if !self.is_incomplete {
            // If the cache cannot be written, the servers are only asked again.
            self.cache.remember_miss(build_id).ok();
        }
        None
    }
}

type Content = (Box<dyn Read>, Option<u64>);

/// The header for a URL's user and password. ureq would send them with their escapes, such as `%40` for `@`.
fn authorization(url: &str) -> Option<String> {
    let url = Url::parse(url).ok().filter(|url| !url.username().is_empty() || url.password().is_some())?;
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    Some(format!("Basic {}", BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<_>>())))
}

fn new_agent() -> ureq::Agent {
    let seconds = env::var("DEBUGINFOD_TIMEOUT").ok().and_then(|text| text.parse::<i64>().ok()).unwrap_or(90);
    let timeout = (seconds > 0).then(|| Duration::from_secs(seconds.min(1_000_000) as u64));
    let config = ureq::Agent::config_builder()
        .tls_config(calor_tls::config(calor_tls::system_roots()))
        .timeout_connect(Some(Duration::from_secs(10)))
        .timeout_recv_response(timeout)
        .timeout_recv_body(timeout.map(|timeout| timeout * 20));
    config.build().into()
}

/// The headers in `DEBUGINFOD_HEADERS_FILE`, one on each line. They are often secrets, so no warning quotes one.
fn read_headers(warnings: &mut Vec<DebuginfodWarning>) -> Vec<(HeaderName, HeaderValue)> {
    let Some(path) = env::var_os(HEADERS_VARIABLE).filter(|path| !path.is_empty()) else { return Vec::new() };
    let text = fs::read_to_string(path).unwrap_or_else(|cause| {
        warnings.push(DebuginfodWarning::UnreadableHeaders(cause));
        String::new()
    });
    let parse = |line: &str| {
        let (name, value) = line.split_once(':')?;
        Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
    };
    let mut headers = Vec::new();
    for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
        match parse(line) {
            Some(header) => headers.push(header),
            None if line.trim().is_empty() => {}
            None => warnings.push(DebuginfodWarning::BadHeader { line: number }),
        }
    }
    headers
}
