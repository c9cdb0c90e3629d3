//! What an agent learns of a relay from its connection.

use mirrornet_common::{
    Frame, Timestamp,
    frame::{Code, Hello, backlog::REPORTS_BACKLOG},
};

use super::{refusals::server, support::*};
use crate::{Cause, Via, tls};

#[tokio::test]
async fn the_info_has_the_relays_software_and_clock() {
    for offset in [200_000, -200_000] {
        let clock = Timestamp(our_hello().clock.0.saturating_add_signed(offset));
        let hello = Hello { clock, software: "other 2".into(), ..our_hello() };
        let address = server(tls::server(tls::identity(&relay_key())), Frame::Hello(hello));
        let agent = Agent::dial(&[address]);
        agent.up(0).await;
        let info = agent.connection(0).unwrap();
        assert_eq!((info.via, info.address), (Via::Quic, address.to_string()));
        assert_eq!((info.software.as_str(), info.revision), ("other 2", None));
        assert!((offset - 60_000..=offset + 3000).contains(&info.clock_offset_ms.unwrap()));
    }
}

#[tokio::test]
async fn the_info_follows_the_relays_revision_and_ends_with_the_connection() {
    let relay = Relay::start();
    let agent = Agent::dial(&[relay.address]);
    agent.up(0).await;
    assert_eq!(agent.connection(0).unwrap().revision, Some(0));
    relay.tell(|conn| conn.outbox.push_back(introduction(7).encode()));
    until(|| agent.connection(0).unwrap().revision == Some(7)).await;
    relay.stop().await;
    until(|| agent.connection(0).is_none()).await;
}

/// As a refusal, it is dialled again only after the long pauses.
#[tokio::test]
async fn a_relay_of_an_earlier_release_is_never_used_and_is_said_to_need_an_upgrade() {
    let hello = Hello { capabilities: REPORTS_BACKLOG, ..our_hello() };
    let address = server(tls::server(tls::identity(&relay_key())), Frame::Hello(hello));
    let agent = Agent::dial(&[address]);
    let outage = agent.first_outage().await;
    assert_eq!((outage.cause, outage.refusal), (Cause::Version, Some(Code::VERSION)));
    assert!(outage.text.contains("has to be upgraded"), "{outage}");
    assert_eq!(agent.state.lock().ups, 0);
}
