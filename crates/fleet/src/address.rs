//! `clickhouse://HOST:PORT/DATABASE`

use crate::variables::{PASSWORD_VARIABLE, USER_VARIABLE};
use crate::{Error, ProfileSelection};
use percent_encoding::percent_decode_str;
use std::str::FromStr;
use ureq::http::uri::Authority;

struct Scheme {
    prefix: &'static str,
    is_secure: bool,
    default_port: u16,
}

const SCHEMES: [Scheme; 2] = [
    Scheme { prefix: "clickhouse://", is_secure: false, default_port: 8123 },
    Scheme { prefix: "clickhouses://", is_secure: true, default_port: 8443 },
];

/// A database, and perhaps a part of what is in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DatabaseUrl {
    pub(crate) is_secure: bool,
    /// `HOST:PORT` of the server, or of each server of a cluster.
    pub(crate) hosts: Vec<String>,
    /// This and the cluster's name need no escaping in SQL.
    pub(crate) database: String,
    pub(crate) cluster: Option<String>,
    /// What `since`, `until` and `label` in the URL say.
    pub selection: ProfileSelection,
}

/// The scheme that `text` starts with, and what follows it.
fn split_scheme(text: &str) -> Option<(Scheme, &str)> {
    SCHEMES.into_iter().find_map(|scheme| {
        let (start, rest) = text.split_at_checked(scheme.prefix.len())?;
        start.eq_ignore_ascii_case(scheme.prefix).then_some((scheme, rest))
    })
}

/// Whether `text` is meant as an [`DatabaseUrl`], and not as a file's name.
pub fn is_address(text: &str) -> bool {
    split_scheme(text).is_some()
}

/// `text` as it may be shown: if it has a URL with credentials, which Calor refuses, only up to the scheme.
pub fn redacted(text: &str) -> String {
    let is_secret = |rest: &str| rest.contains('@') || rest.to_lowercase().contains("password=");
    match text.split_once("://") {
        Some((scheme, rest)) if is_secret(rest) => format!("{scheme}://..."),
        _ => text.into(),
    }
}

fn name(what: &str, text: &str) -> Result<String, String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if !is_plain || !(1..=100).contains(&text.len()) {
        return Err(format!("the URL needs a {what} whose name has only letters, digits, _ and -"));
    }
    Ok(text.into())
}

fn host(text: &str, default_port: u16) -> Result<String, String> {
    let parsed = text.parse::<Authority>().ok().filter(|it| !it.host().is_empty());
    let with_port = parsed.and_then(|it| {
        let port = if it.host() == text { default_port } else { it.port_u16()? };
        Some(format!("{}:{port}", it.host()))
    });
    with_port.ok_or("the URL needs a host, as in clickhouse://HOST:PORT/DATABASE".into())
}

fn parse(text: &str) -> Result<DatabaseUrl, String> {
    let (scheme, rest) = split_scheme(text)
        .ok_or("the URL must be clickhouse://HOST:PORT/DATABASE, or clickhouses://... for TLS")?;
    if redacted(text) != text {
        return Err(format!(
            "a URL is seen by every user, and cannot hold credentials; set {USER_VARIABLE} and \
             {PASSWORD_VARIABLE}, and write the @ of a label as %40"
        ));
    }
    let (place, parameters) = rest.split_once('?').unwrap_or((rest, ""));
    let (hosts, database) = place.split_once('/').unwrap_or((place, ""));
    let mut address = DatabaseUrl {
        is_secure: scheme.is_secure,
        hosts: hosts.split(',').map(|it| host(it, scheme.default_port)).collect::<Result<_, _>>()?,
        database: name("database", database.trim_end_matches('/'))?,
        cluster: None,
        selection: ProfileSelection::default(),
    };
    for parameter in parameters.split('&').filter(|it| !it.is_empty()) {
        let (key, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        let value = percent_decode_str(value).decode_utf8_lossy();
        let in_context = |cause: &str| format!("{key} in the URL: {cause}");
        match key {
            "cluster" => address.cluster = Some(name("cluster", &value)?),
            "since" => address.selection.since = Some(value.parse().map_err(in_context)?),
            "until" => address.selection.until = Some(value.parse().map_err(in_context)?),
            "label" => address.selection.labels.push(value.parse().map_err(in_context)?),
            _ => return Err("the parameters of a URL are cluster, since, until and label".into()),
        }
    }
    Ok(address)
}

impl FromStr for DatabaseUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse(text.trim_end()).map_err(Error::Usage)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_get_the_usual_port_of_their_scheme() {
        let plain: DatabaseUrl = "ClickHouse://a,b:1,[::1]/db-1/?cluster=c&label=k=a%26b+c".parse().unwrap();
        assert_eq!(plain.hosts, ["a:8123", "b:1", "[::1]:8123"]);
        assert_eq!((&*plain.database, plain.cluster.as_deref(), plain.is_secure), ("db-1", Some("c"), false));
        assert_eq!(plain.selection.labels, ["k=a&b+c".parse().unwrap()]);
        let secure: DatabaseUrl = "clickhouses://a/db".parse().unwrap();
        assert_eq!((secure.hosts, secure.is_secure), (vec!["a:8443".into()], true));
    }

    #[test]
    fn a_wrong_url_is_refused_with_its_cause_and_without_its_password() {
        for (url, cause) in [
            ("http://me:sesame@a/db", "must be clickhouse://"),
            ("clickhouse://me:sesame@a/db", "credentials"),
            ("clickhouse://me:se/sa?sesame@a/db", "credentials"),
            ("clickhouse://a/db?Password=sesame", "credentials"),
            ("clickhouse://a", "database"),
            ("clickhouse://a/d`b", "database"),
            ("clickhouse://a/db?cluster=c')", "cluster"),
            ("clickhouse:///db", "host"),
            ("clickhouse://a:99999/db", "host"),
            ("clickhouse://a/db?since=soon", "since in the URL"),
            ("clickhouse://a/db?labels=a=b", "parameters"),
        ] {
            let said = format!("{} {}", redacted(url), url.parse::<DatabaseUrl>().unwrap_err());
            assert!(said.contains(cause) && !said.contains("sesame"), "{said}");
        }
    }
}
