//! Fetches debug files by build id, from the servers that the user named and from no others.

use crate::Elf;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

/// The largest debug file that is downloaded.
const MAX_DOWNLOAD: u64 = 8 << 30;

/// A client of the debuginfod protocol. Its cache is the one that gdb and elfutils use.
pub struct Debuginfod {
    servers: Vec<String>,
    cache: PathBuf,
    agent: ureq::Agent,
}

impl Debuginfod {
    /// The client that `DEBUGINFOD_URLS` asks for, or `None` if it names no server.
    pub fn from_environment() -> Option<Self> {
        let servers: Vec<String> =
            env::var("DEBUGINFOD_URLS").ok()?.split_whitespace().map(str::to_owned).collect();
        // elfutils allows directives such as `ima:enforcing` among the URLs.
        let servers: Vec<_> = servers.into_iter().filter(|server| !server.starts_with("ima:")).collect();
        let chosen = env::var_os("DEBUGINFOD_CACHE_PATH").filter(|folder| !folder.is_empty());
        let cache =
            chosen.map(PathBuf::from).or_else(|| Some(crate::user_cache()?.join("debuginfod_client")))?;
        let patience =
            env::var("DEBUGINFOD_TIMEOUT").ok().and_then(|seconds| seconds.parse().ok()).unwrap_or(90);
        let patience = (patience > 0).then(|| Duration::from_secs(patience));
        #[expect(
            deprecated,
            reason = "the other provider takes minutes to build, and debug files are public"
        )]
        let tls = ureq::tls::TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .timeout_connect(Some(Duration::from_secs(10)))
            .timeout_recv_response(patience)
            .timeout_recv_body(patience.map(|patience| patience.saturating_mul(20)));
        (!servers.is_empty()).then(|| Self { servers, cache, agent: config.build().into() })
    }

    /// The cached debug file of a build id, downloaded if need be. A server that fails gets a note and
    /// is not asked again.
    pub fn fetch(&mut self, build_id: &[u8], notes: &mut Vec<String>) -> Option<PathBuf> {
        let path = self.cache.join(hex::encode(build_id)).join("debuginfo");
        let is_there = || Elf::open(&path).is_ok_and(|elf| elf.build_id() == build_id);
        let mut next = 0;
        while !is_there() {
            let server = self.servers.get(next)?;
            match self.download(server, build_id) {
                Ok(()) | Err(ureq::Error::StatusCode(404)) => next += 1,
                Err(cause) => {
                    // A URL may hold a password.
                    let host = server.rsplit('@').next().unwrap_or_default();
                    notes.push(format!("The debuginfod server {host} failed: {cause}."));
                    self.servers.remove(next);
                }
            }
        }
        Some(path)
    }

    fn download(&self, server: &str, build_id: &[u8]) -> Result<(), ureq::Error> {
        let id = hex::encode(build_id);
        let url = format!("{}/buildid/{id}/debuginfo", server.trim_end_matches('/'));
        let mut body = self.agent.get(&url).call()?.into_body().into_reader().take(MAX_DOWNLOAD);
        let folder = self.cache.join(&id);
        fs::create_dir_all(&folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        io::copy(&mut body, &mut file)?;
        if !Elf::open(file.path()).is_ok_and(|elf| elf.build_id() == build_id) {
            return Err(io::Error::other(format!(
                "its file for the build id {id} has another, and was refused"
            ))
            .into());
        }
        file.persist(folder.join("debuginfo")).map_err(io::Error::from)?;
        Ok(())
    }
}
