//! What browsers may do with the operator listener, and under which names.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv6Addr};

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::header::{HOST, ORIGIN};
use http::{HeaderMap, Method};
use tokio::net::TcpSocket;

use super::api::Shared;
use super::problem::Problem;
use crate::policy::Origin;

const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(super) struct Site {
    /// The one origin at which passkeys work. They need a host name, and TLS unless it is `localhost`.
    pub passkey_origin: Option<Origin>,
    public: Option<Origin>,
    /// A browser tries `localhost` over IPv6 first, so whoever had that port would be our origin.
    _ipv6_twin: Option<TcpSocket>,
}

impl Site {
    pub fn new(operator_url: &str) -> Self {
        let public = operator_url.parse::<Origin>().ok();
        let port_at = |host| operator_url.strip_prefix(&format!("http://{host}:"))?.parse::<u16>().ok();
        let Some(port) = port_at("127.0.0.1") else {
            let usable = |origin: &Origin| !is_address(origin) && (origin.is_tls() || origin.is_loopback());
            // Here the listener itself may be what holds it.
            let twin = port_at("localhost").and_then(|port| hold_ipv6(port).ok());
            return Self { passkey_origin: public.clone().filter(usable), public, _ipv6_twin: twin };
        };
        let twin = hold_ipv6(port);
        let taken = twin.as_ref().is_err_and(|error| error.kind() == ErrorKind::AddrInUse);
        if taken {
            tracing::warn!(
                "another program holds [::1]:{port} and could pose as the console at localhost:{port}; \
                 passkeys are off until you stop it and restart, and only {operator_url} is safe to open"
            );
        }
        let passkey_origin = format!("http://localhost:{port}").parse().ok().filter(|_| !taken);
        Self { passkey_origin, public, _ipv6_twin: twin.ok() }
    }

    fn admit(&self, method: &Method, headers: &HeaderMap) -> Result<(), Problem> {
        let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let host = header(HOST.as_str()).unwrap_or_default();
        // Someone else's name can be pointed at this address (DNS rebinding). An address cannot.
        let ours = |origin: Origin| {
            is_address(&origin)
                || origin.is_loopback()
                || self.public.as_ref().is_some_and(|public| public.host() == origin.host())
        };
        if !format!("http://{host}").parse().is_ok_and(ours) {
            return Err(Problem::forbidden(
                "this server does not answer to that host name; use its address, or start it with --public-url",
            ));
        }
        let same = |origin: &str| {
            origin.split_once("://").is_some_and(|(_, authority)| authority == host)
                || self.public.as_ref().is_some_and(|public| public.to_string() == origin)
        };
        // A link from elsewhere may open a page, which holds nothing until its reader signs in.
        let link = method == Method::GET && header("sec-fetch-dest") == Some("document");
        let foreign = header("sec-fetch-site").is_some_and(|site| !["same-origin", "none"].contains(&site));
        if (foreign && !link) || !header(ORIGIN.as_str()).is_none_or(same) {
            return Err(Problem::forbidden("another site made this request; open the console itself"));
        }
        Ok(())
    }
}

pub(super) async fn guard(State(operator): Shared, request: Request, next: Next) -> Response {
    let response = match operator.site.admit(request.method(), request.headers()) {
        Ok(()) => next.run(request).await,
        Err(problem) => problem.into_response(),
    };
    (HEADERS, response).into_response()
}

/// Bound and not listening: a browser is refused there, and goes on to 127.0.0.1.
fn hold_ipv6(port: u16) -> std::io::Result<TcpSocket> {
    let socket = TcpSocket::new_v6()?;
    socket.bind((Ipv6Addr::LOCALHOST, port).into()).map(|()| socket)
}

fn is_address(origin: &Origin) -> bool {
    origin.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}
