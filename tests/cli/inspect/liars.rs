//! Two of five relays lie about counts, presence and fates.

use mirrornet::{Agent, InspectError, MessageState, RelayAnswer};
use mirrornet_harness::{Net, until_async};

use super::{send, shows, with_operator};
use crate::support::agents::connect;

/// Asks each question, fails on any answer that no honest relay would give, and says whether all
/// are known and show just the relays that are `caught`.
async fn knows_all(carol: &Agent, id: &str, caught: &[&str]) -> bool {
    let (queues, agents, trace) = tokio::join!(carol.queues(None), carol.who(), carol.trace(id));
    let (Ok(queues), Ok(agents), Ok(trace)) = (queues, agents, trace) else { return false };
    for queue in &queues.rows {
        assert_eq!((queue.to.to_string(), queue.full), ("bob/jobs".into(), None));
        assert!(queue.messages.at_least <= 7 && queue.messages.at_most >= 7, "{queue:?}");
        assert!(queue.oldest.is_none_or(|oldest| oldest.elapsed().unwrap().as_secs() < 3600));
    }
    assert!(queues.rows.len() == 1 || !queues.complete);
    for agent in &agents.rows {
        assert!(
            agent.inboxes.is_empty() || agent.agent == "alice" && agent.inboxes.keys().eq([&None]),
            "{agent:?}"
        );
    }
    assert_ne!(agents.rows[1].online, Some(true), "bob has never run");
    assert!(matches!(trace.state, MessageState::Waiting | MessageState::Unknown), "{trace:?}");
    let names = |relays: &[RelayAnswer]| {
        let differing = relays.iter().filter(|relay| relay.differs.is_some());
        differing.map(|relay| relay.relay.to_string()).collect::<Vec<_>>()
    };
    queues.rows.first().is_some_and(|queue| queue.messages.value() == Some(7))
        && agents.rows.iter().all(|agent| agent.online == Some(agent.agent != "bob"))
        && trace.state == MessageState::Waiting
        && [queues.relays, agents.relays, trace.relays].iter().all(|relays| names(relays) == caught)
}

#[tokio::test(flavor = "multi_thread")]
async fn every_answer_is_an_honest_relays_or_unknown_and_the_liars_are_named() {
    let mut net = with_operator(Net::new(5)).started();
    let id = &send(&net, "bob/jobs", 7)[0];
    let alice = connect(&net, "alice").await;
    let _inbox = alice.inbox().await.unwrap();
    let carol = connect(&net, "carol").await;
    net.stop(1..=2);

    for (attack, caught) in [("conceal", &["r1", "r2"][..]), ("flood", &[]), ("stall", &[])] {
        let _liars = net.start_adversary(&[1, 2], &format!("{attack} --victim carol"));
        until_async(attack, async || knows_all(&carol, id, caught).await).await;
    }
    let liars = net.start_adversary(&[1, 2], "inflate");
    until_async("inflate", async || knows_all(&carol, id, &["r1", "r2"]).await).await;
    shows(
        &net,
        "queues --as carol",
        &["bob/jobs alice 7 ", "outvoted: r1 and r2", "r2 differs: it reports 1000000 messages"],
    );

    // The liars are now half of those that answer.
    net.stop([3]);
    shows(&net, "queues --as carol", &["unknown (at least 7)", "There may be more"]);
    assert!(!knows_all(&carol, id, &[]).await);
    drop(liars);
    assert!(matches!(carol.queues(None).await, Err(InspectError::NoQuorum(_))));
}
