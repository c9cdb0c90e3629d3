//! Links over TCP keep the promises of links over QUIC.

use std::{
    net::{SocketAddr, UdpSocket},
    sync::Arc,
};

use mirrornet_common::{
    Frame,
    frame::{Code, Reason},
};
use mirrornet_harness::{Proxy, ReservedAddress};
use tokio::{
    io::AsyncReadExt,
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsAcceptor;

use super::{pumping::mixed, refusals::without_the_secret, support::*};
use crate::{
    Cause, Flow, Outage, Via,
    channel::{Channel, Disconnect},
    dial::{Plan, dial},
    greeting::read_hello,
    server::handshakes::HANDSHAKES_PER_SOURCE,
    settings::Settings,
    tls,
};

/// Short enough to wait out, and long enough for a busy machine.
fn short_idle() -> Settings {
    Settings { idle: ms(3500), ..racing() }
}

/// Waits until `relay` has dropped a new connection for sending no keep-alive.
async fn outlast_idle_timeout(relay: &Relay) {
    let mut control = greeted_by(Plan::TcpOnly, relay.address).await;
    soon(control.stream.closed()).await;
}

async fn over_tcp(relay: &Relay, settings: Settings) -> (Proxy, Agent) {
    let path = Proxy::with_udp_blocked(relay.address);
    let agent = Agent::with(&[path.address()], &alice(), settings);
    agent.up(0).await;
    (path, agent)
}

/// What an agent makes of a port where UDP is silent and TCP is served with `tls`.
async fn outage_at(tls: rustls::ServerConfig) -> (Outage, SocketAddr) {
    let reserved = ReservedAddress::reserve();
    let address = reserved.get();
    let _silent = UdpSocket::bind(address).unwrap();
    let port = TcpListener::bind(address).await.unwrap();
    let acceptor = TlsAcceptor::from(Arc::new(tls));
    tokio::spawn(async move {
        let mut held = Vec::new();
        while let Ok((socket, _)) = port.accept().await {
            held.push(acceptor.accept(socket).await);
        }
    });
    let agent = Agent::with(&[address], &alice(), Settings { handshake: ms(2000), ..racing() });
    (agent.first_outage().await, address)
}

#[tokio::test]
async fn with_udp_blocked_frames_of_every_size_go_there_and_back_in_order() {
    let relay = Relay::start();
    relay.state.lock().echoes = true;
    let (path, agent) = over_tcp(&relay, racing()).await;
    let frames = mixed(180);
    agent.send(0, frames.clone());
    until(|| agent.state.lock().frames.len() == frames.len()).await;
    assert!(agent.state.lock().frames == frames);
    assert_eq!(relay.state.lock().open.values().next().unwrap().agent, "alice");

    let info = agent.connection(0).unwrap();
    assert_eq!(info.via, Via::Tcp);
    assert_eq!(info.udp.unwrap().text, format!("did not answer at {}", path.address()));
    assert!(agent.state.lock().outages.is_empty());
}

#[tokio::test]
async fn a_relay_must_prove_the_pinned_key() {
    let ((other, address), (forged, _)) = tokio::join!(
        outage_at(tls::server(tls::identity(&stranger()))),
        outage_at(tls::server(without_the_secret(&relay_key()))),
    );
    let text = "over TCP presented a key that is not the one in the topology";
    assert_eq!(other.text, format!("did not answer at {address} over UDP, and {text}"));
    assert_eq!(other.cause, Cause::WrongKey);
    assert!(forged.text.contains("TCP failed: invalid peer certificate"), "{forged}");
}

#[tokio::test]
async fn another_service_on_the_tcp_port_is_no_refusal() {
    let speaking = |protocols: &[&str]| {
        let mut tls = tls::server(tls::identity(&relay_key()));
        tls.alpn_protocols = protocols.iter().map(|&protocol| protocol.into()).collect();
        outage_at(tls)
    };
    let outages: [_; 2] = tokio::join!(speaking(&["h2"]), speaking(&[])).into();
    for (outage, _) in outages {
        assert!(outage.text.ends_with("does not speak mirror/1"), "{outage}");
        assert_eq!((outage.cause, outage.refusal), (Cause::Unreachable, None));
    }
}

#[tokio::test]
async fn an_agent_must_prove_a_listed_key() {
    let relay = Relay::start();
    let tls = tls::client(without_the_secret(&alice()), relay_key().public());
    let (connection, _) =
        dial(&relay.address.to_string(), tls, Plan::TcpOnly, &quick()).await.unwrap();
    let mut channel = Channel::new(connection);
    channel.send(Frame::Hello(our_hello())).await.ok();
    assert!(matches!(soon(read_hello(&mut channel)).await, Err(Disconnect::Lost(_))));

    let path = Proxy::with_udp_blocked(relay.address);
    let outage = Agent::with(&[path.address()], &stranger(), racing()).first_outage().await;
    assert_eq!((outage.cause, outage.refusal), (Cause::Unlisted, Some(Code::UNLISTED_KEY)));
    assert_eq!(relay.state.lock().opened, 0);
}

#[tokio::test]
async fn a_closed_port_is_told_from_a_silent_one() {
    let reserved = [ReservedAddress::reserve(), ReservedAddress::reserve()];
    let [silent, closed] = reserved.each_ref().map(ReservedAddress::get);
    let _udp = [UdpSocket::bind(silent).unwrap(), UdpSocket::bind(closed).unwrap()];
    let _tcp = TcpListener::bind(silent).await.unwrap();
    let settings = Settings { handshake: ms(1000), ..racing() };
    let agents = [silent, closed].map(|at| Agent::with(&[at], &alice(), settings.clone()));
    let text = format!("did not answer at {silent} over UDP or TCP");
    assert_eq!(agents[0].first_outage().await, Outage::new(Cause::Unreachable, text));
    let text = format!("did not answer at {closed} over UDP, and its TCP port is closed");
    assert_eq!(agents[1].first_outage().await, Outage::new(Cause::PortClosed, text));
}

#[tokio::test]
async fn an_idle_link_lasts_and_both_ends_notice_a_frozen_path() {
    let relay = Relay::with(ANY_PORT, network(1), short_idle());
    let (path, agent) = over_tcp(&relay, short_idle()).await;
    outlast_idle_timeout(&relay).await;
    assert_eq!(agent.state.lock().outages, []);
    assert!(agent.state.lock().frames.is_empty() && relay.frames().is_empty());

    path.freeze_tcp();
    assert_eq!(agent.first_outage().await.text, format!("stopped answering at {}", path.address()));
    until(|| relay.state.lock().open.is_empty()).await;
    path.thaw_tcp();
    agent.up(0).await;
}

#[tokio::test]
async fn a_relay_that_stops_reading_for_long_is_sent_a_bounded_amount_and_stays_up() {
    let relay = Relay::with(ANY_PORT, network(1), short_idle());
    let (_path, agent) = over_tcp(&relay, short_idle()).await;
    relay.tell(|conn| conn.flow = Flow::Paused);
    agent.send(0, vec![put(0, 512 << 10); 100]);
    outlast_idle_timeout(&relay).await;
    relay.tell(|conn| conn.outbox.push_back(put(1, 100_000).encode()));
    until(|| agent.state.lock().frames.len() == 1).await;
    assert!(
        agent.state.lock().outboxes[&key_at(0)].len() > 20,
        "frames piled up behind a stalled relay"
    );

    relay.tell(|conn| conn.flow = Flow::Open);
    relay.received(100).await;
    assert_eq!(agent.state.lock().outages, []);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_agent_that_stops_reading_is_sent_little_and_is_dropped_even_while_paused() {
    let relay = Relay::with(ANY_PORT, network(1), short_idle());
    let _stalled = greeted_by(Plan::TcpOnly, relay.address).await;
    relay.tell(|conn| {
        conn.flow = Flow::Paused;
        conn.outbox.extend(vec![put(0, 100 << 10).encode(); 100]);
    });
    let mut taken = 0;
    until(|| {
        let state = relay.state.lock();
        state.open.values().for_each(|conn| taken = 100 - conn.outbox.len());
        state.open.is_empty()
    })
    .await;
    assert!((1..=10).contains(&taken), "{taken} frames of 100 KiB were queued");
}

#[tokio::test]
async fn a_paused_connection_notices_that_its_agent_has_gone() {
    let relay = Relay::start();
    let channel = greeted_by(Plan::TcpOnly, relay.address).await;
    relay.tell(|conn| conn.flow = Flow::Paused);
    drop(channel);
    until(|| relay.state.lock().open.is_empty()).await;
}

#[tokio::test]
async fn a_goodbye_reaches_an_agent_that_is_still_writing() {
    let relay = Relay::with(ANY_PORT, network(1), Settings { goodbye: 2 * LONG, ..quick() });
    let mut channel = greeted_by(Plan::TcpOnly, relay.address).await;
    relay.tell(|conn| conn.flow = Flow::Close(Reason::new(Code::BACKLOG, "")));
    for _ in 0..40 {
        soon(channel.send(put(0, 512 << 10))).await.unwrap();
    }
    assert_eq!(goodbye(&mut channel).await.code, Code::BACKLOG);
}

#[tokio::test]
async fn the_last_frames_arrive_at_every_relay_though_the_process_exits_at_once() {
    let relays = [0, 1, 2].map(Relay::numbered);
    let mut paths = Vec::new();
    for relay in &relays {
        paths.push(Proxy::with_udp_blocked(relay.address));
    }
    // The last is still connecting when the others are up and the agent closes.
    paths[2].freeze_tcp();
    let frames: Vec<_> = (0..100).map(|number| put(number, 50_000)).collect();
    let sent = frames.clone();
    let first = relays[0].state.clone();
    let process = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let addresses: Vec<_> = paths.iter().map(Proxy::address).collect();
            let settings = Settings { head_start: ms(1000), ..racing() };
            let agent = Agent::with(&addresses, &alice(), settings);
            tokio::join!(agent.up(0), agent.up(1));
            (0..3).for_each(|relay| agent.send(relay, sent.clone()));
            let thaw = async {
                until(|| !first.lock().frames.is_empty()).await;
                paths[2].thaw_tcp();
            };
            tokio::join!(agent.close(LONG, ms(0)), thaw);
        });
    };
    soon(tokio::task::spawn_blocking(process)).await.unwrap();
    assert!(relays.iter().all(|relay| relay.frames() == frames));
}

#[tokio::test]
async fn a_relay_that_stops_says_so_and_has_its_port_again_at_once() {
    let reserved = ReservedAddress::reserve();
    let relay = Relay::at(reserved.get());
    let settings = Settings { handshake: ms(2000), ..racing() };
    let (_path, agent) = over_tcp(&relay, settings).await;
    let address = relay.address;
    // The relay closes this one first, which leaves it on the port.
    let _lingering = TcpStream::connect(address).await.unwrap();
    drop(greeted_by(Plan::TcpOnly, address).await);
    relay.stop().await;
    let _again = Relay::at(address);
    drop(greeted_by(Plan::TcpOnly, address).await);
    assert_eq!(agent.first_outage().await, Outage::new(Cause::Shutdown, "shut down"));
    agent.up(0).await;
}

#[tokio::test]
async fn a_relay_whose_tcp_port_is_taken_serves_quic_and_takes_the_port_when_it_can() {
    let reserved = ReservedAddress::reserve();
    let address = reserved.get();
    let other = TcpListener::bind(address).await.unwrap();
    let relay = Relay::at(address);
    drop(greeted(address).await);
    drop(other);
    let (_path, agent) = over_tcp(&relay, Settings { handshake: ms(500), ..racing() }).await;
    assert_eq!(agent.connection(0).unwrap().via, Via::Tcp);
}

#[tokio::test]
async fn a_relay_on_every_address_has_both_families() {
    let relay = Relay::at("[::]:0".parse().unwrap());
    for host in ["127.0.0.1", "[::1]"] {
        let address = format!("{host}:{}", relay.address.port()).parse().unwrap();
        assert_eq!(greeted_by(Plan::TcpOnly, address).await.stream.via(), Via::Tcp);
    }
    assert!(UdpSocket::bind(relay.address).is_err());
    assert!(TcpListener::bind(relay.address).await.is_err());
}

#[tokio::test]
async fn connections_of_both_kinds_count_against_one_limit() {
    let mut network = network(1);
    network.limits.agent_connections = 1;
    let relay = Relay::of(network);
    let _quic = greeted(relay.address).await;
    let mut tcp = ungreeted_by(Plan::TcpOnly, relay.address).await;
    tcp.send(Frame::Hello(our_hello())).await.unwrap();
    assert_eq!(goodbye(&mut tcp).await.code, Code::CONNECTIONS);
}

#[tokio::test]
async fn connections_that_say_nothing_hold_up_no_quic_handshake() {
    let relay = Relay::with(ANY_PORT, network(1), Settings { hello: 2 * LONG, ..quick() });
    let mut idle = Vec::new();
    for _ in 0..2 * HANDSHAKES_PER_SOURCE {
        idle.push(TcpStream::connect(relay.address).await.unwrap());
    }
    drop(greeted(relay.address).await);

    let settings = Settings { handshake: ms(300), ..quick() };
    let tls = tls::client(tls::identity(&alice()), relay_key().public());
    let waiting = dial(&relay.address.to_string(), tls, Plan::TcpOnly, &settings).await;
    assert!(waiting.is_err(), "one source got more than its share of handshakes");
    drop(idle);
    drop(greeted_by(Plan::TcpOnly, relay.address).await);
}

#[tokio::test]
async fn a_connection_that_says_nothing_is_closed() {
    let relay = Relay::with(ANY_PORT, network(1), Settings { hello: ms(100), ..quick() });
    let mut idle = TcpStream::connect(relay.address).await.unwrap();
    assert_eq!(soon(idle.read(&mut [0])).await.unwrap(), 0);
}
