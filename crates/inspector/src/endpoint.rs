//! Where a debugger listens, and the path of its WebSocket there.

use serde_json::Value;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;
use url::{Host, Url};

const HTTP_TIMEOUT: Duration = Duration::from_secs(10);

/// A `HOST:PORT`, or the whole `ws://` URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    url: Url,
    has_path: bool,
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "give HOST:PORT, such as 127.0.0.1:9229, or a ws:// URL";
        let (text, has_path) = (text.trim(), text.trim().starts_with("ws://"));
        let place = text.strip_prefix("ws://").or(text.strip_prefix("http://")).unwrap_or(text);
        let place = if place.parse::<u16>().is_ok() { format!("127.0.0.1:{place}") } else { place.into() };
        let url = Url::parse(&format!("ws://{place}")).or(Err(FORM))?;
        let has_port = url.port().is_some() || place.trim_end_matches('/').ends_with(":80");
        if !has_path && (!has_port || url.path() != "/") || place.contains("://") {
            return Err(FORM);
        }
        Ok(Self { has_path: has_path && url.path() != "/", url })
    }
}

/// The path is left out, since knowing it is all that a debugger asks of a client.
impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{}:{}",
            self.url.host_str().unwrap_or_default(),
            self.url.port_or_known_default().unwrap_or(0)
        )
    }
}

impl Endpoint {
    /// A port of 127.0.0.1.
    pub fn loopback(port: u16) -> Self {
        port.to_string().parse().expect("a port is an endpoint")
    }

    /// Whether it is on this machine, or forwarded to it.
    pub fn is_loopback(&self) -> bool {
        match self.url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        }
    }

    /// The URL to try first. ArkTS takes a handshake on any path.
    pub(crate) fn given_url(&self) -> &Url {
        &self.url
    }

    /// Asks over HTTP where the socket is. Chromium has one for all its pages, and Node one for all its threads.
    /// Only the path is taken from the answer, as the port may be forwarded.
    ///
    /// A request that is no handshake ends ArkTS's server until the app restarts, so this is only for a server
    /// that has declined one.
    pub(crate) fn advertised_url(&self) -> Option<Url> {
        if self.has_path {
            return None;
        }
        let config =
            ureq::Agent::config_builder().proxy(None).max_redirects(0).timeout_global(Some(HTTP_TIMEOUT));
        let agent = ureq::Agent::from(config.build());
        let get = |path: &str| -> Option<Value> {
            let mut response = agent.get(format!("http://{self}{path}")).call().ok()?;
            serde_json::from_slice(&response.body_mut().read_to_vec().ok()?).ok()
        };
        let socket_of = |target: &Value| Url::parse(target["webSocketDebuggerUrl"].as_str()?).ok();
        let advertised = socket_of(&get("/json/version")?).or_else(|| socket_of(&get("/json/list")?[0]))?;
        let mut url = self.url.clone();
        url.set_path(advertised.path());
        Some(url)
    }
}

#[cfg(test)]
mod tests {
    use super::Endpoint;

    #[test]
    fn an_endpoint_is_taken_as_people_type_it() {
        for (text, place, has_path, is_loopback) in [
            ("9229", "127.0.0.1:9229", false, true),
            ("http://localhost:9222/", "localhost:9222", false, true),
            ("[::1]:80", "[::1]:80", false, true),
            ("ws://device.test:9006", "device.test:9006", false, false),
            (" ws://127.0.0.1:9229/0f2c ", "127.0.0.1:9229", true, true),
        ] {
            let endpoint: Endpoint = text.parse().unwrap();
            assert_eq!(
                (&*endpoint.to_string(), endpoint.has_path, endpoint.is_loopback()),
                (place, has_path, is_loopback)
            );
        }
        for wrong in ["", "app.js", "host:port", "wss://host:1/x", "host:1/path"] {
            assert!(wrong.parse::<Endpoint>().is_err(), "{wrong}");
        }
    }
}
