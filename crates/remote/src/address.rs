//! The value of `--remote`.

use percent_encoding::percent_decode_str;
use std::fmt;
use std::str::FromStr;
use url::Url;

/// Another machine, and the way to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RemoteAddress {
    /// `ssh://[USER@]HOST[:PORT]`
    Ssh {
        /// `None` leaves it to ssh.
        user: Option<String>,
        /// A name, an address, or an alias of ssh's configuration.
        host: String,
        /// `None` leaves it to ssh.
        port: Option<u16>,
    },
    /// `hdc[://KEY]`, with a key as `hdc list targets` prints it.
    Hdc(Option<String>),
}

impl FromStr for RemoteAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "give ssh://[USER@]HOST[:PORT], hdc, or hdc://KEY";
        let is_plain = |word: &str| {
            !word.is_empty()
                && !word.starts_with('-')
                && !word.contains(|it: char| it.is_whitespace() || it.is_control())
        };
        let (scheme, rest) = text.trim().split_once("://").unwrap_or((text.trim(), ""));
        match (&*scheme.to_lowercase(), rest.trim_end_matches('/')) {
            ("hdc", "") => Ok(Self::Hdc(None)),
            ("hdc", key) if is_plain(key) => Ok(Self::Hdc(Some(key.into()))),
            ("ssh", place) if !place.contains(['/', '?', '#']) => {
                let url = Url::parse(&format!("ssh://{place}")).or(Err(FORM))?;
                if url.password().is_some() {
                    return Err("ssh takes no password in an address; it asks for one, or uses a key");
                }
                let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
                let host = decode(url.host_str().ok_or(FORM)?.trim_matches(['[', ']']));
                let user = Some(decode(url.username())).filter(|user| !user.is_empty());
                if !is_plain(&host) || !user.as_deref().is_none_or(is_plain) {
                    return Err(FORM);
                }
                Ok(Self::Ssh { user, host, port: url.port() })
            }
            _ => Err(FORM),
        }
    }
}

impl fmt::Display for RemoteAddress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hdc(None) => write!(out, "hdc"),
            Self::Hdc(Some(key)) => write!(out, "hdc://{key}"),
            Self::Ssh { user, host, port } => {
                write!(out, "ssh://")?;
                if let Some(user) = user {
                    write!(out, "{user}@")?;
                }
                if host.contains(':') {
                    write!(out, "[{host}]")?;
                } else {
                    write!(out, "{host}")?;
                }
                if let Some(port) = port {
                    write!(out, ":{port}")?;
                }
                Ok(())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::RemoteAddress;

    #[test]
    fn an_address_is_taken_as_people_type_it() {
        for (text, usual) in [
            ("hdc", "hdc"),
            ("HDC://", "hdc"),
            ("hdc://192.0.2.1:5555", "hdc://192.0.2.1:5555"),
            (" ssh://Build_Box/ ", "ssh://Build_Box"),
            ("ssh://me@corp@[::1]:2222", "ssh://me@corp@[::1]:2222"),
        ] {
            assert_eq!(text.parse::<RemoteAddress>().unwrap().to_string(), usual);
        }
    }

    #[test]
    fn nothing_in_an_address_can_become_an_option() {
        for wrong in [
            "",
            "host",
            "ssh",
            "ssh://",
            "ssh://-V",
            "ssh://-l@host",
            "ssh://a%20b",
            "ssh://h:99999",
            "ssh://h/x",
            "ssh://u:p@h",
            "hdc://-s",
        ] {
            assert!(wrong.parse::<RemoteAddress>().is_err(), "{wrong}");
        }
    }
}
