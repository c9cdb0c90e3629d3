//! One real end of a tunnel, and at the other an agent that sends packets of the test's choosing.
//! It stands for whatever could repeat or drop messages beneath the tunnel.

use std::{
    fs,
    io::{ErrorKind, Write},
    time::Duration,
};

use mirrornet::{Agent, Inbox, InboxOptions, LaneOptions, SendError, Wait};
use mirrornet_harness::{Net, TIMEOUT, random_bytes};
use mirrornet_tunnel::wire::{Body, FIRST_WINDOW, Features, Nonce, Packet};
use tokio::{runtime::Runtime, time::timeout};

use crate::support::tunnel::{LONG_TIMEOUT, TunnelListener, Upstream};

/// A server takes a session's packets at this inbox too, which outlasts its private one.
const WEB: &str = "bob/web";

#[test]
fn a_replayed_conversation_reaches_the_upstream_once_even_if_the_server_forgets_everything() {
    let net = Net::up();
    let upstream = Upstream::new();
    let server = upstream.serve(&net, "web", LONG_TIMEOUT);
    let alice = ScriptedPeer::new(&net, "alice", "back");
    let session = alice.greet();
    let conversation = [Body::Open(1), Body::Data(1, b"pay 5")];
    alice.send(WEB, session, 0, &conversation).unwrap();
    let mut served = upstream.accept();
    served.reads("pay 5");
    alice.send(WEB, session, 1, &conversation[1..]).unwrap();
    assert_eq!(served.is_reset(), b"");

    drop(server);
    fs::remove_dir_all(net.path("state/bob")).unwrap();
    let _server = upstream.serve(&net, "web", LONG_TIMEOUT);
    let fresh = alice.greet();
    assert!(rejection(alice.send(WEB, session, 0, &conversation)).contains("no such session"));
    alice.send(WEB, fresh, 0, &[Body::Open(1), Body::Data(1, b"fresh")]).unwrap();
    upstream.accept().reads("fresh");
    upstream.assert_not_called();
}

#[test]
fn a_gap_a_reused_stream_or_data_past_its_bounds_resets_the_upstream() {
    let net = Net::up();
    let upstream = Upstream::new();
    let mut server = upstream.serve(&net, "web", LONG_TIMEOUT);
    let alice = ScriptedPeer::new(&net, "alice", "back");
    let too_much = random_bytes(FIRST_WINDOW + 1);
    for (number, body, complaint) in [
        (2, Body::Finish(1), "a message was lost"),
        (1, Body::Open(1), "it reused a stream"),
        (1, Body::Data(1, &too_much), "it sent data without credit"),
    ] {
        let session = alice.greet();
        alice.send(WEB, session, 0, &[Body::Open(1)]).unwrap();
        let mut served = upstream.accept();
        alice.send(WEB, session, number, &[body]).unwrap();
        assert_eq!(served.is_reset(), b"");
        server.says(complaint);
    }
    upstream.assert_not_called();
}

#[test]
fn another_allowed_agent_cannot_speak_in_a_session() {
    let net = Net::up();
    let upstream = Upstream::new();
    let _server = upstream.serve(&net, "web", &format!("--allow carol {LONG_TIMEOUT}"));
    let [alice, carol] = ["alice", "carol"].map(|name| ScriptedPeer::new(&net, name, "back"));
    let session = alice.greet();
    alice.send(WEB, session, 0, &[Body::Open(1)]).unwrap();
    rejection(carol.send(WEB, session, 1, &[Body::Data(1, b"carol")]));
    alice.send(WEB, session, 1, &[Body::Data(1, b"alice")]).unwrap();
    upstream.accept().reads("alice");
}

#[test]
fn a_listener_hears_only_the_agent_that_it_dialled_and_only_in_this_session() {
    let net = Net::up();
    let [web, carol] = ["bob", "carol"].map(|name| ScriptedPeer::new(&net, name, "web"));
    let listener = TunnelListener::start(&net, &format!("--as alice --to bob/web {LONG_TIMEOUT}"));
    let (back, hello) = web.wait_for(|packet| match packet.body {
        Body::Hello(inbox) => Some((format!("alice/{inbox}"), packet.session)),
        _ => None,
    });
    let session = Nonce(1);
    let old = Nonce(2);
    let bob = ScriptedPeer::new(&net, "bob", "private");
    let welcome = |hello| [Body::Welcome(hello, "private".parse().unwrap(), Features::NONE)];
    rejection(carol.send(&back, session, 0, &welcome(hello)));
    rejection(bob.send(&back, old, 0, &welcome(old)));
    bob.send(&back, session, 0, &welcome(hello)).unwrap();

    // The client's first bytes come although nothing has answered its open.
    let mut client = listener.connect();
    client.send("first");
    bob.wait_for(|packet| (packet.body == Body::Data(1, b"first")).then_some(()));
    rejection(carol.send(&back, session, 1, &[Body::Data(1, b"carol")]));
    rejection(bob.send(&back, old, 1, &[Body::Data(1, b"old")]));
    bob.send(&back, session, 1, &[Body::Data(1, b"bob")]).unwrap();
    client.reads("bob");
    bob.send(&back, session, 3, &[Body::Finish(1)]).unwrap();
    assert_eq!(client.is_reset(), b"");
}

#[test]
fn connect_does_not_wait_for_a_server_that_never_says_it_has_connected() {
    let net = Net::up();
    let bob = ScriptedPeer::new(&net, "bob", "web");
    let listener =
        TunnelListener::start(&net, &format!("--as alice --proxy a.test=bob/web {LONG_TIMEOUT}"));
    let (back, hello) = bob.wait_for(|packet| match packet.body {
        Body::Hello(inbox) => Some((format!("alice/{inbox}"), packet.session)),
        _ => None,
    });
    let welcome = Body::Welcome(hello, "web".parse().unwrap(), Features::NONE);
    bob.send(&back, Nonce(1), 0, &[welcome]).unwrap();
    listener.connect().send("CONNECT a.test:443 HTTP/1.1\r\n\r\n").reads("HTTP/1.1 200 ");
}

#[test]
fn a_peer_that_acknowledges_nothing_makes_the_writer_wait_within_the_relays_quota() {
    let limits = "[limits]\nmax_message = '64 KiB'\nvolatile_bytes = '4 MiB'";
    let net = Net::new(3).with(limits).started();
    let upstream = Upstream::new();
    let _server = upstream.serve(&net, "web", LONG_TIMEOUT);
    let alice = ScriptedPeer::new(&net, "alice", "back");
    alice.send(WEB, alice.greet(), 0, &[Body::Open(1), Body::Credit(1, u32::MAX)]).unwrap();
    let mut writer = upstream.accept().0;
    writer.set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    let stop = (0..4096).find_map(|_| writer.write_all(&[0; 65_536]).err());
    assert_eq!(stop.unwrap().kind(), ErrorKind::WouldBlock);
}

#[test]
fn an_agent_has_only_so_many_sessions() {
    let net = Net::new(3).started();
    let upstream = Upstream::new();
    let _server = upstream.serve(&net, "web", LONG_TIMEOUT);
    let alice = ScriptedPeer::new(&net, "alice", "back");
    let hellos = vec![Body::Hello("back".parse().unwrap()); 256];
    alice.send(WEB, Nonce(0), 0, &hellos).unwrap();
    assert!(rejection(alice.send(WEB, Nonce(0), 0, &hellos[..1])).contains("256 sessions"));
}

#[track_caller]
fn rejection(result: Result<(), SendError>) -> String {
    match result {
        Err(SendError::Rejected(reason)) => reason,
        other => panic!("it was not rejected: {other:?}"),
    }
}

struct ScriptedPeer {
    inbox: Inbox,
    agent: Agent,
    runtime: Runtime,
}

impl ScriptedPeer {
    fn new(net: &Net, name: &str, inbox: &str) -> Self {
        let runtime = Runtime::new().unwrap();
        let connect = Agent::builder(net.topology(), name).timeout(TIMEOUT).connect();
        let agent = runtime.block_on(connect).unwrap();
        let inbox = agent.inbox_with(InboxOptions::default().name(inbox.parse().unwrap()));
        Self { inbox: runtime.block_on(inbox).unwrap(), agent, runtime }
    }

    /// Sends the same hello every time, and returns the session that bob gives.
    fn greet(&self) -> Nonce {
        let hello = Body::Hello(self.inbox.address().inbox.clone().unwrap());
        self.send(WEB, Nonce(7), 0, &[hello]).unwrap();
        self.wait_for(|packet| {
            let Body::Welcome(_, inbox, _) = packet.body else { return None };
            assert_ne!(inbox, "web", "that inbox's acknowledgements wait for the disk");
            Some(packet.session)
        })
    }

    /// Sends packets numbered from `first`, and waits for the other end's verdicts.
    fn send(&self, to: &str, session: Nonce, first: u64, bodies: &[Body]) -> Result<(), SendError> {
        let options = LaneOptions::default().volatile(true).wait(Wait::Delivered).timeout(TIMEOUT);
        let lane = self.agent.lane(to, options)?;
        self.runtime.block_on(async {
            let mut outcomes = Vec::new();
            for (body, number) in bodies.iter().cloned().zip(first..) {
                outcomes.push(lane.submit(Packet { session, number, body }.encode()).await?);
            }
            for outcome in outcomes {
                outcome.await?;
            }
            Ok(())
        })
    }

    /// Takes packets until `pick` finds something in one.
    fn wait_for<T>(&self, pick: impl Fn(Packet) -> Option<T>) -> T {
        let find = async {
            loop {
                let message = self.inbox.recv().await.unwrap();
                self.inbox.ack(&message);
                if let Some(found) = pick(Packet::decode(message.payload().bytes()).unwrap()) {
                    return found;
                }
            }
        };
        self.runtime.block_on(async { timeout(TIMEOUT, find).await }).unwrap()
    }
}
