//! What closing an agent or an inbox reports, and what it lets go of.

use std::sync::Arc;

use mirrornet::{CloseError, ConnectError, InboxError};
use mirrornet_common::{MAX_INBOXES, Network};
use mirrornet_harness::{Command, Net, is_rerun, until_async};
use mirrornet_receiver::ReceiveOptions;
use mirrornet_transport::{LinkHandler, LinkWaker};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::support::agents::{connect, next};

#[tokio::test]
async fn close_reports_an_acknowledgement_that_could_not_be_written() {
    // A limit on the size of files holds for a whole process, so the test needs its own.
    if !is_rerun() {
        Command::rerun_this_test(".").exits(0).prints("1 passed");
        return;
    }
    let net = Net::new(3).started();
    net.send("--wait all hello").exits(0);
    let bob = connect(&net, "bob").await;
    let inbox = bob.inbox().await.unwrap();
    let message = next(&inbox).await;

    let _not_fatal = signal(SignalKind::from_raw(Signal::XFSZ.as_raw())).unwrap();
    let usual = getrlimit(Resource::Fsize);
    setrlimit(Resource::Fsize, Rlimit { current: Some(0), ..usual }).unwrap();
    inbox.ack(&message);
    drop(inbox);
    let first = bob.close().await;
    let second = bob.close().await;
    setrlimit(Resource::Fsize, usual).unwrap();

    assert!(matches!(first, Err(CloseError::Inbox(InboxError::State(_)))), "{first:?}");
    assert!(matches!(second, Err(CloseError::Inbox(InboxError::State(_)))), "{second:?}");
    assert_eq!(net.receive(1), "hello\n");
}

#[tokio::test]
async fn closed_agent_is_not_waited_on_to_connect() {
    let net = Net::new(1).started();
    let alice = connect(&net, "alice").await;
    alice.close().await.unwrap();
    assert!(matches!(alice.connected().await, Err(ConnectError::Closed)));

    let silent = Net::new(1);
    let bob = mirrornet::Agent::builder(silent.path("topology.toml"), "bob").start().unwrap();
    let (waiting, closed) = tokio::join!(bob.connected(), bob.close());
    closed.unwrap();
    assert!(matches!(waiting, Err(ConnectError::Closed)));
}

#[tokio::test]
async fn inboxes_closed_behind_a_stalled_link_make_room_for_new_ones() {
    let network = Arc::new(Network::numbered("stalled", 1, &["bob"]).unwrap());
    let relay = network.relay_keys[0];
    let bob = "bob".parse().unwrap();
    let unused = "unused".into();
    let receivers = mirrornet_receiver::Driver::new(network, bob, unused, LinkWaker::default());
    // The link is up, and never asks for a frame.
    receivers.handle_up(relay);
    let open = |n: usize| {
        let name = Some(n.to_string().parse().unwrap());
        receivers.open(ReceiveOptions { name, in_memory: true, ..ReceiveOptions::default() })
    };
    let mut inboxes = Vec::new();
    for n in 0..MAX_INBOXES {
        inboxes.push(open(n).await.unwrap());
    }
    assert!(matches!(open(MAX_INBOXES).await, Err(InboxError::TooMany)));

    drop(inboxes);
    until_async("an inbox to be let go", async || open(MAX_INBOXES).await.is_ok()).await;
}
