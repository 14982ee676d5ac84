//! The programs in `examples/`, run as their comments say.

use crate::common::{Talk, as_agent};
use crate::support::eventually;
use crate::support::yard::{World, server};

#[test]
fn each_example_carries_out_an_approved_change_and_stops_at_a_denial() {
    for example in ["call.sh", "call.py"] {
        let (world, program) = (World::start(), format!("{}/examples/{example}", env!("CARGO_MANIFEST_DIR")));
        for (decision, code) in [("deny", 1), ("approve", 0)] {
            let id = if code == 0 { "s1" } else { "s2" };
            let words = ["run", "--", &program, "yard.delete_server", &server(id).to_string()];
            let mut child = Talk::to(&mut as_agent(&world, &words));
            let card = eventually("it proposes", || world.waiting().pop());
            world.decide(card["id"].as_str().unwrap(), decision);
            assert_eq!(child.finish(), Some(code), "{example}");
            assert_eq!(world.yard().has(id), code == 1);
        }
        world.assert_sent(1);
    }
}
