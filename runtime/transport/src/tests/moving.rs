//! How a link chooses between QUIC and TCP, and changes its mind.

use std::net::UdpSocket;

use mirrornet_harness::{Proxy, ProxyOptions, ReservedAddress};
use tokio::net::TcpListener;

use super::{refusals::server, support::*};
use crate::{
    Cause, Flow, Via,
    dial::{Plan, dial},
    quic,
    settings::Settings,
    tls,
};

fn retrying_quic() -> Settings {
    Settings { quic_retry: (ms(20), ms(100)), handshake: ms(1500), ..racing() }
}

fn causes(agent: &Agent) -> Vec<Cause> {
    agent.state.lock().outages.iter().map(|outage| outage.cause).collect()
}

#[tokio::test]
async fn a_relay_that_answers_over_quic_is_not_dialled_over_tcp() {
    let relay = Relay::start();
    let path = Proxy::udp_and_tcp(relay.address);
    let settings = Settings { head_start: LONG, quic_silence: ms(2000), ..racing() };
    let agent = Agent::with(&[path.address()], &alice(), settings.clone());
    agent.uses(0, Via::Quic).await;
    let blocked = Proxy::udp_and_tcp(relay.address);
    let control = Agent::with(&[blocked.address()], &bob(), settings);
    control.uses(0, Via::Quic).await;
    blocked.block_udp();
    control.uses(0, Via::Tcp).await;
    assert_eq!(path.tcp_connections(), 0);
    assert_eq!(agent.connection(0).unwrap().udp, None);
}

#[tokio::test]
async fn a_link_returns_to_quic_with_no_frame_lost_and_without_being_down() {
    let relay = Relay::with(ANY_PORT, network(1), Settings { goodbye: LONG, ..quick() });
    let path = Proxy::with_udp_blocked(relay.address);
    let agent =
        Agent::with(&[path.address()], &alice(), Settings { goodbye: LONG, ..retrying_quic() });
    agent.uses(0, Via::Tcp).await;
    let states = agent.links.changes();

    // Frames are still waiting in the old connection when the new one is ready.
    relay.tell(|conn| conn.flow = Flow::Paused);
    let frames: Vec<_> = (0..200).map(|number| put(number, 50_000)).collect();
    agent.send(0, frames.clone());
    path.unblock_udp();
    agent.first_outage().await;
    relay.tell(|conn| conn.flow = Flow::Open);
    agent.uses(0, Via::Quic).await;
    relay.received(frames.len()).await;
    assert!(relay.frames() == frames);
    assert_eq!((causes(&agent), agent.state.lock().ups), (vec![Cause::Moved], 2));
    assert!(!states.has_changed().unwrap());
    until(|| relay.state.lock().open.len() == 1).await;
}

#[tokio::test]
async fn closing_in_the_middle_of_a_move_loses_no_frame() {
    let relay = Relay::with(ANY_PORT, network(1), Settings { goodbye: LONG, ..quick() });
    let path = Proxy::with_udp_blocked(relay.address);
    let agent =
        Agent::with(&[path.address()], &alice(), Settings { goodbye: LONG, ..retrying_quic() });
    agent.uses(0, Via::Tcp).await;
    path.freeze_tcp();
    let frames: Vec<_> = (0..20).map(|number| put(number, 50_000)).collect();
    agent.send(0, frames.clone());
    path.unblock_udp();
    agent.first_outage().await;
    let close = async {
        agent.close(LONG, ms(0)).await;
        relay.frames()
    };
    let thaw = async {
        // This takes more round trips than the link would need to close on QUIC alone.
        drop(greeted(relay.address).await);
        drop(greeted(relay.address).await);
        path.thaw_tcp();
    };
    let (arrived, ()) = tokio::join!(close, thaw);
    assert!(arrived == frames, "{} frames arrived", arrived.len());
}

#[tokio::test]
async fn a_closed_tcp_port_is_tried_again_while_quic_goes_unanswered() {
    let reserved = ReservedAddress::reserve();
    let address = reserved.get();
    let _silent = UdpSocket::bind(address).unwrap();
    let agent = Agent::with(&[address], &alice(), racing());
    let tls = tls::client(tls::identity(&bob()), relay_key().public());
    let settings = Settings { handshake: ms(200), ..racing() };
    assert!(dial(&address.to_string(), tls, Plan::QuicFirst, &settings).await.is_err());
    let port = TcpListener::bind(address).await.unwrap();
    soon(port.accept()).await.unwrap();
    assert_eq!(causes(&agent), []);
}

#[tokio::test]
async fn links_return_to_quic_one_at_a_time() {
    let relays = [0, 1, 2].map(Relay::numbered);
    let paths = relays.each_ref().map(|relay| Proxy::with_udp_blocked(relay.address));
    let addresses: Vec<_> = paths.iter().map(Proxy::address).collect();
    let agent = Agent::with(&addresses, &alice(), Settings { goodbye: LONG, ..retrying_quic() });
    until(|| agent.state.lock().ups == 3).await;

    // No goodbye is read, so the first link to move does not finish.
    relays.iter().for_each(|relay| relay.tell(|conn| conn.flow = Flow::Paused));
    paths.iter().for_each(Proxy::unblock_udp);
    until(|| relays.iter().all(|relay| relay.state.lock().open.len() == 2)).await;
    agent.first_outage().await;
    // This greeting comes after those of the other two links, which are then ready to move.
    drop(greeted(relays[0].address).await);
    assert_eq!(causes(&agent), [Cause::Moved]);
    relays.iter().for_each(|relay| relay.tell(|conn| conn.flow = Flow::Open));
    for index in 0..3 {
        agent.uses(index, Via::Quic).await;
    }
}

#[tokio::test]
async fn a_link_whose_udp_goes_black_moves_to_tcp_without_being_down() {
    let relay = Relay::start();
    let path = Proxy::udp_and_tcp(relay.address);
    let settings = Settings { head_start: LONG, quic_silence: ms(400), ..racing() };
    let agent = Agent::with(&[path.address()], &alice(), settings);
    agent.uses(0, Via::Quic).await;
    let states = agent.links.changes();
    path.block_udp();
    agent.uses(0, Via::Tcp).await;
    agent.send(0, [put(0, 10)]);
    relay.received(1).await;
    assert!(!states.has_changed().unwrap());
    let udp = agent.connection(0).unwrap().udp.unwrap();
    assert_eq!(udp.text, format!("stopped answering at {}", path.address()));
}

#[tokio::test]
async fn a_path_that_passes_only_the_start_of_each_quic_connection_is_avoided() {
    let relay = Relay::start();
    let path = Proxy::udp_and_tcp(relay.address);
    let quic_avoidance = (2 * LONG, 2 * LONG);
    let settings = Settings {
        idle: ms(1500),
        head_start: LONG,
        handshake: 2 * LONG,
        quic_avoidance,
        ..retrying_quic()
    };
    let agent = Agent::with(&[path.address()], &alice(), settings);
    agent.uses(0, Via::Quic).await;
    path.block_udp();
    until(|| path.tcp_connections() == 1).await;
    // A handshake would now succeed, as it does on such a path.
    path.unblock_udp();
    agent.uses(0, Via::Tcp).await;
    let blocked = Proxy::with_udp_blocked(relay.address);
    let control = Agent::with(&[blocked.address()], &bob(), retrying_quic());
    control.uses(0, Via::Tcp).await;
    blocked.unblock_udp();
    control.uses(0, Via::Quic).await;
    assert_eq!(causes(&agent), [Cause::Lost]);
    assert_eq!(agent.connection(0).unwrap().udp.unwrap().cause, Cause::Lost);
}

#[tokio::test]
async fn a_quic_handshake_that_no_hello_follows_is_not_tried_over_and_over() {
    let mute = server(tls::server(tls::identity(&relay_key())), introduction(0));
    let relay = Relay::start();
    let options = ProxyOptions { tcp_to: Some(relay.address), ..ProxyOptions::default() };
    let path = Proxy::start(mute, options);
    let agent = Agent::with(
        &[path.address()],
        &alice(),
        Settings { hello: ms(1000), head_start: LONG, ..racing() },
    );
    agent.uses(0, Via::Tcp).await;
    let udp = agent.connection(0).unwrap().udp.unwrap();
    assert_eq!(udp.text, format!("sent no hello at {}", path.address()));
}

#[tokio::test]
async fn a_relay_that_is_busy_with_handshakes_is_not_given_a_second_one() {
    let tls = tls::server(tls::identity(&relay_key())).into();
    let busy = quic::listen(ANY_PORT, &relay_key(), tls, &quick()).unwrap();
    let path = Proxy::udp_and_tcp(busy.local_addr());
    let settings = Settings { head_start: ms(1500), ..racing() };
    let _agent = Agent::with(&[path.address()], &alice(), settings.clone());
    soon(busy.accept()).await.unwrap().retry();
    let relay = Relay::start();
    let blocked = Proxy::with_udp_blocked(relay.address);
    Agent::with(&[blocked.address()], &bob(), settings).uses(0, Via::Tcp).await;
    assert_eq!(path.tcp_connections(), 0);
}
