//! Hosts as an isolated command and the proxy variables name them. Nothing here resolves a name or opens a socket.

#[path = "../../src/client/isolate/network/host.rs"]
mod host;
#[path = "../../src/upstream/proxies.rs"]
mod proxies;
#[path = "../../src/client/isolate/network/rule.rs"]
mod rule;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use http::Uri;
use http::uri::Authority;

use host::{Host, HostPort};
use proxies::Proxies;
use rule::{Verdict, judge};

pub fn all(input: &[u8]) {
    if let Some(octets) = input.first_chunk::<4>() {
        forms_of_address((*octets).into());
    }
    let Ok(text) = str::from_utf8(input) else { return };
    spelling(text);
    verdict(text);
    proxy_variables(text);
}

/// The host that is judged is the one that the next hop would read in the request, by the URL standard.
fn spelling(text: &str) {
    let Ok(target) = text.parse::<HostPort>() else { return };
    assert_eq!(target.to_string().parse().as_ref(), Ok(&target));
    let Ok(authority) = text.parse::<Authority>() else { return };
    assert_eq!(authority.port_u16(), Some(target.port));
    assert_eq!(HostPort::new(authority.host(), target.port).as_ref(), Ok(&target));
    let standard = match url::Host::parse(authority.host()) {
        Ok(url::Host::Domain(name)) => Host::Name(name.trim_end_matches('.').into()),
        Ok(url::Host::Ipv4(address)) => IpAddr::V4(address).into(),
        Ok(url::Host::Ipv6(address)) => IpAddr::V6(address).into(),
        Err(error) => return assert_eq!(error, url::ParseError::IdnaError),
    };
    assert_eq!(target.host, standard);
}

/// The input is a target, and the addresses that it resolves to.
fn verdict(text: &str) {
    let mut words = text.split(' ').filter_map(|word| word.parse::<HostPort>().ok());
    let Some(target) = words.next() else { return };
    let addresses = Vec::from_iter(words.filter_map(|word| match word.host {
        Host::Address(address) => Some(address),
        Host::Name(_) => None,
    }));
    let is_local = |address: &IpAddr| match address {
        IpAddr::V4(v4) => v4.is_loopback() || v4.is_link_local(),
        IpAddr::V6(v6) => v6.is_loopback() || v6.is_unicast_link_local(),
    };
    match judge(&target, &addresses, &[], |_| false) {
        Verdict::Open => assert!(!target.host.is_localhost() && !addresses.iter().any(is_local)),
        Verdict::Allowed(_) => panic!("nothing was allowed"),
        Verdict::Refused { to_allow, .. } => {
            // The advice works, and only for that port.
            let other_port = HostPort { port: to_allow.port ^ 1, ..to_allow.clone() };
            assert!(matches!(judge(&target, &addresses, &[other_port], |_| false), Verdict::Refused { .. }));
            let Verdict::Allowed(opened) = judge(&target, &addresses, &[to_allow], |_| false) else {
                panic!("the advice does not work");
            };
            assert!(opened.iter().all(|address| addresses.contains(address)));
        }
    }
}

/// An IPv4 address that is closed is closed in each IPv6 form.
fn forms_of_address(v4: Ipv4Addr) {
    let target = HostPort::new("a.example", 80).unwrap();
    let is_open = |address: IpAddr| judge(&target, &[address], &[], |_| false) == Verdict::Open;
    let bits = u128::from(v4.to_bits());
    for v6 in
        [bits, 0xffff << 32 | bits, 0xffff << 48 | bits, 0x64_ff9b << 96 | bits, 0x2002 << 112 | bits << 80]
    {
        assert_eq!(is_open(Ipv6Addr::from_bits(v6).into()), is_open(v4.into()), "{v4}");
    }
}

/// A proxy is gone around only for a host that `NO_PROXY` names, and no other entry there undoes that.
fn proxy_variables(text: &str) {
    let choose = |proxy: &str, no_proxy: &str, uri: &'static str| {
        let proxies = Proxies { http: None, https: Some(proxy.into()), no_proxy: no_proxy.into() };
        proxies.choose(&Uri::from_static(uri)).map(|chosen| chosen.map(|proxy| proxy.uri().clone()))
    };
    if let Ok(chosen) = choose(text, "", "https://api.corp.invalid/") {
        let proxy = chosen.unwrap();
        assert!(proxy.scheme_str() == Some("http") && !proxy.to_string().contains('@'), "{proxy}");
    }
    for (uri, entry, signs) in [
        ("https://api.corp.invalid/", ".corp.invalid:443", ["*", "invalid", "invalid"]),
        ("https://192.0.2.1:8443/", "192.0.2.1", ["*", "/", "192.0.2.1"]),
        ("https://[2001:db8::1]/", "[2001:db8::1]:443", ["*", "/", "db8"]),
    ] {
        let is_bypassed = |no_proxy: &str| choose("proxy.invalid:3128", no_proxy, uri).unwrap().is_none();
        assert!(!is_bypassed(text) || signs.iter().any(|sign| text.to_lowercase().contains(sign)), "{uri}");
        assert!(is_bypassed(&format!("{text},{entry}")), "{uri}");
    }
}
