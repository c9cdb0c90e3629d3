use std::{sync::Arc, time::Duration};

use mirrornet_common::{
    Frame, Network, NetworkId, Timestamp,
    frame::{Code, Hello, Reason},
};
use rustls::sign::CertifiedKey;
use tokio::time::{Instant, timeout};

use super::support::*;
use crate::{
    Cause, Flow, Outage,
    channel::{Channel, Disconnect},
    dial::{Plan, dial},
    failure::describe,
    greeting::read_hello,
    quic::{self, QuicStream},
    server::handshakes::{HANDSHAKES_PER_SOURCE, HandshakeQueue},
    settings::Settings,
    tls,
};

/// Presents `claimed`'s public key, and signs with another.
pub(crate) fn without_the_secret(claimed: &mirrornet_common::SecretKey) -> Arc<CertifiedKey> {
    let claimed = tls::identity(claimed);
    let held = tls::identity(&stranger());
    Arc::new(CertifiedKey::new(claimed.cert.clone(), held.key.clone()))
}

/// A server that completes handshakes with `tls`, and answers each hello with `answer`.
pub(crate) fn server(tls: rustls::ServerConfig, answer: Frame) -> std::net::SocketAddr {
    let address = "127.0.0.1:0".parse().unwrap();
    let endpoint = quic::listen(address, &relay_key(), tls.into(), &quick()).unwrap();
    let address = endpoint.local_addr();
    tokio::spawn(async move {
        while let Some(incoming) = endpoint.accept().await {
            let Ok(connection) = incoming.accept() else { continue };
            let Ok(stream) = QuicStream::establish(connection.clone()).await else { continue };
            let mut channel = Channel::new(stream);
            channel.send(answer.clone()).await.ok();
            connection.closed().await;
        }
    });
    address
}

#[tokio::test]
async fn an_unlisted_key_is_told_so_and_backs_off() {
    let relay = Relay::start();
    let settings = Settings { longest_retry: ms(10), ..quick() };
    let start = Instant::now();
    let agent = Agent::with(&[relay.address], &stranger(), settings);
    let outage = agent.first_outage().await;
    assert_eq!(outage.refusal, Some(Code::UNLISTED_KEY));
    let key = stranger().public();
    let text = format!("refused the connection: its topology does not list the key {key}");
    assert_eq!(outage.text, text);

    // Seven pauses of at least 5, 10, 20, ... ms come before the eighth attempt.
    until(|| agent.state.lock().outages.len() >= 8).await;
    assert!(start.elapsed() >= ms(635));
    assert_eq!(relay.state.lock().opened, 0);
}

#[tokio::test]
async fn another_network_is_refused() {
    let relay = Relay::of(Network { id: NetworkId::of("other"), ..network(1) });
    let outage = Agent::dial(&[relay.address]).first_outage().await;
    assert_eq!(outage.refusal, Some(Code::NETWORK));
}

#[tokio::test]
async fn an_agent_leaves_a_relay_that_greets_it_for_another_network() {
    let hello = Hello { network: NetworkId::of("other"), ..our_hello() };
    let address = server(tls::server(tls::identity(&relay_key())), Frame::Hello(hello));
    let outage = Agent::dial(&[address]).first_outage().await;
    assert!(outage.text.ends_with("another network"), "{outage}");
    assert_eq!(outage.refusal, None);
}

#[tokio::test]
async fn another_version_in_the_hello_is_refused() {
    let relay = Relay::start();
    let mut channel = ungreeted(relay.address).await;
    write(&mut channel, b"\0\0\0\x07\x80\0\x02next").await;
    let reason = goodbye(&mut channel).await;
    assert_eq!(reason.code, Code::VERSION);
    assert!(reason.text.contains("version 2"), "{reason}");
}

#[tokio::test]
async fn another_alpn_is_reported_as_another_version() {
    let mut tls = tls::server(tls::identity(&relay_key()));
    tls.alpn_protocols = vec!["mirror/2".into()];
    let outage = Agent::dial(&[server(tls, Frame::Hello(our_hello()))]).first_outage().await;
    assert_eq!(outage.refusal, Some(Code::VERSION));
    assert!(outage.text.ends_with("does not speak mirror/1"), "{outage}");
}

#[tokio::test]
async fn a_wrong_clock_is_given_its_offset_and_direction() {
    let relay = Relay::start();
    let now = our_hello().clock.0;
    for (clock, minutes, direction) in [
        (now + 630_000, "is 10m ", "ahead of"),
        (now - 600_000, "is 10m", "behind"),
        (u64::MAX, "years", "ahead of"),
    ] {
        let mut channel = ungreeted(relay.address).await;
        channel.send(Frame::Hello(Hello { clock: Timestamp(clock), ..our_hello() })).await.unwrap();
        let reason = goodbye(&mut channel).await;
        assert_eq!(reason.code, Code::CLOCK);
        assert!(reason.text.contains(minutes) && reason.text.contains(direction), "{reason}");

        let Cause::Clock { offset_ms } = describe(&Disconnect::ByPeer(reason), relay.address).cause
        else {
            panic!("the cause is not the clock")
        };
        let error = offset_ms.map(|offset| (offset - (now as i64 - clock as i64)).abs());
        assert!(error.map_or(clock == u64::MAX, |error| error < 30_000), "{offset_ms:?}");
    }
}

#[tokio::test]
async fn connections_are_limited_for_each_agent_and_in_all() {
    let mut network = network(1);
    network.limits.connections = 3;
    network.limits.agent_connections = 2;
    let relay = Relay::of(network);
    let first = greeted(relay.address).await;
    let _second = greeted(relay.address).await;
    let outage = Agent::dial(&[relay.address]).first_outage().await;
    assert_eq!(outage.refusal, Some(Code::CONNECTIONS));
    assert!(outage.text.contains("alice has reached limits.agent_connections"), "{outage}");

    let third = Agent::with(&[relay.address], &bob(), quick());
    third.up(0).await;
    let fourth = Agent::with(&[relay.address], &bob(), quick());
    let outage = fourth.first_outage().await;
    assert!(outage.text.ends_with("limits.connections, which is 3"), "{outage}");
    drop(first);
    fourth.up(0).await;
}

#[tokio::test]
async fn a_relay_with_another_key_is_not_spoken_to() {
    let address = server(tls::server(tls::identity(&stranger())), Frame::Hello(our_hello()));
    let outage = Agent::dial(&[address]).first_outage().await;
    let text = format!("presented a key that is not the one in the topology at {address}");
    assert_eq!(outage, Outage::new(Cause::WrongKey, text));
}

#[tokio::test]
async fn a_relay_must_hold_the_secret_of_the_key_it_presents() {
    let address = server(tls::server(without_the_secret(&relay_key())), Frame::Hello(our_hello()));
    let agent = Agent::dial(&[address]);
    until(|| agent.link_state(0) != crate::LinkState::Connecting).await;
    assert_eq!(agent.state.lock().ups, 0);
    assert!(agent.first_outage().await.text.starts_with("failed the handshake"));
}

#[tokio::test]
async fn an_agent_must_hold_the_secret_of_the_key_it_presents() {
    let relay = Relay::start();
    let tls = tls::client(without_the_secret(&alice()), relay_key().public());
    // In TLS 1.3 a client finishes its handshake before the server has judged it.
    let (stream, _) =
        dial(&relay.address.to_string(), tls, Plan::QuicOnly, &quick()).await.unwrap();
    let mut channel = Channel::new(stream);
    channel.send(Frame::Hello(our_hello())).await.ok();
    assert!(matches!(soon(read_hello(&mut channel)).await, Err(Disconnect::Lost(_))));
    assert_eq!(relay.state.lock().opened, 0);
}

#[tokio::test]
async fn a_broken_frame_ends_the_connection() {
    let relay = Relay::start();
    let second_hello = Frame::Hello(our_hello()).encode().to_vec();
    for bytes in [b"\0\0\0\0", &b"\xff\xff\xff\xff"[..], b"\0\0\0\x01\xfe", b"\0\0\0\x02\x82\0"]
        .into_iter()
        .chain([&second_hello[..]])
    {
        let mut channel = greeted(relay.address).await;
        write(&mut channel, bytes).await;
        assert_eq!(goodbye(&mut channel).await.code, Code::PROTOCOL);
        assert!(relay.state.lock().open.is_empty());
    }
}

#[tokio::test]
async fn the_first_frame_is_a_short_hello_that_comes_in_time() {
    let settings = Settings { hello: ms(1000), ..quick() };
    let relay = Relay::with("127.0.0.1:0".parse().unwrap(), network(1), settings);
    let ping = Frame::Ping(1).encode().to_vec();
    for (bytes, why) in [(&ping[..], "before"), (b"\0\x01\0\0", "too long"), (b"\0", "in time")] {
        let mut channel = ungreeted(relay.address).await;
        write(&mut channel, bytes).await;
        let reason = goodbye(&mut channel).await;
        assert!(reason.code == Code::PROTOCOL && reason.text.contains(why), "{reason}");
    }
    assert_eq!(relay.state.lock().opened, 0);
}

#[tokio::test]
async fn a_peer_that_is_not_greeted_cannot_send_much() {
    let relay = Relay::start();
    let mut channel = ungreeted(relay.address).await;
    let Err(Disconnect::Lost(_)) = soon(channel.send(put(0, 32 << 10))).await else {
        panic!("the relay took the whole frame");
    };
}

#[tokio::test]
async fn a_relays_goodbye_arrives_escaped_and_a_backlog_is_no_refusal() {
    for (code, refusal) in [(Code::BACKLOG, None), (Code(999), Some(Code(999)))] {
        let relay = Relay::start();
        let agent = Agent::dial(&[relay.address]);
        agent.up(0).await;
        relay.tell(|conn| conn.flow = Flow::Close(Reason::new(code, "go\naway")));
        let outage = agent.first_outage().await;
        assert_eq!(outage.refusal, refusal);
        assert!(outage.text.ends_with(r"the connection: go\naway"), "{outage}");
    }
}

#[tokio::test]
async fn one_source_cannot_take_every_handshake() {
    let mut queue = HandshakeQueue::new();
    let mut join = |address: String| queue.join(address.parse().unwrap()).unwrap();
    let crowd: Vec<_> =
        (0..=HANDSHAKES_PER_SOURCE).map(|n| join(format!("2001:db8::{n}"))).collect();
    let other = join("2001:db8:1::1".into());
    let mut turns = Vec::new();
    for place in &crowd[1..] {
        turns.push(place.turn().await);
    }
    assert!(queue.is_under_pressure());
    assert!(timeout(Duration::ZERO, crowd[0].turn()).await.is_err());
    drop(soon(other.turn()).await);
    turns.pop();
    drop(soon(crowd[0].turn()).await);
}
