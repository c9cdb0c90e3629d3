//! Request and reply in the library.

use std::{
    task::{Context, Waker},
    time::{Duration, SystemTime},
};

use futures_util::future::join_all;
use mirrornet::{Agent, LaneOptions, Message, Payload, RequestError, RequestOptions, SendError};
use mirrornet_common::Content;
use mirrornet_harness::{Net, TIMEOUT};
use mirrornet_sender::LaneExt;

use crate::support::agents::{connect, next, pair, text, until_links_are_down};

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_callers_with_one_identity_each_get_their_own_reply_and_keep_no_state() {
    let (net, alice, bob) = pair().await;
    let twin = connect(&net, "alice").await;
    let inbox = bob.inbox().await.unwrap();
    let callers = join_all((0..200).map(|n| ask([&alice, &twin][n % 2], n.to_string())));
    // Nothing is acknowledged, and nothing answered until every request is in.
    let server = async {
        let requests = join_all((0..200).map(|_| next(&inbox))).await;
        let replies = requests.iter().rev().map(|r| bob.reply(r, format!("re {}", text(r))));
        join_all(replies).await.into_iter().for_each(|sent| drop(sent.unwrap()));
    };
    let (replies, ()) = tokio::join!(callers, server);
    for (n, reply) in replies.into_iter().enumerate() {
        assert_eq!(text(&reply.unwrap()), format!("re {n}"));
    }
    tokio::try_join!(alice.close(), twin.close(), bob.close()).unwrap();
    assert!(!net.path("state/alice").exists());
}

#[tokio::test]
async fn replying_to_a_caller_that_has_gone_leaves_no_state() {
    let (net, alice, bob) = pair().await;
    let inbox = bob.inbox().await.unwrap();
    let request = tokio::select! {
        reply = ask(&alice, "farewell") => panic!("{reply:?}"),
        request = next(&inbox) => request,
    };
    alice.close().await.unwrap();
    assert!(!bob.reply(&request, "too late").await.unwrap().report.delivered());
    bob.close().await.unwrap();
    assert!(!net.path("state/bob/sent").exists());
}

#[tokio::test]
async fn reply_counts_only_from_the_agent_asked_and_for_that_request() {
    let (net, alice, bob) = pair().await;
    let carol = connect(&net, "carol").await;
    let inbox = bob.inbox().await.unwrap();
    let server = async {
        let request = next(&inbox).await;
        let options = LaneOptions::default().wait(mirrornet::Wait::Delivered).timeout(TIMEOUT);
        let answer = async |from: &Agent, in_reply_to, words: &str| {
            let lane = from.lane(&request.reply_to().unwrap().to_string(), options.clone());
            let content = Content { in_reply_to, ..Payload::from(words).into() };
            lane.unwrap().submit_content(content).await.unwrap().await
        };
        let impostor = answer(&carol, Some(request.id()), "from carol").await;
        assert!(matches!(impostor, Err(SendError::Rejected(why)) if why.contains("was asked")));
        assert!(matches!(answer(&bob, None, "no id").await, Err(SendError::Rejected(_))));
        answer(&bob, Some(request.id().lane.message(1)), "another id").await.unwrap();
        bob.reply(&request, "from bob").await.unwrap();
        bob.reply(&request, "once more").await.unwrap();
        request
    };
    let (reply, request) = tokio::join!(ask(&alice, "who?"), server);
    let reply = reply.unwrap();
    assert_eq!((text(&reply), reply.in_reply_to()), ("from bob", Some(&request.id())));
}

#[tokio::test]
async fn caller_cannot_aim_the_reply_at_a_third_agent() {
    let (_net, alice, bob) = pair().await;
    let content = Content { reply_to: "carol".parse().ok(), ..Payload::from("tell her").into() };
    let lane = alice.lane("bob", LaneOptions::default()).unwrap();
    lane.submit_content(content).await.unwrap().await.unwrap();
    let message = next(&bob.inbox().await.unwrap()).await;
    assert_eq!((text(&message), message.reply_to()), ("tell her", None));
    assert!(matches!(bob.reply(&message, "secret").await, Err(SendError::NotARequest)));
}

#[tokio::test]
async fn error_reply_and_rejection_reach_the_caller_as_errors() {
    let (_net, alice, bob) = pair().await;
    let inbox = bob.inbox().await.unwrap();
    let fail = async { bob.reply_error(&next(&inbox).await, "no\x1b[2J").await.unwrap() };
    let error = tokio::join!(ask(&alice, "one"), fail).0.unwrap_err();
    assert!(matches!(&error, RequestError::Failed(why) if why == "no\x1b[2J"));
    assert!(error.to_string().ends_with(r"no\u{1b}[2J"));

    let reject = async { inbox.reject(&next(&inbox).await, "busy").await.unwrap() };
    let error = tokio::join!(ask(&alice, "two"), reject).0.unwrap_err();
    assert!(matches!(error, RequestError::Send(SendError::Rejected(why)) if why == "busy"));
}

#[tokio::test]
async fn request_and_reply_live_only_as_long_as_the_caller_waits() {
    let (_net, alice, bob) = pair().await;
    let brief = RequestOptions::default().timeout(Duration::from_millis(300));
    let error = alice.request_with("bob", "stale", brief).await.unwrap_err();
    assert!(matches!(error, RequestError::TimedOut { acknowledged: false, .. }), "{error}");
    // The request has expired once its whole timeout has passed.
    tokio::time::sleep(Duration::from_millis(400)).await;

    let inbox = bob.inbox().await.unwrap();
    let echo = async {
        let request = next(&inbox).await;
        assert!(request.expires_at() < SystemTime::now() + TIMEOUT + Duration::from_secs(1));
        bob.reply(&request, request.payload().clone()).await.unwrap();
    };
    let reply = tokio::join!(ask(&alice, "fresh"), echo).0.unwrap();
    assert_eq!(text(&reply), "fresh");
    assert!(reply.expires_at() < SystemTime::now() + 2 * TIMEOUT);
}

#[tokio::test]
async fn acknowledged_request_still_waits_for_its_reply() {
    let (_net, alice, bob) = pair().await;
    let inbox = bob.inbox().await.unwrap();
    let server = async {
        let request = next(&inbox).await;
        inbox.ack(&request).await.unwrap();
        // Receipts keep their order, so alice has the request's once she has this one's.
        let lane = alice.lane("bob", LaneOptions::default().wait(mirrornet::Wait::Delivered));
        let marker = lane.unwrap().submit("marker").await.unwrap();
        inbox.ack(&next(&inbox).await);
        marker.await.unwrap();
        bob.reply(&request, "at last").await.unwrap();
    };
    assert_eq!(text(&tokio::join!(ask(&alice, "slow"), server).0.unwrap()), "at last");
}

#[tokio::test]
async fn cancelled_request_that_has_not_left_never_does_and_a_late_reply_is_harmless() {
    let (_net, alice, bob) = pair().await;
    let inbox = bob.inbox().await.unwrap();
    let given_up = tokio::select! {
        reply = ask(&alice, "given up") => panic!("{reply:?}"),
        request = next(&inbox) => request,
    };
    bob.reply(&given_up, "too late").await.unwrap();

    // The links run on this thread, so they get no turn before the request is dropped.
    let mut unsent = Box::pin(ask(&alice, "unsent"));
    assert!(unsent.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    drop(unsent);
    alice.send("bob", "next").await.unwrap();
    assert_eq!(text(&next(&inbox).await), "next");
}

#[tokio::test]
async fn request_that_runs_out_of_time_without_a_majority_names_the_relays() {
    let (mut net, alice, _bob) = pair().await;
    net.stop(1..=3);
    until_links_are_down(&alice, 3).await;
    let brief = RequestOptions::default().timeout(Duration::from_millis(100));
    let error = alice.request_with("bob", "anyone?", brief).await.unwrap_err();
    let RequestError::NoQuorum(relays) = error else { panic!("{error}") };
    assert!(relays[..3].iter().all(|relay| relay.problem.is_some()));
}

#[tokio::test]
async fn request_that_cannot_be_sent_says_why() {
    let net = Net::new(3).with("[limits]\nmax_message = 99\nmailbox_rounds = 1").started();
    let alice = connect(&net, "alice").await;
    let why = async |to, payload: String| match alice.request(to, payload).await {
        Err(RequestError::Send(error)) => error,
        other => panic!("{other:?}"),
    };
    assert!(matches!(why("bob/", "".into()).await, SendError::BadAddress(_)));
    assert!(matches!(why("dave", "".into()).await, SendError::UnknownAgent(_)));
    assert!(matches!(why("bob", "x".repeat(100)).await, SendError::TooLarge { .. }));
    alice.send("bob", "fills the mailbox").await.unwrap();
    assert!(matches!(why("bob", "".into()).await, SendError::Refused(_)));

    let (waiting, closed) = tokio::join!(why("carol", "".into()), alice.close());
    closed.unwrap();
    assert!(matches!(waiting, SendError::Closed));
    assert!(matches!(why("carol", "".into()).await, SendError::Closed));
}

#[tokio::test]
async fn request_past_the_limit_is_refused_until_another_ends() {
    let net = Net::new(1);
    let alice = Agent::builder(net.topology(), "alice").start().unwrap();
    let mut cx = Context::from_waker(Waker::noop());
    let mut start = || {
        let mut request = Box::pin(alice.request("bob", ""));
        request.as_mut().poll(&mut cx).is_pending().then_some(request)
    };
    let mut waiting: Vec<_> = (0..16_384).map(|_| start().unwrap()).collect();
    assert!(matches!(alice.request("bob", "").await, Err(RequestError::TooMany)));
    waiting.pop();
    assert!(start().is_some());
}

#[tokio::test]
async fn one_send_to_several_addresses_has_an_outcome_for_each() {
    let (net, alice, bob) = pair().await;
    let outcomes = alice.send_each(&["bob", "dave", "carol/news"], "all hands").await;
    let [Ok(to_bob), Err(SendError::UnknownAgent(_)), Ok(_)] = &outcomes[..] else {
        panic!("{outcomes:?}")
    };
    assert_eq!(next(&bob.inbox().await.unwrap()).await.id(), to_bob.id);
    assert_eq!(net.mirror("recv --as carol --inbox news --count 1").exits(0).text(), "all hands\n");
}

async fn ask(caller: &Agent, payload: impl Into<Payload>) -> Result<Message, RequestError> {
    caller.request_with("bob", payload, RequestOptions::default().timeout(TIMEOUT)).await
}
