//! The address of a shared ledger.

use std::fmt;
use std::net::IpAddr;

use ifmatch_vault::SecretText;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

/// A parsed `postgres://` address. It may hold a password, so it is never shown.
#[derive(Clone)]
pub struct PostgresUrl {
    pub(super) config: Config,
    /// The path that the `sslrootcert` parameter gives.
    pub ca_file: Option<String>,
}

impl PostgresUrl {
    /// TLS always checks the certificate and the host's name. For a host other than this machine,
    /// TLS is required unless the address says `sslmode=disable`.
    pub fn parse(url: &SecretText) -> Result<Self, &'static str> {
        const EXPECTED_FORM: &str =
            "write it as postgres://USER:PASSWORD@HOST/DATABASE, with anything unusual percent-encoded";

        let url = url.expose_secret().trim();
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        if !base.starts_with("postgres://") && !base.starts_with("postgresql://") {
            return Err(EXPECTED_FORM);
        }

        // The driver's parser accepts neither `sslrootcert` nor the `verify-*` modes.
        let mut parameters = Vec::new();
        let mut ca_file = None;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslrootcert", path)) => {
                    let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
                    ca_file = Some(path.into_owned());
                }
                Some(("sslmode", "verify-ca" | "verify-full")) => parameters.push("sslmode=require"),
                _ => parameters.push(pair),
            }
        }
        let rewritten = format!("{base}?{}", parameters.join("&"));
        let mut config: Config = rewritten.trim_end_matches('?').parse().map_err(|_| EXPECTED_FORM)?;

        // The default mode, `prefer`, would let anyone on the network path switch TLS off.
        if config.get_ssl_mode() == SslMode::Prefer {
            let without_tls = config.get_hosts().iter().all(is_local)
                && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
                && ca_file.is_none();
            config.ssl_mode(if without_tls { SslMode::Disable } else { SslMode::Require });
        }
        config.application_name("ifmatch");
        // If the address lists several hosts, the reader must not end up on a standby that lags.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        Ok(Self { config, ca_file })
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => name == "localhost" || name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback()),
        Host::Unix(_) => true,
    }
}

impl fmt::Debug for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PostgresUrl(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_required_beyond_this_machine_unless_switched_off() {
        for (url, mode) in [
            ("postgres://u:p@db.example/d", SslMode::Require),
            ("postgres://u:p@db.example/d?sslmode=prefer", SslMode::Require),
            ("postgres://u:p@db.example/d?sslmode=disable", SslMode::Disable),
            ("postgres://u@127.0.0.1:5432/d", SslMode::Disable),
            ("postgresql://u@localhost/d?sslmode=verify-full", SslMode::Require),
            ("postgres://u@localhost/d?sslrootcert=%2Fca.pem", SslMode::Require),
        ] {
            assert_eq!(
                PostgresUrl::parse(&url.to_owned().into()).unwrap().config.get_ssl_mode(),
                mode,
                "{url}"
            );
        }
        assert!(
            !PostgresUrl::parse(&"mysql://u:hunter2@h".to_owned().into()).unwrap_err().contains("hunter2")
        );
    }
}
