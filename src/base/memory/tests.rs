use futures_util::future::join_all;
use tokio::time::sleep;

use super::*;

const MIB: usize = 1 << 20;

/// 8 MiB are shared, of which an agent gets 6, and 32 are exclusive.
fn memory(durability: Durability) -> Arc<Memory> {
    Memory::new(&Limits { memory_mib: 48, ..Limits::default() }, durability)
}

#[tokio::test(start_paused = true)]
async fn calls_that_hold_some_and_want_more_all_finish() {
    let memory = memory(Durability::Simulated);
    let growing = || async {
        let mut held = Held::default();
        for _ in 0..30 {
            held.add(draw(MIB).await?);
            sleep(Duration::from_millis(10)).await;
        }
        Ok::<_, Shortage>(held.bytes())
    };
    assert_eq!(join_all((0..20).map(|_| memory.run("a", growing()))).await, [Ok(30 * MIB); 20]);
}

#[tokio::test(start_paused = true)]
async fn a_call_is_refused_for_good_only_if_it_could_never_fit() {
    let memory = memory(Durability::Simulated);
    let ask = |bytes| memory.run("a", draw(bytes));
    assert_eq!(ask(33 * MIB).await.err(), Some(Shortage::TooLarge(48)));
    let held = ask(32 * MIB).await.unwrap().attach(Bytes::new());
    assert_eq!(ask(7 * MIB).await.err(), Some(Shortage::Busy(48)));
    drop(held);
    assert!(ask(7 * MIB).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_takes_all_it_can_leaves_room_for_others() {
    let memory = memory(Durability::Simulated);
    let _exclusive = memory.run("a", draw(32 * MIB)).await.unwrap();
    let _shared = memory.run("a", draw(6 * MIB)).await.unwrap();
    let _reply = memory.run("a", draw_for_reply(20 * MIB)).await.unwrap();
    for (agent, has_room) in [("a", false), ("b", true)] {
        assert_eq!(memory.run(agent, draw(2 * MIB)).await.is_ok(), has_room);
        assert_eq!(memory.run(agent, draw_for_reply(2 * MIB)).await.is_ok(), has_room);
        assert!(memory.run(agent, draw(SMALL_CALL)).await.is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn agents_take_turns_at_the_exclusive_part() {
    let memory = memory(Durability::Simulated);
    let order = Arc::new(Mutex::new(String::new()));
    let call = |agent| {
        let order = order.clone();
        memory.run(agent, async move {
            let _held = draw(20 * MIB).await.unwrap();
            lock(&order).push_str(agent);
            sleep(Duration::from_secs(1)).await;
        })
    };
    join_all(["a", "a", "a", "b"].map(call)).await;
    assert_eq!(*lock(&order), "abaa");
}

#[tokio::test]
async fn a_call_leaves_its_thread_only_while_it_is_large_and_never_in_a_simulation() {
    let home = std::thread::current().id();
    for (durability, moves) in [(Durability::Synced, true), (Durability::Simulated, false)] {
        let is_away = move || std::thread::current().id() != home;
        let places = memory(durability).run("a", async move {
            let small = draw(SMALL_CALL).await.map(|_held| is_away());
            let large = draw(MIB).await.map(|_held| is_away());
            sleep(Duration::from_millis(20)).await;
            (small, large, is_away())
        });
        assert_eq!(places.await, (Ok(false), Ok(moves), false));
    }
}
