//! Statements over HTTP.

use crate::settings::Overrides;
use crate::variables::{CA_VARIABLE, PASSWORD_VARIABLE, USER_VARIABLE};
use crate::wire::{RowBinary, decoded, encoded};
use crate::{DatabaseUrl, Error};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustc_hash::FxHashMap;
use std::time::Duration;
use std::{env, fs};
use ureq::tls::{PemItem, RootCerts};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A hundred million distinct stacks would take about this much.
const MAX_RESPONSE_BYTES: u64 = 4 << 30;
const MAX_MESSAGE_CHARS: usize = 400;
/// ClickHouse's codes for an unknown user, a wrong or missing password, and any of these.
const BAD_CREDENTIALS: [u32; 4] = [192, 193, 194, 516];

/// Who connects, and whom they trust. It has no `Debug`, so that no log can show it.
#[derive(Clone)]
pub struct Access {
    user: String,
    password: String,
    agent: ureq::Agent,
}

fn variable(name: &str) -> Option<String> {
    env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into())
}

/// The text of the file that an environment variable names. An error leaves out the path, which may be a password in the wrong variable.
fn file_in(name: &str) -> Result<Option<String>, Error> {
    let text = variable(name).map(fs::read_to_string).transpose();
    let text = text.map_err(|cause| Error::Usage(format!("cannot read the file in {name}: {cause}")))?;
    Ok(text.map(|text| text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into()))
}

fn authorities() -> Result<RootCerts, Error> {
    let Some(pem) = file_in(CA_VARIABLE)? else { return Ok(calor_tls::system_roots()) };
    let certificate = |item| if let Ok(PemItem::Certificate(it)) = item { Some(it) } else { None };
    let certificates: Vec<_> = ureq::tls::parse_pem(pem.as_bytes()).filter_map(certificate).collect();
    if certificates.is_empty() {
        return Err(Error::Usage(format!("the file in {CA_VARIABLE} has no PEM certificate")));
    }
    Ok(certificates.into())
}

impl Access {
    /// What the `CALOR_CLICKHOUSE_` variables say. Without them it is the user `default`, with no password.
    pub fn from_environment() -> Result<Self, Error> {
        let password = match (variable(PASSWORD_VARIABLE), file_in(&format!("{PASSWORD_VARIABLE}_FILE"))?) {
            (Some(_), Some(_)) => {
                return Err(Error::Usage(format!(
                    "set {PASSWORD_VARIABLE} or {PASSWORD_VARIABLE}_FILE, not both"
                )));
            }
            (given, from_file) => given.or(from_file).unwrap_or_default(),
        };
        let config = ureq::Agent::config_builder()
            .tls_config(calor_tls::config(authorities()?))
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            // Older servers close an idle connection after 3 s.
            .max_idle_age(Duration::from_secs(2));
        let user = variable(USER_VARIABLE).unwrap_or("default".into());
        Ok(Self { user, password, agent: config.build().into() })
    }
}

/// `text` as an SQL expression, in which nothing of it can be taken for syntax.
pub(crate) fn literal(text: &str) -> String {
    format!("unhex('{}')", hex::encode(text))
}

/// Sends statements to one server.
#[derive(Clone, Copy)]
pub(crate) struct Client<'a> {
    pub access: &'a Access,
    pub address: &'a DatabaseUrl,
    pub host: &'a str,
    /// How long a statement may take.
    pub timeout: Duration,
    pub overrides: Overrides,
}

impl<'a> Client<'a> {
    /// A client for each host of the address, which asks for the user's settings only when the iterator reaches it.
    /// Its timeout is short, so that a silent host does not keep the next one waiting.
    pub fn each(address: &'a DatabaseUrl, access: &'a Access) -> impl Iterator<Item = Result<Self, Error>> {
        address.hosts.iter().map(move |host| {
            let plain =
                Self { access, address, host, timeout: 3 * CONNECT_TIMEOUT, overrides: Overrides::default() };
            Ok(Self { overrides: plain.read_overrides()?, ..plain })
        })
    }

    /// Asks the server about this user's settings.
    fn read_overrides(&self) -> Result<Overrides, Error> {
        let from = Overrides::settings_table();
        let values: FxHashMap<String, String> =
            self.select(&format!("SELECT name, value FROM {from}"))?.into_iter().collect();
        if values.get("readonly").is_some_and(|level| level == "1") {
            return Ok(Overrides::default());
        }
        // A server that has asynchronous inserts also has constraints on settings, and a column that shows them.
        let mut locked = Vec::new();
        if values.contains_key("async_insert") {
            locked = self.select(&format!("SELECT name FROM {from} AND readonly = 1"))?;
        }
        Ok(Overrides::new(&values, &locked))
    }

    /// The full name of one of Calor's tables.
    pub fn table(&self, name: &str) -> String {
        format!("`{}`.calor_{name}", self.address.database)
    }

    pub fn execute(&self, statement: &str) -> Result<(), Error> {
        self.post(&[], "text/plain", statement.as_bytes()).map(drop)
    }

    pub fn select<T: RowBinary>(&self, query: &str) -> Result<Vec<T>, Error> {
        decoded(&self.post(&[], "text/plain", format!("{query} FORMAT RowBinary").as_bytes())?)
    }

    /// The query can use `ids` as the table `wanted`. In its text they would soon be over the server's limit.
    pub fn select_among<T: RowBinary>(&self, query: &str, ids: &[u64]) -> Result<Vec<T>, Error> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let boundary = format!("{:032x}", fastrand::u128(..));
        let head = format!(
            "--{boundary}\r\nContent-Disposition: form-data; name=\"wanted\"; filename=\"wanted\"\r\n\r\n"
        );
        let body = [head.into_bytes(), encoded(ids), format!("\r\n--{boundary}--\r\n").into_bytes()].concat();
        let query = format!("{query} FORMAT RowBinary");
        let parameters =
            [("query", &*query), ("wanted_structure", "id UInt64"), ("wanted_format", "RowBinary")];
        decoded(&self.post(&parameters, &format!("multipart/form-data; boundary={boundary}"), &body)?)
    }

    /// Returns once every shard has its rows.
    pub fn insert(&self, table: &str, columns: &str, rows: &[u8]) -> Result<(), Error> {
        let query = format!("INSERT INTO {} ({columns}) FORMAT RowBinary", self.table(table));
        let parameters = [("query", &*query), ("insert_distributed_sync", "1")];
        if rows.is_empty() {
            Ok(())
        } else if self.overrides.cannot_wait_for_inserts {
            Err(Error::Usage(format!(
                "{} would not say whether rows are stored; let this user change async_insert or wait_for_async_insert",
                self.host
            )))
        } else {
            self.post(&parameters, "application/octet-stream", rows).map(drop)
        }
    }

    fn post(&self, parameters: &[(&str, &str)], content_type: &str, body: &[u8]) -> Result<Vec<u8>, Error> {
        let Access { user, password, agent } = self.access;
        let scheme = if self.address.is_secure { "https" } else { "http" };
        let request = agent
            .post(format!("{scheme}://{}/", self.host))
            // Without this, a query that fails halfway has the status of a success, and a part of its rows.
            .query("wait_end_of_query", "1")
            .query_pairs(self.overrides.parameters())
            .query_pairs(parameters.iter().copied())
            .header(
                "Authorization",
                format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))),
            )
            .content_type(content_type);
        let request = request.config().timeout_global(Some(self.timeout)).build();
        let mut response = request.send(body).map_err(|cause| self.connection_error(cause))?;
        let answer = response.body_mut().with_config().limit(MAX_RESPONSE_BYTES).read_to_vec();
        let answer = answer.map_err(|cause| self.connection_error(cause))?;
        if response.status().is_success() {
            Ok(answer)
        } else {
            Err(self.server_error(response.status(), &answer))
        }
    }

    fn connection_error(&self, cause: ureq::Error) -> Error {
        let (host, text) = (self.host.into(), cause.to_string().trim_start_matches("io: ").to_owned());
        let tls = match &cause {
            ureq::Error::Rustls(cause) => Some(cause),
            ureq::Error::Io(cause) => cause.get_ref().and_then(|cause| cause.downcast_ref()),
            _ => None,
        };
        match tls {
            Some(rustls::Error::InvalidCertificate(_)) => Error::Untrusted { host, cause: text },
            Some(_) => {
                Error::Connection { host, cause: format!("{text}; clickhouses:// needs a port with TLS") }
            }
            None => Error::Connection { host, cause: text },
        }
    }

    fn server_error(&self, status: ureq::http::StatusCode, answer: &[u8]) -> Error {
        let mut text = String::from_utf8_lossy(answer).into_owned();
        let digits = text.strip_prefix("Code: ").and_then(|rest| rest.split([',', '.']).next());
        let code = digits.and_then(|digits| digits.parse().ok()).unwrap_or(0);
        if BAD_CREDENTIALS.contains(&code) || status == 401 {
            return Error::Credentials(self.host.into());
        } else if code == 0 && (502..=504).contains(&status.as_u16()) {
            text = format!("{status}, as from a proxy whose server is away");
        } else if code == 0 && !text.contains("clickhouse-client") {
            // It is not ClickHouse that speaks, and a proxy's page may repeat the request's headers.
            text = format!("{status}; is this ClickHouse's HTTP port?");
        }
        let words = text.split_once("Exception: ").map_or(&*text, |(_, words)| words).split_whitespace();
        let message = words.collect::<Vec<_>>().join(" ").chars().take(MAX_MESSAGE_CHARS).collect();
        Error::Server { host: self.host.into(), code, message }
    }
}
