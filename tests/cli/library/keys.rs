//! Idempotency keys in the library: sends that are repeated, and calls that are rejoined.

use std::{
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use mirrornet::{
    Agent, HandlerError, Inbox, LaneOptions, Message, Payload, ReplyStream, RequestError,
    RequestOptions, ServeOptions, Wait,
};
use mirrornet_harness::{Net, TIMEOUT, until_async};
use tokio::sync::Notify;

use crate::support::{
    agents::{connect, next, text},
    metrics::MetricsEndpoint,
};

/// More than two windows, so that the handler needs credit from both of its callers.
const CHUNKS: usize = 2500;

#[tokio::test(flavor = "multi_thread")]
async fn repeated_send_is_delivered_once_even_if_its_consumer_restarts() {
    let net = Net::new(3).started();
    let alice = connect(&net, "alice").await;
    let delivered = LaneOptions::default().wait(Wait::Delivered).timeout(TIMEOUT);
    for expected in [&["first", "last"][..], &["last"]] {
        let bob = connect(&net, "bob").await;
        let inbox = bob.inbox().await.unwrap();
        let sender = async {
            for payload in [keyed("first"), keyed("repeat"), "last".into()] {
                alice.send_with("bob", payload, delivered.clone()).await.unwrap();
            }
        };
        let consumer = async {
            for &words in expected {
                let message = next(&inbox).await;
                assert_eq!(text(&message), words);
                inbox.ack(&message).await.unwrap();
            }
        };
        tokio::join!(sender, consumer);
        bob.close().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn request_that_timed_out_is_rejoined_and_then_has_ended() {
    on_both_topologies(async |net, _| {
        let alice = connect(net, "alice").await;
        let bob = connect(net, "bob").await;
        let inbox = bob.inbox().await.unwrap();
        let runs = AtomicUsize::new(0);
        let may_finish = Notify::new();
        let handler = async |_: Message| {
            runs.fetch_add(1, SeqCst);
            may_finish.notified().await;
            Ok("result")
        };
        serve_during(&inbox, handler, async {
            // On a busy machine a request can expire before it starts, which leaves its key free.
            until_async("the handler to start", async || {
                let error = ask(&alice, Duration::from_millis(300)).await.unwrap_err();
                assert!(matches!(error, RequestError::TimedOut { .. }), "{error}");
                runs.load(SeqCst) > 0
            })
            .await;
            let (reply, ()) = tokio::join!(ask(&alice, TIMEOUT), async { may_finish.notify_one() });
            assert_eq!(text(&reply.unwrap()), "result");
            assert_has_ended(&alice).await;
        })
        .await;
        assert_eq!(runs.load(SeqCst), 1);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn result_waits_for_its_caller_after_both_agents_have_exited() {
    on_both_topologies(async |net, _| {
        let alice = connect(net, "alice").await;
        let bob = connect(net, "bob").await;
        let inbox = bob.inbox().await.unwrap();
        let (reply, request) = tokio::join!(ask(&alice, TIMEOUT), async {
            let request = next(&inbox).await;
            alice.close().await.unwrap();
            request
        });
        assert!(reply.is_err());
        bob.reply(&request, "result").await.unwrap();
        inbox.ack(&request).await.unwrap();
        bob.close().await.unwrap();

        let alice = connect(net, "alice").await;
        assert_eq!(text(&ask(&alice, TIMEOUT).await.unwrap()), "result");
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn stream_resumes_at_the_first_unfinished_chunk_and_leaves_no_mail() {
    on_both_topologies(async |net, relays| {
        let bob = connect(net, "bob").await;
        let inbox = bob.inbox().await.unwrap();
        let runs = AtomicUsize::new(0);
        let handler = async |request: Message| {
            runs.fetch_add(1, SeqCst);
            for n in 0..CHUNKS {
                request.send_chunk(n.to_string()).await?;
            }
            Ok(())
        };
        serve_during(&inbox, handler, async {
            // A caller has not finished with its last chunk, since it has not asked for the next.
            for numbers in [0..701, 700..2401, 2400..CHUNKS] {
                let alice = connect(net, "alice").await;
                let mut chunks = stream(&alice).await;
                for n in numbers.clone() {
                    assert_eq!(text(&chunks.next().await.unwrap().unwrap()), n.to_string());
                }
                if numbers.end == CHUNKS {
                    assert!(chunks.next().await.unwrap().is_none());
                }
                alice.close().await.unwrap();
            }
            until_no_mail(relays).await;
            let alice = connect(net, "alice").await;
            let ended = stream(&alice).await.next().await;
            assert!(matches!(ended, Err(RequestError::AlreadyEnded)), "{ended:?}");
        })
        .await;
        assert_eq!(runs.load(SeqCst), 1);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn dropped_call_cancels_its_handler_and_has_ended() {
    on_both_topologies(async |net, _| {
        let alice = connect(net, "alice").await;
        let bob = connect(net, "bob").await;
        let inbox = bob.inbox().await.unwrap();
        let dispatcher = inbox.dispatcher(ServeOptions::default()).unwrap();
        let attempt = tokio::select! {
            reply = ask(&alice, TIMEOUT) => panic!("{reply:?}"),
            attempt = dispatcher.next() => attempt.unwrap(),
        };
        tokio::time::timeout(TIMEOUT, attempt.message().cancelled()).await.unwrap();
        drop(attempt);
        let error = tokio::select! {
            reply = ask(&alice, TIMEOUT) => reply.unwrap_err(),
            attempt = dispatcher.next() => panic!("{attempt:?}"),
        };
        // The first call waits only for `grace` to take the handler's last word.
        let was_given_up = matches!(&error, RequestError::Failed(why) if why.contains("gave"));
        assert!(was_given_up || matches!(error, RequestError::AlreadyEnded), "{error}");
    })
    .await;
}

/// Runs a test on an open network, and on one where nobody may write to alice unasked.
async fn on_both_topologies(test: impl AsyncFn(&Net, &[MetricsEndpoint])) {
    for rule in ["", "may_receive_from = []"] {
        let net = Net::new(3);
        net.add_to_entry("alice", rule);
        let (_running, relays): (Vec<_>, Vec<_>) =
            (1..=3).map(|relay| MetricsEndpoint::start(net.relay(relay))).unzip();
        test(&net, &relays).await;
    }
}

async fn serve_during<R: Into<Payload>>(
    inbox: &Inbox,
    handler: impl AsyncFn(Message) -> Result<R, HandlerError>,
    caller: impl Future<Output = ()>,
) {
    tokio::select! {
        ended = inbox.serve(ServeOptions::default(), handler) => panic!("{ended:?}"),
        () = caller => {}
    }
}

async fn until_no_mail(relays: &[MetricsEndpoint]) {
    let is_empty =
        |relay: &MetricsEndpoint| relay.value("mirror_relay_backlog_rounds") == Some(0.0);
    until_async("the relays to have no mail", async || relays.iter().all(is_empty)).await;
}

/// It would time out instead if the caller were not told.
async fn assert_has_ended(caller: &Agent) {
    let ended = ask(caller, TIMEOUT).await;
    assert!(matches!(ended, Err(RequestError::AlreadyEnded)), "{ended:?}");
}

async fn ask(caller: &Agent, timeout: Duration) -> Result<Message, RequestError> {
    caller.request_with("bob", keyed("job"), RequestOptions::default().timeout(timeout)).await
}

async fn stream(caller: &Agent) -> ReplyStream {
    let options = RequestOptions::default().timeout(TIMEOUT);
    caller.stream_with("bob", keyed("job"), options).await.unwrap()
}

fn keyed(words: &str) -> Payload {
    Payload::from(words).with_idempotency_key("job-42".parse().unwrap())
}
