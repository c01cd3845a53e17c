//! The TLS set-up that Calor's HTTP clients share.

use std::sync::Arc;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

/// The authorities in `SSL_CERT_FILE` and `SSL_CERT_DIR` if either is set, and otherwise the system's. A system
/// that has none, as in a bare container, gets Mozilla's.
pub fn system_roots() -> RootCerts {
    let found = rustls_native_certs::load_native_certs().certs;
    let is_chosen = ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().any(|name| std::env::var_os(name).is_some());
    if found.is_empty() && !is_chosen {
        return RootCerts::WebPki;
    }
    found.iter().map(|der| Certificate::from_der(der).to_owned()).into()
}

/// A configuration for `ureq` that trusts these authorities.
pub fn config(roots: RootCerts) -> TlsConfig {
    #[expect(
        deprecated,
        reason = "it lacks only post-quantum key exchange, and the other takes minutes to build"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    TlsConfig::builder().unversioned_rustls_crypto_provider(provider).root_certs(roots).build()
}

/// Whether a request failed because the server's certificate is not trusted.
pub fn is_untrusted(error: &ureq::Error) -> bool {
    let tls_error = match error {
        ureq::Error::Rustls(cause) => Some(cause),
        ureq::Error::Io(cause) => cause.get_ref().and_then(|inner| inner.downcast_ref()),
        _ => None,
    };
    matches!(tls_error, Some(rustls::Error::InvalidCertificate(_)))
}
