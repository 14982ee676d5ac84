//! The proxies that the environment names, and the hosts that bypass them.

use http::Uri;
use http::uri::{Authority, Scheme};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

pub struct Proxies {
    pub(super) http: Option<String>,
    pub(super) https: Option<String>,
    pub(super) no_proxy: String,
}

/// No variant quotes the variable, which may hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadProxy {
    #[error("{0} cannot be parsed; write it as `http://host:port`, with any password percent-encoded")]
    Unparsable(&'static str),
    #[error("the proxy must be an `http://` one; mend {0} or add this host to NO_PROXY")]
    NotHttp(&'static str),
}

impl Proxies {
    pub fn from_env() -> Self {
        let variable = |name: &str| {
            let values = [name.to_owned(), name.to_lowercase()].into_iter().filter_map(std::env::var_os);
            values.map(|value| value.to_string_lossy().trim().to_owned()).find(|value| !value.is_empty())
        };
        Self {
            http: variable("HTTP_PROXY").or_else(|| variable("ALL_PROXY")),
            https: variable("HTTPS_PROXY").or_else(|| variable("ALL_PROXY")),
            no_proxy: variable("NO_PROXY").unwrap_or_default(),
        }
    }

    /// The proxy for `uri`. One that cannot be used is an error, because going around it was not asked for.
    pub fn choose(&self, uri: &Uri) -> Result<Option<Intercept>, BadProxy> {
        let (name, proxy, default_port) = if uri.scheme() == Some(&Scheme::HTTPS) {
            ("HTTPS_PROXY", &self.https, 443)
        } else {
            ("HTTP_PROXY", &self.http, 80)
        };
        let port = uri.port_u16().unwrap_or(default_port);
        let Some(proxy) = proxy.as_ref().filter(|_| !self.is_bypassed(uri, port)) else { return Ok(None) };
        let proxy = Matcher::builder().all(proxy).build().intercept(uri);
        let proxy = proxy.filter(|proxy| proxy.uri().authority().is_some_and(is_host_and_port));
        let proxy = proxy.ok_or(BadProxy::Unparsable(name))?;
        if proxy.uri().scheme() != Some(&Scheme::HTTP) {
            return Err(BadProxy::NotHttp(name));
        }
        Ok(Some(proxy))
    }

    fn is_bypassed(&self, uri: &Uri, port: u16) -> bool {
        let mut hosts = Vec::new();
        for entry in self.no_proxy.split([',', ' ', '\t']) {
            let (host, only_port) = split_port(entry);
            if only_port.is_none_or(|only| only == port) {
                hosts.push(host.strip_prefix("*.").unwrap_or(host).trim_matches(['[', ']']));
            }
        }
        // The library knows domains, addresses and networks, and answers only by way of some proxy.
        let matcher = Matcher::builder().all("http://proxy.invalid").no(hosts.join(",")).build();
        hosts.contains(&"*") || matcher.intercept(uri).is_none()
    }
}

fn split_port(entry: &str) -> (&str, Option<u16>) {
    match entry.rsplit_once(':') {
        // The colons of an IPv6 address with no brackets are its own.
        Some((host, port))
            if (host.ends_with(']') || !host.contains(':'))
                && let Ok(port) = port.parse() =>
        {
            (host, Some(port))
        }
        _ => (entry, None),
    }
}

/// The library ends a password at its first `@`, and would leave the rest of it in front of the host.
fn is_host_and_port(authority: &Authority) -> bool {
    !authority.host().is_empty()
        && !authority.as_str().contains('@')
        && (authority.port_u16().is_some() || authority.as_str() == authority.host())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(proxy: &str, no_proxy: &str, url: &str) -> Result<bool, BadProxy> {
        let proxies = Proxies { http: None, https: Some(proxy.into()), no_proxy: no_proxy.into() };
        proxies.choose(&url.parse().unwrap()).map(|proxy| proxy.is_some())
    }

    #[test]
    fn no_proxy_is_read_however_people_write_it() {
        for (no_proxy, url, is_proxied) in [
            ("", "https://api.corp.invalid/", true),
            ("*", "https://192.0.2.1/", false),
            ("a.invalid, *.corp.invalid", "https://api.corp.invalid/", false),
            ("a.invalid .corp.invalid", "https://api.corp.invalid/", false),
            ("*.corp.invalid,corp.invalid", "https://notcorp.invalid/", true),
            ("api.invalid:443", "https://api.invalid/", false),
            ("api.invalid:8443", "https://api.invalid/", true),
            ("192.0.2.0/24", "https://192.0.2.1:8443/", false),
            ("[2001:db8::1]:8443", "https://[2001:db8::1]:8443/", false),
            ("2001:db8::1", "https://[2001:db8::1]:8443/", false),
        ] {
            assert_eq!(choose("proxy.invalid:3128", no_proxy, url), Ok(is_proxied), "{no_proxy} {url}");
        }
    }

    #[test]
    fn a_proxy_that_cannot_be_used_is_never_gone_around() {
        for proxy in [
            "http://",
            "http://a b:1",
            "http://proxy:port",
            "ftp://proxy",
            "http://u:p/w@proxy:1",
            "http://u:p@w@proxy:1",
        ] {
            assert_eq!(
                choose(proxy, "", "https://a.invalid/"),
                Err(BadProxy::Unparsable("HTTPS_PROXY")),
                "{proxy}"
            );
        }
        assert_eq!(
            choose("socks5://proxy:1", "", "https://a.invalid/"),
            Err(BadProxy::NotHttp("HTTPS_PROXY"))
        );
    }
}
