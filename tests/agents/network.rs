//! The network of `run --isolate`. Every connection ends at a listener of the test's own, on loopback.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::mpsc;
use std::thread;

use bytes::Bytes;

use crate::common::{Talk, User};
use crate::support::mock::{Mock, Reply};
use crate::support::proxy::Ran;
use crate::support::yard::World;

/// A call by a client that has no proxy variables, as Codex starts `ifmatch mcp`.
const BARE_CALL: &str = r#"env -i IFMATCH_HOME=/none $(env | grep -E '^IFMATCH_(URL|SESSION|CA_FILE)=') \
    "$0" call yard.get_server team=green id=s1"#;

/// `run --isolate` around a script in which `$0` is ifmatch. `run` resolves names from a hosts file alone.
fn isolated(world: &World, user: &User, flags: &[&str], script: &str) -> Command {
    let hosts = world.file("hosts", "127.0.0.1 localhost mine.example\n");
    let nsswitch = world.file("nsswitch.conf", "hosts: files\n");
    let mut command = user.command(world, "bwrap", &["--dev-bind", "/", "/", "--die-with-parent"]);
    command.args(["--ro-bind", &hosts, "/etc/hosts", "--ro-bind", &nsswitch, "/etc/nsswitch.conf"]);
    command.args([&user.binary, "run", "--isolate"]).args(flags).args([
        "--",
        "sh",
        "-c",
        script,
        &user.binary,
    ]);
    command
        .env("IFMATCH_TOKEN", &world.agent)
        .env("HOME", world.root.path().join("user"))
        .env("PATH", "/usr/bin:/bin");
    command
}

fn run(world: &World, flags: &[&str], script: &str) -> Ran {
    Ran::of(&mut isolated(world, &User::current(), flags, script), "")
}

fn port_of(url: &str) -> &str {
    url.rsplit(':').next().unwrap()
}

fn service() -> Mock {
    Mock::start(|_| Reply::text(200, "served\n".into()).with("connection", "x-hop").with("x-hop", 1))
}

/// Starts a user's proxy, with a password, that takes every tunnel to one port of loopback and answers other
/// requests itself. Returns its URL, and the head of each request.
fn users_proxy(tunnels_to: &str) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://me:made-up-secret@{}", listener.local_addr().unwrap());
    let (heard, heads) = mpsc::channel();
    let destination = format!("127.0.0.1:{tunnels_to}");
    thread::spawn(move || {
        for mut near in listener.incoming().flatten() {
            let lines =
                BufReader::new(&near).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let head = lines.collect::<Vec<_>>().join("\n").to_lowercase();
            let _ = heard.send(head.clone());
            if !head.starts_with("connect") {
                near.write_all(b"HTTP/1.0 200 OK\r\n\r\nproxied\n").unwrap();
                continue;
            }
            let far = TcpStream::connect(&destination).unwrap();
            near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            for (mut from, mut to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write)));
            }
        }
    });
    (url, heads)
}

#[test]
fn this_machines_services_are_closed_however_they_are_named() {
    let (world, closed) = (World::start(), service());
    let (port, approvers) = (port_of(&closed.origin), port_of(&world.operator_url));
    let script = format!(
        r#"for port in {port} {approvers}; do curl -s http://127.0.0.1:$port; echo "direct $?"; done
        for host in 127.0.0.1 localhost mine.example 0.0.0.0 '[::ffff:127.0.0.1]'; do
            curl -s --noproxy '' -w '%{{http_code}}\n' "http://$host:{port}"
            curl -s --noproxy '' -w '%{{http_connect}}\n' --proxytunnel "http://$host:{port}"
        done
        curl -s --noproxy '' -w '%{{http_code}}\n' --request-target http://127.1:{port}/ http://localhost
        curl -s --noproxy '' -w '%{{http_code}} on %{{num_connects}} new\n' \
            -o /dev/null "$IFMATCH_URL/openapi.json" http://127.0.0.1:{approvers}"#
    );
    let ran = run(&world, &[], &script).says(&format!("--allow-host mine.example:{port}"));
    assert!(ran.stdout.starts_with("direct 7\ndirect 7\n"), "{ran:?}");
    assert_eq!(ran.stdout.lines().filter(|line| *line == "403").count(), 11, "{ran:?}");
    ran.says("200 on 1 new").says("403 on 0 new");
    assert_eq!(closed.connections(), 0);
}

#[test]
fn an_allowed_host_is_reached_directly_and_through_the_relay() {
    let (world, open) = (World::start(), service());
    let port = port_of(&open.origin);
    for host in ["127.0.0.1", "localhost", "mine.example"] {
        let target = format!("{host}:{port}");
        let script =
            format!("curl --noproxy '*' {target}; curl --noproxy '' {target}; curl --noproxy '' -p {target}");
        assert_eq!(run(&world, &["--allow-host", &target], &script).stdout, "served\n".repeat(3), "{host}");
    }
    run(&world, &["--allow-host", "localhost"], "true").exits(2).says("HOST:PORT");
}

#[test]
fn the_relay_streams_plain_http_and_drops_hop_by_hop_headers() {
    let (world, open) = (World::start(), service());
    let (target, chunks) = (format!("mine.example:{}", port_of(&open.origin)), open.stream("/slow"));
    let script = format!(
        "echo sent | curl -si -T - '{target}/up?a=1' -H 'Connection: x-hop' -H 'X-Hop: 1' -H 'X-Kept: 1' \
            -H 'Host: other.example' | grep -ci 'x-hop\\|served'
        curl -sN {target}/slow"
    );
    let mut child = Talk::to(&mut isolated(&world, &User::current(), &["--allow-host", &target], &script));
    assert_eq!(child.hear(), "1");
    let request = &open.requests()[0];
    assert_eq!((&*request.target, &*request.body), ("/up?a=1", &b"sent\n"[..]));
    let headers = ["host", "x-kept", "x-hop", "proxy-connection"].map(|name| request.header(name));
    assert_eq!(headers, [Some(&*target), Some("1"), None, None]);
    chunks.blocking_send(Bytes::from("first\n")).unwrap();
    assert_eq!(child.hear(), "first");
    drop(chunks);
    assert_eq!(child.finish(), Some(0));
}

#[test]
fn a_forwarded_port_passes_on_half_closes_hang_ups_and_last_words() {
    let (world, listener) = (World::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = listener.local_addr().unwrap();
    let program = format!(
        "import socket
connect = lambda: socket.create_connection(('127.0.0.1', {}))
first = connect(); first.sendall(bytes(8 << 20)); first.shutdown(socket.SHUT_WR)
print(first.makefile().read(), flush=True)
connect().close(); input()
connect().sendall(b'last words')",
        address.port()
    );
    let script = format!("python3 {}", world.file("client.py", program));
    let flags = ["--allow-host", &address.to_string()];
    let mut child = Talk::to(&mut isolated(&world, &User::current(), &flags, &script));
    let read_next = || {
        let (mut stream, mut bytes) = (listener.accept().unwrap().0, Vec::new());
        stream.read_to_end(&mut bytes).unwrap();
        (stream, bytes)
    };
    let (mut first, bytes) = read_next();
    write!(first, "{}", bytes.len()).unwrap();
    drop(first);
    assert_eq!(child.hear(), (8 << 20).to_string());
    assert_eq!(read_next().1, b"");
    child.say("go on");
    assert_eq!(child.finish(), Some(0));
    assert_eq!(read_next().1, b"last words");
}

#[test]
fn the_relay_chains_to_the_users_proxy_and_hides_its_password() {
    let (world, far) = (World::start(), service());
    let (proxy, heads) = users_proxy(port_of(&far.origin));
    let script = "curl -s wiki.example/page; curl -sp wiki.example:8080
        for host in mine.example localhost.localdomain exempt.example; do curl -s -o /dev/null -w '%{http_code}\n' $host:1; done
        curl -s -X TRACE wiki.example; cat /proc/[0-9]*/environ";
    let mut command = isolated(&world, &User::current(), &[], script);
    command.envs(["http_proxy", "ALL_PROXY", "npm_config_proxy"].map(|name| (name, &proxy)));
    let ran = Ran::of(command.env("NO_PROXY", "exempt.example"), "").says("TRACE is not relayed");
    assert!(ran.stdout.starts_with("proxied\nserved\n403\n403\n502\n"), "{ran:?}");
    assert!(!ran.stdout.contains("made-up-secret"));
    let heads: Vec<_> = heads.try_iter().collect();
    let lines: Vec<_> = heads.iter().filter_map(|head| head.lines().next()).collect();
    assert_eq!(lines, ["get http://wiki.example/page http/1.1", "connect wiki.example:8080 http/1.1"]);
    assert!(heads.iter().all(|head| head.contains("proxy-authorization: basic ")));
}

#[test]
fn a_plain_server_is_reached_by_any_name_and_never_through_a_proxy() {
    let (proxy, heads) = users_proxy("1");
    for (listen, hosts) in
        [("127.0.0.1:0", &["localhost", "mine.example", "0.0.0.0"][..]), ("127.0.0.2:0", &["127.0.0.2"])]
    {
        let world = World::start_with(&["--listen", listen], |policy| policy);
        for host in hosts {
            let script = format!(r#"{BARE_CALL} && curl -fs -o /dev/null "$IFMATCH_URL/openapi.json""#);
            let mut command = isolated(&world, &User::current(), &[], &script);
            command.env("IFMATCH_URL", format!("http://{host}:{}", port_of(&world.url)));
            Ran::of(command.env("ALL_PROXY", &proxy), "").exits(0).says("running");
        }
    }
    assert_eq!(heads.try_iter().count(), 0);
}

/// The user's proxy stands for the way to another machine. Port 443 is one that an ordinary user cannot bind.
#[test]
fn a_remote_server_keeps_its_name_address_and_certificate() {
    let mut world = World::stopped(|policy| policy);
    let hosts = ["ifmatch.example", "203.0.113.1"];
    let identity = rcgen::generate_simple_self_signed(hosts.map(str::to_owned)).unwrap();
    let certificate = world.file("tls.crt", identity.cert.pem());
    let key = world.file("tls.key", identity.signing_key.serialize_pem());
    let user = User::ordinary(&world);
    let serve = user.command(&world, &user.binary, &["serve", "--tls-cert", &certificate, "--tls-key", &key]);
    world.proxy.start_with(serve);
    let (proxy, _heads) = users_proxy(port_of(&world.url));
    for host in hosts {
        let mut command = isolated(&world, &user, &[], BARE_CALL);
        command.env("IFMATCH_URL", format!("https://{host}")).env("IFMATCH_CA_FILE", &certificate);
        Ran::of(command.env("HTTPS_PROXY", &proxy), "").exits(0).says("running");
    }
}
