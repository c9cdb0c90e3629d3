//! The hybrid key exchange, whose hello takes two QUIC packets.

use std::{net::SocketAddr, sync::Arc};

use rustls::{
    ClientConfig, ClientConnection, HandshakeKind, NamedGroup, ServerConfig, ServerConnection,
    crypto::{SupportedKxGroup, aws_lc_rs::kx_group},
    quic::{self, Version},
};
use tokio::net::UdpSocket;

use super::support::*;
use crate::{
    dial::{Plan, dial},
    server::handshakes::HANDSHAKES_PER_SOURCE,
    settings::Settings,
    tls,
};

const HYBRID: &dyn SupportedKxGroup = kx_group::X25519MLKEM768;
/// All that release 0.1 has in common with this one.
const CLASSICAL: &dyn SupportedKxGroup = kx_group::X25519;

/// An agent's own configuration, or the same with `only` one group.
fn client(only: Option<&'static dyn SupportedKxGroup>) -> ClientConfig {
    let identity = tls::identity(&alice());
    match only {
        None => tls::client(identity, key_at(0)),
        Some(group) => tls::client_with(tls::provider(vec![group]), identity, key_at(0)),
    }
}

fn server(only: Option<&'static dyn SupportedKxGroup>) -> ServerConfig {
    let identity = tls::identity(&relay_key());
    match only {
        None => tls::server(identity),
        Some(group) => tls::server_with(tls::provider(vec![group]), identity),
    }
}

#[test]
fn the_exchange_is_hybrid_unless_a_peer_lacks_it_and_no_hello_is_repeated() {
    for (agent, relay, expected) in [
        (None, None, NamedGroup::X25519MLKEM768),
        (Some(CLASSICAL), None, NamedGroup::X25519),
        (None, Some(CLASSICAL), NamedGroup::X25519),
    ] {
        let agent = Arc::new(client(agent));
        let relay = Arc::new(server(relay));
        let name = || "relay".try_into().unwrap();

        let mut hello = Vec::new();
        ClientConnection::new(agent.clone(), name()).unwrap().write_tls(&mut hello).unwrap();
        let mut over_tcp = ServerConnection::new(relay.clone()).unwrap();
        over_tcp.read_tls(&mut &hello[..]).unwrap();
        over_tcp.process_new_packets().unwrap();

        let mut hello = Vec::new();
        let dialling = quic::ClientConnection::new(agent, Version::V1, name(), vec![0]);
        dialling.unwrap().write_hs(&mut hello);
        let mut over_quic = quic::ServerConnection::new(relay, Version::V1, vec![0]).unwrap();
        over_quic.read_hs_in_space(&hello, quic::Space::Initial).unwrap();

        let outcomes = [
            (over_tcp.negotiated_key_exchange_group(), over_tcp.handshake_kind()),
            (over_quic.negotiated_key_exchange_group(), over_quic.handshake_kind()),
        ];
        for (group, kind) in outcomes {
            assert_eq!((group.unwrap().name(), kind), (expected, Some(HandshakeKind::Full)));
        }
    }
}

#[tokio::test]
async fn a_relay_takes_either_group_over_quic_and_tcp() {
    let relay = Relay::start();
    for plan in [Plan::QuicOnly, Plan::TcpOnly] {
        for group in [HYBRID, CLASSICAL] {
            let address = relay.address.to_string();
            soon(dial(&address, client(Some(group)), plan, &racing())).await.unwrap();
        }
    }
}

#[tokio::test]
async fn the_hellos_two_packets_are_enough_in_either_order() {
    let relay = Relay::start();
    for order in [[0, 1], [1, 0]] {
        let path = Path::to(relay.address).await;
        path.connect(async {
            let hello = [path.take_from_agent().await, path.take_from_agent().await];
            for index in order {
                path.back.send(&hello[index]).await.unwrap();
            }
            path.pass_to_agent(None).await;
        })
        .await;
    }
}

#[tokio::test]
async fn a_lost_packet_of_either_hello_is_made_good() {
    let relay = Relay::start();
    for (up, down) in [(Some(0), None), (Some(1), None), (None, Some(0)), (None, Some(1))] {
        let path = Path::to(relay.address).await;
        path.connect(async {
            tokio::join!(path.pass_to_relay(up), path.pass_to_agent(down));
        })
        .await;
    }
}

#[tokio::test]
async fn a_busy_relay_asks_for_a_retry_and_keeps_the_whole_hello_until_its_turn() {
    let relay = Relay::with(ANY_PORT, network(1), Settings { hello: 2 * LONG, ..quick() });
    let mut crowd = Vec::new();
    for _ in 0..HANDSHAKES_PER_SOURCE {
        crowd.push(ungreeted(relay.address).await);
    }
    let path = Path::to(relay.address).await;
    let upwards = async {
        let mut with_token = 0;
        while with_token < 2 {
            let packet = path.take_from_agent().await;
            with_token += usize::from(has_token(&packet));
            path.back.send(&packet).await.unwrap();
        }
        crowd[0].stream.close().await;
    };
    path.connect(async {
        tokio::join!(upwards, path.pass_to_agent(None));
    })
    .await;
}

/// Whether an Initial packet answers a Retry. The token's length follows the two connection ids.
fn has_token(packet: &[u8]) -> bool {
    let source = 6 + usize::from(packet[5]);
    packet[source + 1 + usize::from(packet[source])] != 0
}

/// A path from one agent to a relay, on which the test moves each packet.
struct Path {
    front: UdpSocket,
    back: UdpSocket,
}

impl Path {
    async fn to(relay: SocketAddr) -> Self {
        let back = UdpSocket::bind(ANY_PORT).await.unwrap();
        back.connect(relay).await.unwrap();
        Self { front: UdpSocket::bind(ANY_PORT).await.unwrap(), back }
    }

    /// Dials through the path while `moving` runs, until the agent has the relay's whole handshake.
    async fn connect(&self, moving: impl Future<Output = ()>) {
        let address = self.front.local_addr().unwrap().to_string();
        let settings = racing();
        tokio::select! {
            dialled = soon(dial(&address, client(None), Plan::QuicOnly, &settings)) => {
                dialled.unwrap();
            }
            () = moving => unreachable!("packets are passed for ever"),
        }
    }

    async fn take_from_agent(&self) -> Vec<u8> {
        let mut packet = vec![0; 1500];
        let (len, agent) = self.front.recv_from(&mut packet).await.unwrap();
        self.front.connect(agent).await.unwrap();
        packet.truncate(len);
        packet
    }

    /// Passes on every packet but the one with the number `lost`.
    async fn pass_to_relay(&self, lost: Option<u64>) {
        for number in 0..u64::MAX {
            let packet = self.take_from_agent().await;
            if lost != Some(number) {
                self.back.send(&packet).await.unwrap();
            }
        }
    }

    async fn pass_to_agent(&self, lost: Option<u64>) {
        let mut packet = [0; 1500];
        for number in 0..u64::MAX {
            let len = self.back.recv(&mut packet).await.unwrap();
            if lost != Some(number) {
                self.front.send(&packet[..len]).await.unwrap();
            }
        }
    }
}
