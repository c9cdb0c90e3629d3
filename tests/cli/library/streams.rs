//! Streamed replies, cancelling and headers, in the library.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::{FutureExt, future::join_all};
use mirrornet::{
    Agent, HandlerError, Inbox, Message, Payload, ReplyStream, RequestError, RequestOptions,
    ServeOptions,
};
use mirrornet_harness::{FakeClock, Net, TIMEOUT, random_bytes, until_async};
use tokio::{runtime::Handle, sync::mpsc};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::support::agents::{connect, next, pair, text};

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_streams_are_whole_while_one_relay_tampers_and_another_is_killed() {
    /// More than a window.
    const CHUNKS: usize = 1100;
    let mut net = Net::new(5);
    let _liar = net.start_adversary(&[2], "tamper");
    net.start([1, 3, 4, 5]);
    let alice = connect(&net, "alice").await;
    let bob = connect(&net, "bob").await;
    let inbox = bob.inbox().await.unwrap();
    let count = async |request: Message| {
        for n in 0..CHUNKS {
            request.send_chunk(format!("{} {n}", text(&request))).await?;
        }
        Ok(())
    };
    let read = AtomicUsize::new(0);
    let readers = join_all((0..100).map(async |id| {
        let mut chunks = stream(&alice, id.to_string()).await;
        for n in 0..CHUNKS {
            assert_eq!(text(&chunks.next().await.unwrap().unwrap()), format!("{id} {n}"));
            read.fetch_add(1, SeqCst);
        }
        assert!(chunks.next().await.unwrap().is_none());
    }));
    let killer = async {
        until_async("the streams to flow", async || read.load(SeqCst) > 0).await;
        net.kill([4]);
        assert!(read.load(SeqCst) < 100 * CHUNKS);
    };
    tokio::select! {
        _ = async { tokio::join!(readers, killer) } => {}
        ended = inbox.serve(ServeOptions::default(), count) => panic!("{ended:?}"),
    }
    assert_eq!(inbox.dissent().iter().map(|it| it.relay.as_str()).collect::<Vec<_>>(), ["r2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn reader_that_stops_holds_its_handler_at_one_window_and_no_other_call() {
    let (_net, alice, bob) = pair().await;
    let sent = Arc::new(AtomicUsize::new(0));
    let counter = sent.clone();
    let _server = serve(bob, ServeOptions::default(), async move |request| {
        while text(&request) == "endless" {
            request.send_chunk("").await?;
            counter.fetch_add(1, SeqCst);
        }
        Ok("other")
    });
    let mut stopped = stream(&alice, "endless").await;
    until_async("a full window", async || sent.load(SeqCst) >= 1024).await;
    for _ in 0..20 {
        assert_eq!(text(&ask(&alice, "ping").await.unwrap()), "other");
    }
    assert_eq!(sent.load(SeqCst), 1024);
    for _ in 0..3000 {
        stopped.next().await.unwrap().unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn large_chunks_keep_their_places_and_the_result_is_the_last() {
    let (_net, alice, bob) = pair().await;
    let chunks = [3 << 20, 1, 200_000, 0, 2].map(random_bytes);
    let script = chunks.clone();
    let _server = serve(bob, ServeOptions::default(), async move |request| {
        for chunk in script.clone() {
            request.send_chunk(chunk).await?;
        }
        Ok("done")
    });
    let mut got = stream(&alice, "").await;
    for chunk in &chunks {
        assert!(got.next().await.unwrap().unwrap().payload().bytes() == chunk);
    }
    assert_eq!(text(&got.next().await.unwrap().unwrap()), "done");
    assert!(got.next().await.unwrap().is_none());
    let joined = [chunks.concat(), b"done".to_vec()].concat();
    assert!(ask(&alice, "").await.unwrap().payload().bytes() == &joined);
}

#[tokio::test(flavor = "multi_thread")]
async fn chunks_are_joined_for_a_caller_that_wants_one_reply() {
    let (_net, alice, bob) = pair().await;
    let _server = serve(bob, ServeOptions::default(), async |request| {
        for word in text(&request).split(' ') {
            request.send_chunk(Payload::json(word).unwrap_or_else(|_| word.into())).await?;
        }
        Ok(())
    });
    assert_eq!(*ask(&alice, "a b c").await.unwrap().payload(), "abc".into());
    let array = Payload::json("[1,{},null]").unwrap();
    assert_eq!(*ask(&alice, "1 {} null").await.unwrap().payload(), array);
    let mixed = ask(&alice, "a 1").await;
    assert!(matches!(mixed, Err(RequestError::Failed(why)) if why.contains("cannot be joined")));
}

#[tokio::test(flavor = "multi_thread")]
async fn stream_ends_with_one_error_if_its_handler_fails_or_its_server_closes() {
    let (_net, alice, bob) = pair().await;
    let inbox = bob.inbox().await.unwrap();
    let handler = async |request: Message| {
        request.send_chunk("first").await?;
        if text(&request) == "hang" {
            std::future::pending::<()>().await;
        }
        Err::<(), _>(HandlerError::failed("out of tokens"))
    };
    let caller = async {
        for (how, why) in [("fail", "out of tokens"), ("hang", "stopped in mid-stream")] {
            let mut chunks = stream(&alice, how).await;
            assert_eq!(text(&chunks.next().await.unwrap().unwrap()), "first");
            if how == "hang" {
                inbox.close().await.unwrap();
            }
            let error = chunks.next().await.unwrap_err();
            assert!(matches!(&error, RequestError::Failed(it) if it.contains(why)), "{error}");
            assert!(chunks.next().await.unwrap().is_none());
        }
    };
    tokio::join!(caller, inbox.serve(ServeOptions::default(), handler)).1.unwrap();
    assert_next_is_new(&alice, &bob.inbox().await.unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn stream_is_never_spliced_from_two_runs_of_its_handler() {
    let (net, alice, bob) = pair().await;
    let mut chunks = stream(&alice, "").await;
    let inbox = bob.inbox().await.unwrap();
    next(&inbox).await.send_chunk("first run").await.unwrap();
    assert_eq!(text(&chunks.next().await.unwrap().unwrap()), "first run");
    bob.close().await.unwrap();

    let bob = connect(&net, "bob").await;
    let inbox = bob.inbox().await.unwrap();
    let again = next(&inbox).await;
    again.send_chunk("second run").await.unwrap();
    again.send_chunk("second run, continued").await.ok();
    assert!(matches!(chunks.next().await, Err(RequestError::Broken(_))));
    tokio::time::timeout(TIMEOUT, again.cancelled()).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn giving_up_stops_a_running_handler_and_spares_a_busy_server_a_waiting_one() {
    let (net, alice, bob) = pair().await;
    let (events, mut seen) = mpsc::unbounded_channel();
    let _server = serve(bob, ServeOptions::default().concurrency(1), async move |request| {
        events.send(text(&request).to_owned()).unwrap();
        let _stopped = OnDrop(events.clone());
        if text(&request) != "last" {
            std::future::pending::<()>().await;
        }
        Ok(())
    });
    let running = stream(&alice, "running").await;
    assert_eq!(seen.recv().await.unwrap(), "running");
    let waiting = stream(&alice, "waiting").await;
    // Rounds leave in order, so the request has left once this is stored.
    alice.send("carol", "marker").await.unwrap();
    drop((waiting, running));
    assert_eq!(seen.recv().await.unwrap(), "stopped");

    let twin = connect(&net, "alice").await;
    let _open = stream(&twin, "open at close").await;
    assert_eq!(seen.recv().await.unwrap(), "open at close");
    twin.close().await.unwrap();
    assert_eq!(seen.recv().await.unwrap(), "stopped");
    ask(&alice, "last").await.unwrap();
    assert_eq!(seen.recv().await.unwrap(), "last");
}

#[tokio::test(flavor = "multi_thread")]
async fn request_that_was_given_up_while_nobody_served_is_never_handled() {
    let (_net, alice, bob) = pair().await;
    let given_up = stream(&alice, "given up").await;
    alice.send("carol", "the request has left").await.unwrap();
    drop(given_up);
    alice.send("carol", "the cancel is stored").await.unwrap();
    let inbox = bob.inbox().await.unwrap();
    let _later = stream(&alice, "later").await;
    assert_eq!(text(&next(&inbox).await), "later");
}

#[tokio::test(flavor = "multi_thread")]
async fn handler_is_stopped_at_the_deadline_of_a_caller_that_was_killed() {
    let (net, _alice, bob) = pair().await;
    let inbox = bob.inbox().await.unwrap();
    let request = loop {
        let _caller = net.mirror("request --as alice --to bob --timeout 2s hello").start();
        if let Ok(request) = tokio::time::timeout(Duration::from_secs(5), inbox.recv()).await {
            break request.unwrap();
        }
    };
    tokio::time::timeout(TIMEOUT, request.cancelled()).await.unwrap();
}

#[tokio::test]
async fn calls_share_a_round_and_one_that_is_withdrawn_or_expires_takes_no_other_with_it() {
    let (mut net, alice, bob) = pair().await;
    let inbox = bob.inbox().await.unwrap();
    let echo = async { bob.reply(&next(&inbox).await, "").await.unwrap() };
    tokio::join!(ask(&alice, "opens the inbox for replies"), echo).0.unwrap();

    // The links run on this thread, so all three are queued before any leaves.
    let first = stream(&alice, "first").await;
    let withdrawn = stream(&alice, "withdrawn").await;
    let last = stream(&alice, "last").await;
    drop(withdrawn);
    let got = [next(&inbox).await, next(&inbox).await];
    assert_eq!(got.each_ref().map(text), ["first", "last"]);
    assert_eq!(got[0].digest(), got[1].digest());
    drop((first, last));

    // Both timeouts round up to one lane's time to live.
    let ask_within = |seconds: f64, words| {
        let options = RequestOptions::default().timeout(Duration::from_secs_f64(seconds));
        alice.stream_with("bob/late", words, options)
    };
    let Some(clock) = FakeClock::find() else { return };
    let _brief = ask_within(65.0, "brief").await.unwrap();
    let _long = ask_within(125.0, "long").await.unwrap();
    alice.send("carol", "both are stored").await.unwrap();
    net.kill(1..=5);
    net.start_with(1..=5, |net, r| clock.shift(net.relay(r), "+66"));
    let late = clock.shift(net.recv("--inbox late --count 1"), "+66");
    assert_eq!(late.exits(0).text(), "long\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_on_a_shared_lane_follow_the_plain_messages_before_them() {
    let (_net, alice, bob) = pair().await;
    let inbox = bob.inbox().await.unwrap();
    let mut calls = Vec::new();
    for n in 0..12 {
        // A small request would overtake a large message if it could.
        let plain = alice.submit("bob", random_bytes(if n % 3 == 0 { 2 << 20 } else { 1 }));
        let plain = plain.await.unwrap();
        if n % 2 == 0 {
            plain.await.unwrap();
        }
        calls.push(stream(&alice, "request").await);
    }
    let mut lead = 0;
    for _ in 0..24 {
        lead += if next(&inbox).await.reply_to().is_none() { 1 } else { -1 };
        assert!(lead >= 0);
    }
}

#[tokio::test]
async fn large_calls_that_fill_the_sender_leave_room_for_a_small_one() {
    let (mut net, alice, _bob) = pair().await;
    let _first = stream(&alice, "opens the inbox for replies").await;
    net.kill(1..=5);
    let large = Payload::from(vec![0; 60 << 20]);
    let _large = join_all((0..5).map(|_| stream(&alice, large.clone()))).now_or_never().unwrap();
    assert!(stream(&alice, large).now_or_never().is_none());
    assert!(stream(&alice, "small").now_or_never().is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn stream_whose_handler_cannot_send_its_own_reply_still_ends() {
    let (_net, alice, bob) = pair().await;
    let inbox = bob.inbox().await.unwrap();
    let handler = async |request: Message| {
        request.send_chunk("first").await?;
        bob.reply(&request, vec![0; 65 << 20]).await?;
        Ok(())
    };
    let caller = async {
        let mut chunks = stream(&alice, "").await;
        chunks.next().await.unwrap();
        let error = chunks.next().await.unwrap_err();
        assert!(
            matches!(&error, RequestError::Failed(it) if it.contains("max_message")),
            "{error}"
        );
        inbox.close().await.unwrap();
    };
    tokio::join!(caller, inbox.serve(ServeOptions::default(), handler)).1.unwrap();
}

#[tokio::test]
async fn headers_reach_the_receiver_and_are_left_behind_by_a_forward() {
    let (_net, alice, bob) = pair().await;
    let inbox = bob.inbox().await.unwrap();
    let server = async {
        let request = next(&inbox).await;
        assert_eq!(request.headers().iter().collect::<Vec<_>>(), [("tenant", "å\n")]);
        bob.reply(&request, Payload::from(&request).with_header("cost", "3").unwrap()).await
    };
    let request = Payload::from("hello").with_header("tenant", "å\n").unwrap();
    let reply = tokio::join!(ask(&alice, request), server).0.unwrap();
    assert_eq!(reply.headers().iter().collect::<Vec<_>>(), [("cost", "3")]);
}

struct OnDrop(mpsc::UnboundedSender<String>);

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.send("stopped".into()).ok();
    }
}

/// Serves the agent's own address on a thread, since a handler's future need not be `Send`.
fn serve<R: Into<Payload>>(
    agent: Agent,
    options: ServeOptions,
    handler: impl AsyncFn(Message) -> Result<R, HandlerError> + Send + 'static,
) -> DropGuard {
    let stop = CancellationToken::new();
    let guard = stop.clone().drop_guard();
    let runtime = Handle::current();
    tokio::task::spawn_blocking(move || {
        let serving = async { agent.inbox().await?.serve(options, handler).await };
        runtime.block_on(stop.run_until_cancelled(serving)).transpose().unwrap();
    });
    guard
}

async fn assert_next_is_new(sender: &Agent, inbox: &Inbox) {
    sender.send("bob", "new").await.unwrap();
    assert_eq!(text(&next(inbox).await), "new");
}

async fn stream(caller: &Agent, payload: impl Into<Payload>) -> ReplyStream {
    caller.stream_with("bob", payload, RequestOptions::default().timeout(TIMEOUT)).await.unwrap()
}

async fn ask(caller: &Agent, payload: impl Into<Payload>) -> Result<Message, RequestError> {
    caller.request_with("bob", payload, RequestOptions::default().timeout(TIMEOUT)).await
}
