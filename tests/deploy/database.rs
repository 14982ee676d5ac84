//! A shared ledger over time: its retention, its backup, and a transaction that arrives late.

use std::io::{Read, Write, copy};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex, mpsc};

use serde_json::{Value, json};

use crate::cluster::{DELETE, sql, take_turn, three};
use crate::support::eventually;
use crate::support::mock::Reply;
use crate::support::postgres::{new_database, psql};
use crate::support::proxy::Ran;
use crate::support::yard::{World, server};
use crate::variable;

#[test]
fn finished_actions_leave_after_the_retention_period_and_the_others_stay() {
    let (_turn, a, [b, _c]) = three(|policy| policy);
    ["s3", "s4"].iter().for_each(|id| a.yard().add("server", id, id));
    let old = a.carry_out(DELETE, server("s1")).is("succeeded");
    a.once("DELETE", "s2", |_, _| Reply::HANG_UP);
    let unknown = a.carry_out(DELETE, server("s2")).is("unknown");
    let open = a.approved(DELETE, server("s3"));
    let eight_days = 8 * 24 * 60 * 60 * 1000;
    sql(
        &a,
        &format!("UPDATE actions SET created = created - {eight_days}, finished = finished - {eight_days}"),
    );
    let recent = b.carry_out(DELETE, server("s4")).is("succeeded");

    eventually("the old one is gone", || (b.state(old.str("id"), 0).http == 404).then_some(()));
    let counts =
        "SELECT (SELECT count(*) FROM actions), (SELECT count(*) FROM cards), (SELECT count(*) FROM items)";
    assert_eq!(sql(&a, counts).trim(), "3|3|2");
    b.state(unknown.str("id"), 0).is("unknown");
    b.state(recent.str("id"), 0).is("succeeded");
    b.confirm(&open).is("succeeded");
}

#[test]
fn a_restored_backup_has_everything_and_repeats_nothing() {
    let (_turn, mut a, [mut b, _c]) = three(|policy| policy);
    let card = a.approved(DELETE, server("s1"));
    b.confirm(&card).is("succeeded");
    let open = a.approved(DELETE, server("s2"));
    b.kill();
    a.stop();
    let run = |a: &World, program: &str, words: &[&str]| {
        Ran::of(Command::new(program).args(words).current_dir(a.root.path()), "").exits(0)
    };
    run(&a, "tar", &["-czf", "backup.tar.gz", "home"]);
    let dump = a.file("ledger.sql", run(&a, "pg_dump", &[&a.env[0].1]).stdout);

    std::fs::remove_dir_all(a.home()).unwrap();
    run(&a, "tar", &["-xpzf", "backup.tar.gz"]);
    a.env[0].1 = new_database().unwrap();
    psql(&a.env[0].1, &["-f", &dump]);
    b.env = a.env.clone();
    a.start(&[]);
    b.start(&[]);
    assert_eq!(a.confirm(&card)["previous"]["status"], "succeeded");
    b.confirm(&open).is("succeeded");
    a.assert_sent(2);
    for replica in [&mut a.proxy, &mut b] {
        replica.stop();
        replica.ok(&["audit", "verify"]);
        assert!(replica.audit().iter().all(|record| record["event"] != "records_missing"));
    }
}

/// Passes connections on to the database, and can cut one off in the middle of a transaction.
struct Relay {
    port: u16,
    /// While this is set, the next client that writes the row of pauses is cut off. The sender gets what that client
    /// sent, and the database's end of its connection.
    cut: Arc<Mutex<Option<mpsc::Sender<Held>>>>,
}

type Held = (Vec<u8>, TcpStream);

impl Relay {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), cut: Arc::default() };
        let (database, cut) = (format!("127.0.0.1:{}", variable("IFMATCH_TEST_PG_PORT")), relay.cut.clone());
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let (mut server, cut) = (TcpStream::connect(&database).unwrap(), cut.clone());
                let (mut answers, mut to_client) = (server.try_clone().unwrap(), client.try_clone().unwrap());
                std::thread::spawn(move || copy(&mut answers, &mut to_client));
                std::thread::spawn(move || {
                    let mut buffer = vec![0; 1 << 16];
                    while let Ok(length @ 1..) = client.read(&mut buffer) {
                        let sent = &buffer[..length];
                        let has_pauses = sent.windows(6).any(|word| word == b"pauses");
                        if let Some(test) = cut.lock().unwrap().take_if(|_| has_pauses) {
                            test.send((sent.to_vec(), server)).unwrap();
                            return client.shutdown(Shutdown::Both).unwrap();
                        }
                        server.write_all(sent).unwrap();
                    }
                });
            }
        });
        relay
    }
}

/// Its caller was told that it failed, and its audit record would never reach the log.
#[test]
fn a_transaction_that_arrives_after_its_replica_gave_up_on_it_does_not_commit() {
    let _turn = take_turn();
    let (mut world, relay) = (World::stopped(|policy| policy), Relay::start());
    let direct = world.env[0].1.clone();
    let relayed =
        direct.replace(&format!(":{}/", variable("IFMATCH_TEST_PG_PORT")), &format!(":{}/", relay.port));
    world.env[0].1 = format!("{}?sslmode=disable", relayed.split('?').next().unwrap());
    world.start(&[]);

    let (cut, held) = mpsc::channel();
    *relay.cut.lock().unwrap() = Some(cut);
    assert_eq!(world.operator("POST", "/v1/pause", &json!({ "paused": true })).http, 503);
    let (late, mut connection) = held.recv().unwrap();
    // This stores no record, which would stand in the late one's way by itself.
    world.operator("DELETE", "/v1/sessions/ses_none", &Value::Null);

    connection.write_all(&late).unwrap();
    connection.shutdown(Shutdown::Write).unwrap();
    let of_ifmatch = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'ifmatch'";
    eventually("only the replica's two connections are left", || {
        (psql(&direct, &["-c", of_ifmatch]).trim() == "2").then_some(())
    });
    assert_eq!(world.operator("GET", "/v1/pause", &Value::Null)["all"], Value::Null);
}
