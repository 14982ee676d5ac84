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

#[tokio::test(start_paused = true)]
async fn a_change_waits_as_long_as_it_takes_and_passes_its_agents_reads() {
    let memory = memory(Durability::Simulated);
    let held = memory.run("b", draw(32 * MIB)).await.unwrap();
    let order = Arc::new(Mutex::new(String::new()));
    let call = |name| {
        let order = order.clone();
        async move {
            let _held = draw(20 * MIB).await.unwrap();
            lock(&order).push_str(name);
            sleep(Duration::from_secs(1)).await;
            time_waited()
        }
    };
    let reads = join_all(["r"; 3].map(|name| memory.run("a", call(name))));
    let change = memory.run("a", without_time_limit(call("c")));
    tokio::join!(biased; reads, change, async { drop(held) });
    assert_eq!(*lock(&order), "rcrr");

    let held = memory.run("b", draw(32 * MIB)).await.unwrap();
    let release = async {
        sleep(Duration::from_secs(600)).await;
        drop(held);
    };
    let (waited, ()) = tokio::join!(memory.run("a", without_time_limit(call("c"))), release);
    assert!(waited > Duration::from_secs(590));
}

#[tokio::test(start_paused = true)]
async fn the_targets_of_a_set_take_turns_whether_or_not_their_call_holds_the_exclusive_part() {
    for of_call in [0, 10 * MIB] {
        let memory = memory(Durability::Simulated);
        let set = memory.run(
            "a",
            without_time_limit(async move {
                let _held = draw(of_call).await.unwrap();
                let target = |bytes| {
                    for_target(async move {
                        let _held = draw(bytes).await?;
                        sleep(Duration::from_secs(1)).await;
                        Ok(ACCOUNT.with(|account| account.call().total.load(Ordering::Relaxed)) <= 32 * MIB)
                    })
                };
                (join_all([20 * MIB; 64].map(target)).await, target(33 * MIB - of_call).await)
            }),
        );
        assert_eq!(set.await, (vec![Ok(true); 64], Err(Shortage::TooLarge(48))));
    }
}

#[tokio::test(start_paused = true)]
async fn room_that_is_kept_for_reading_again_goes_to_nothing_else() {
    let call = memory(Durability::Simulated).run("a", async {
        let _first = draw(12 * MIB).await.unwrap();
        let room = keep_room_to_read_again().unwrap();
        assert_eq!(draw(9 * MIB).await.err(), Some(Shortage::TooLarge(48)));
        let _answer = draw(8 * MIB).await.unwrap();
        drop(room);
        let _again = draw(12 * MIB).await.unwrap();
        keep_room_to_read_again().err()
    });
    assert_eq!(call.await, Some(Shortage::TooLarge(48)));
}

#[tokio::test(start_paused = true)]
async fn the_exclusive_part_is_neither_kept_for_what_could_be_shared_nor_held_idle() {
    let memory = memory(Durability::Simulated);
    let _unread = memory.run("a", draw_for_reply(20 * MIB)).await.unwrap();
    let call = memory.run("a", async {
        let large = draw(20 * MIB).await.unwrap();
        let _later = draw(MIB).await.unwrap();
        let began = tokio::time::Instant::now();
        assert_eq!(draw_for_reply(MIB).await.err(), Some(Shortage::Busy(48)));
        assert!(began.elapsed() < Duration::from_millis(10));
        drop(large);
        holds_exclusive_part()
    });
    assert!(!call.await);
}

#[tokio::test(start_paused = true)]
async fn many_small_calls_are_bounded_too_and_leave_room_for_another_agent() {
    let memory = memory(Durability::Simulated);
    for _ in 0..2 {
        let held = join_all((0..100).map(|_| memory.run("a", draw(SMALL_CALL)))).await;
        // 4 MiB for small calls, 6 MiB of the shared part, and one call in the exclusive part.
        assert_eq!(held.iter().flatten().count(), 8 + 12 + 1);
        assert!(memory.run("b", draw(SMALL_CALL)).await.is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_round_needs_room_for_two_reads_and_not_three() {
    let rounds = memory(Durability::Simulated).run("a", async {
        for _ in 0..2 {
            forget_earlier_reads();
            let _before = draw(14 * MIB).await?;
            drop(keep_room_to_read_again()?);
            let _after = draw(14 * MIB).await?;
        }
        Ok::<_, Shortage>(())
    });
    assert_eq!(rounds.await, Ok(()));
}
