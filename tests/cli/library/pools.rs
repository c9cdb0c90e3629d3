//! Several consumers of one address: standbys, and pools of workers.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use futures_util::future::{join_all, select_all};
use mirrornet::{
    Agent, HandlerError, Inbox, InboxOptions, LaneOptions, Message, Payload, ServeOptions, Wait,
};
use mirrornet_harness::{Net, TIMEOUT, until_async};
use tokio::{sync::Notify, task::JoinHandle, time::timeout};

use crate::support::agents::{connect, consumer, next, text};

fn shared() -> InboxOptions {
    InboxOptions::default().shared()
}

/// Two workers that have each been given a task, and so are in one pool. The first leads.
async fn two_workers(net: &Net, alice: &Agent) -> [(Agent, Inbox); 2] {
    let mut workers = Vec::new();
    for state in ["first", "second"] {
        let (bob, inbox) = consumer(net, state, shared()).await;
        alice.send("bob", "hello").await.unwrap();
        inbox.ack(&next(&inbox).await).await.unwrap();
        workers.push((bob, inbox));
    }
    workers.try_into().unwrap()
}

fn serve<F: Future<Output = Result<Payload, HandlerError>> + Send>(
    inbox: Inbox,
    handler: impl Fn(Message) -> F + Send + Sync + 'static,
) -> JoinHandle<()> {
    let options = ServeOptions::default().concurrency(1);
    let served =
        async move { inbox.serve(options, async move |it| handler(it).await).await.unwrap() };
    tokio::spawn(served)
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_share_the_tasks_and_each_runs_once() {
    let net = Net::new(3).started();
    let alice = connect(&net, "alice").await;
    let runs = Arc::new(Mutex::new(BTreeMap::<String, Vec<usize>>::new()));
    let mut workers = Vec::new();
    for worker in 0..4 {
        let (bob, inbox) = consumer(&net, &format!("worker-{worker}"), shared()).await;
        let runs = runs.clone();
        let serving = serve(inbox, move |message| {
            runs.lock().unwrap().entry(text(&message).into()).or_default().push(worker);
            async { Ok(().into()) }
        });
        workers.push((bob, serving));
    }
    let lane = alice.lane("bob", LaneOptions::default().wait(Wait::Delivered)).unwrap();
    let mut sent = 0;
    until_async("every worker to have had a task", async || {
        join_all((sent..sent + 100).map(|task| lane.send(task.to_string()))).await;
        sent += 100;
        let runs = runs.lock().unwrap();
        (0..4).all(|worker| runs.values().any(|by| by.contains(&worker)))
    })
    .await;
    let runs = runs.lock().unwrap();
    assert_eq!(runs.len(), sent);
    assert!(runs.values().all(|by| by.len() == 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn standby_with_no_state_gets_just_the_unsettled_rest_of_a_round_and_then_live_mail() {
    for protection in ["quorum", "sealed"] {
        let net = Net::under(protection, 3).with("[limits]\ngap_wait = \"10m\"").started();
        let alice = connect(&net, "alice").await;
        let lane = alice.lane("bob", LaneOptions::default()).unwrap();
        join_all((0..200).map(|number| lane.send(number.to_string()))).await;
        let (first, inbox) = consumer(&net, "first", InboxOptions::default()).await;
        for number in 0..150 {
            let message = next(&inbox).await;
            match number {
                7 => {}
                8 => drop(inbox.reject(&message, "no")),
                _ => drop(inbox.ack(&message)),
            }
        }
        let (second, standby) = consumer(&net, "second", InboxOptions::default()).await;
        until_async("it to stand by", async || !standby.take_notices().is_empty()).await;
        first.close().await.unwrap();
        for number in [7].into_iter().chain(150..200) {
            let message = next(&standby).await;
            assert_eq!(message.id().number, number);
            standby.ack(&message);
        }
        second.close().await.unwrap();

        let (_third, inbox) = consumer(&net, "third", InboxOptions::default()).await;
        alice.send("bob/other", "time for it to subscribe").await.unwrap();
        lane.send("live").await.unwrap();
        assert_eq!(text(&next(&inbox).await), "live");
        assert_eq!(inbox.take_notices(), []);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn task_that_a_member_holds_stays_with_it_when_the_leader_leaves() {
    let net = Net::new(3).started();
    let alice = connect(&net, "alice").await;
    let [(leader, _), (_member, inbox)] = two_workers(&net, &alice).await;
    alice.send("bob", "long").await.unwrap();
    let long = next(&inbox).await;
    leader.close().await.unwrap();
    alice.send("bob", "next").await.unwrap();
    assert_eq!(text(&next(&inbox).await), "next");
    assert!(!long.is_cancelled());
    inbox.ack(&long).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn attempts_are_counted_across_workers_and_end_in_a_dead_letter() {
    let net = Net::new(3).started();
    let alice = connect(&net, "alice").await;
    let workers = two_workers(&net, &alice).await;
    alice.send("bob", "poison").await.unwrap();
    for attempt in 1..=5 {
        let inbox = &workers[attempt % 2].1;
        let message = next(inbox).await;
        assert_eq!(message.attempt() as usize, attempt);
        inbox.retry(&message, "it failed", Some(Default::default()));
    }
    let dead = async || net.mirror("dead list --as bob").exits(0).text().contains("it failed");
    until_async("the dead letter", dead).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn member_streams_past_its_window_and_is_cancelled_through_the_leader() {
    let net = Net::new(3).started();
    let alice = connect(&net, "alice").await;
    let [_leader, (_member, inbox)] = two_workers(&net, &alice).await;
    let stopped = Arc::new(Notify::new());
    let mut stream = alice.stream("bob", "count").await.unwrap();
    let request = next(&inbox).await;
    tokio::spawn({
        let stopped = stopped.clone();
        async move {
            while request.send_chunk("token").await.is_ok() {}
            assert!(request.is_cancelled());
            stopped.notify_one();
        }
    });
    for _ in 0..3000 {
        stream.next().await.unwrap().unwrap();
    }
    drop(stream);
    timeout(TIMEOUT, stopped.notified()).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn message_of_the_largest_size_reaches_a_member_with_its_labels() {
    let net = Net::new(3).with("[limits]\nmax_message = \"2MiB\"").started();
    let alice = connect(&net, "alice").await;
    let [_leader, (_member, inbox)] = two_workers(&net, &alice).await;
    let bytes: Vec<u8> = (0..2 << 20).map(|at| (at % 251) as u8).collect();
    let payload = Payload::from(bytes.clone()).with_header("trace", "7").unwrap();
    let sent = alice.send("bob", payload).await.unwrap();
    let message = next(&inbox).await;
    assert!(message.payload().bytes() == &bytes);
    assert_eq!((message.id(), message.headers().get("trace")), (sent.id, Some("7")));
    assert_eq!(message.sender().as_str(), "alice");
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_that_start_together_form_one_pool() {
    let net = Net::new(3).started();
    let alice = connect(&net, "alice").await;
    let states = ["a", "b", "c", "d"];
    let workers = join_all(states.map(|state| consumer(&net, state, shared()))).await;
    join_all((0..4).map(|number| alice.send("bob", number.to_string()))).await;
    let taken = join_all(workers.iter().map(|(_, inbox)| next(inbox))).await;
    let mut taken: Vec<_> = taken.iter().map(text).collect();
    taken.sort();
    assert_eq!(taken, ["0", "1", "2", "3"]);

    alice.send("bob", "last").await.unwrap();
    let (last, ..) = select_all(workers.iter().map(|(_, inbox)| Box::pin(next(inbox)))).await;
    assert_eq!(text(&last), "last");
}

#[tokio::test(flavor = "multi_thread")]
async fn worker_that_is_closed_lets_its_handler_finish_and_use_the_agent() {
    let net = Net::new(3).started();
    let alice = connect(&net, "alice").await;
    let (bob, inbox) = consumer(&net, "worker", shared()).await;
    let begun = Notify::new();
    let serving = inbox.serve(ServeOptions::default(), async |_| {
        begun.notify_one();
        until_async("the close", async || inbox.try_recv().is_err()).await;
        bob.send("carol", "news").await?;
        Ok("finished")
    });
    let closing = async {
        begun.notified().await;
        bob.close().await
    };
    let (served, closed, reply) = tokio::join!(serving, closing, alice.request("bob", "work"));
    served.unwrap();
    closed.unwrap();
    assert_eq!(text(&reply.unwrap()), "finished");
}
