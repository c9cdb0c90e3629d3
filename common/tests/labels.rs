//! Labels and reply permits, against their golden vectors.

mod golden;

use std::time::Duration;

use golden::golden;
use mirrornet_common::{
    Content, Header, HeaderFields, Network, Payload, SecretKey, Timestamp, body,
    labels::{Context, Tier},
    labels_mut,
    protection::{Permit, SigningIdentity},
};

const UNTIL: Timestamp = Timestamp(1_800_000_030_000);

/// A network in which bob's key has the seed 0202...02, and his permit for alice to reply.
fn permit() -> (Network, Permit) {
    let key = SecretKey::from_seed([2; 32]);
    let mut network = Network::numbered("example", 1, &["alice", "bob"]).unwrap();
    std::sync::Arc::make_mut(&mut network.keys).insert("bob".parse().unwrap(), key.public().into());
    let from = "alice".parse().unwrap();
    let to = "bob/jobs".parse().unwrap();
    let permit =
        Permit::new(&SigningIdentity::new(&key.into(), [0; 32]), &network, &from, &to, UNTIL);
    (network, permit)
}

#[test]
fn a_record_with_every_label_is_as_documented() {
    let mut payload = Payload::from("hi")
        .with_kind("summary/2".parse().unwrap())
        .with_source("page", Tier::Untrusted)
        .with_context(Context::of("chat"));
    let labels = labels_mut(&mut payload);
    labels.provenance.add_agent("alice".parse().unwrap(), Tier::Privileged);
    labels.attached.grant = Some(vec![0xca, 0xfe].into());
    let content = Content { permit: Some(permit().1.into()), ..payload.into() };

    let read = body::records(&body::content(&golden("labelled-body")).unwrap(), 1).unwrap();
    for content in [&content, read[0].as_ref().unwrap()] {
        let mut builder = body::Builder::with_capacity(0);
        builder.push(content);
        assert_eq!(builder.finish(), golden("labelled-body"));
    }
}

#[test]
fn a_permit_covers_one_sender_address_and_network_until_its_time() {
    let (network, permit) = permit();
    let plain = Header::parse(golden("header")).unwrap().fields().clone();
    let reply = || HeaderFields { extensions: vec![permit.round_extension()], ..plain.clone() };
    let last = UNTIL + network.limits.max_skew;
    assert_eq!(permit.round_extension().kind, 1);
    assert!(Permit::covers(&network, &reply(), last));
    assert!(!Permit::covers(&network, &reply(), last + Duration::from_millis(1)));
    let other = Network { id: mirrornet_common::NetworkId::of("other"), ..network.clone() };
    assert!(!Permit::covers(&other, &reply(), UNTIL));

    let changes: [fn(&mut HeaderFields); 4] = [
        |round| round.extensions.clear(),
        |round| round.lane.sender = "carol".parse().unwrap(),
        |round| round.to.inbox = None,
        |round| {
            let value = &mut round.extensions[0].value;
            *value = [&[1], &value[1..]].concat().into();
        },
    ];
    for (at, change) in changes.iter().enumerate() {
        let mut round = reply();
        change(&mut round);
        assert!(!Permit::covers(&network, &round, UNTIL), "change {at}");
    }
}
