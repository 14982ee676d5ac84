//! Replicas that share one of the test server's databases.

use std::sync::{Mutex, MutexGuard};

use crate::support::postgres::psql;
use crate::support::proxy::Proxy;
use crate::support::yard::World;
use crate::variable;

pub const DELETE: &str = "yard.delete_server";

/// Some tests stop the database, so all take turns.
pub fn take_turn() -> MutexGuard<'static, ()> {
    static DATABASE: Mutex<()> = Mutex::new(());
    variable("IFMATCH_TEST_POSTGRES");
    DATABASE.lock().unwrap_or_else(|failed| failed.into_inner())
}

/// A running world, and two more replicas that share its ledger and its session.
pub fn three(edit: impl FnOnce(String) -> String) -> (MutexGuard<'static, ()>, World, [Proxy; 2]) {
    let turn = take_turn();
    let mut world = World::stopped(edit);
    let others = start_three(&mut world);
    (turn, world, others)
}

pub fn start_three(world: &mut World) -> [Proxy; 2] {
    let mut others = [world.copy(), world.copy()];
    world.start(&[]);
    for other in &mut others {
        (other.env, other.session) = (world.env.clone(), world.session.clone());
        other.start(&[]);
    }
    others
}

pub fn sql(world: &World, query: &str) -> String {
    psql(&world.env[0].1, &["-c", query])
}
