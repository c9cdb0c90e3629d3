//! What is written is read back, and what is read has only one spelling.

use std::time::Duration;

use bytes::Bytes;
use mirrornet_common::{
    Address, Body, CallHeader, Content, Flags, Frame, HeaderFields, LaneId, LaneKey, MAX_SHARES,
    Name, NetworkId, Payload, Position, Predecessor, Receipt, RoundId, Share, Timestamp, Verdict,
    Vote, body,
    frame::{Code, Hello, LENGTH_LEN, Reason, SubscriptionState, frame_len},
    header::MAX_COUNT,
    labels::Attachments,
    labels_mut,
    wire::Extension,
};
use proptest::{
    collection::{btree_map, vec},
    option,
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};

fn name() -> impl Strategy<Value = Name> {
    "[a-zA-Z0-9][a-zA-Z0-9_.-]{0,63}".prop_map(|name| name.parse().unwrap())
}

fn bytes(longest: usize) -> impl Strategy<Value = Bytes> {
    vec(any::<u8>(), 0..=longest).prop_map(Bytes::from)
}

fn address() -> impl Strategy<Value = Address> {
    (name(), option::of(name())).prop_map(|(agent, inbox)| Address { agent, inbox })
}

fn lane() -> impl Strategy<Value = LaneKey> {
    (any::<u128>(), name()).prop_map(|(id, sender)| LaneKey { id: LaneId(id), sender })
}

fn round() -> impl Strategy<Value = RoundId> {
    (lane(), any::<(u64, u16)>())
        .prop_map(|(lane, (number, part))| RoundId { first: lane.message(number), part })
}

fn reason() -> impl Strategy<Value = Reason> {
    (any::<u16>(), ".{0,200}").prop_map(|(code, text)| Reason::new(Code(code), text))
}

prop_compose! {
    fn share()(polynomial: u16, threshold: u8, index: u8, value: [u8; 32], mac: [u8; 16]) -> Share {
        Share { polynomial, threshold, index, value: value.into(), mac }
    }
}

prop_compose! {
    fn vote()(
        (flags, suite, key_id, network, sent, expires) in any::<(u16, u8, u64, [u8; 16], u64, u64)>(),
        (lane, to, first) in (lane(), address(), 0..1u64 << 63),
        (count, part, parts) in prop_oneof![
            (1..=MAX_COUNT, Just(0), Just(1)),
            (Just(1), 0..1000u16, 1000..=u16::MAX),
        ],
        after in option::of((1..u128::MAX, 0..1u64 << 63, any::<u64>())),
        extensions in btree_map(any::<u16>(), bytes(20), 0..4),
        (body, presence, shares) in (bytes(100), 0..3, vec(share(), 0..=MAX_SHARES)),
    ) -> Vote {
        let after = after.map(|(lane, number, at)| {
            Predecessor { lane: LaneId(lane), number, expires_at: Timestamp(at) }
        });
        let fields = HeaderFields {
            suite, key_id, lane, to, first, count, part, parts, after,
            flags: Flags(flags),
            network: NetworkId(network),
            body_len: 0,
            sent_at: Timestamp(sent),
            expires_at: Timestamp(expires),
            extensions: extensions.into_iter().map(|(kind, value)| Extension { kind, value }).collect(),
        };
        let vote = Vote { shares, ..Vote::carrying(fields, body) };
        match presence {
            0 => vote.witnessed(),
            1 => Vote { body: Body::Stored, ..vote },
            _ => vote,
        }
    }
}

prop_compose! {
    fn receipt()(
        (lane, to, first, count) in (lane(), address(), 0..1u64 << 63, 1..=u64::from(MAX_COUNT)),
        verdict in prop_oneof![
            Just(Verdict::Accepted),
            Just(Verdict::Expired),
            ".{0,200}".prop_map(|why| Verdict::rejected(&why)),
        ],
        authenticator in bytes(256),
    ) -> Receipt {
        Receipt { lane, to, numbers: first..first + count, verdict, authenticator }
    }
}

prop_compose! {
    fn hello()(network: [u8; 16], numbers: [u64; 5], software in ".{0,60}") -> Hello {
        let [clock, capabilities, max_message, mailbox_rounds, mailbox_bytes] = numbers;
        let network = NetworkId(network);
        let clock = Timestamp(clock);
        Hello { network, clock, capabilities, max_message, mailbox_rounds, mailbox_bytes, software }
    }
}

fn frame() -> impl Strategy<Value = Frame> {
    let inbox = || option::of(name());
    let states = vec![
        SubscriptionState::Alone,
        SubscriptionState::Shared,
        SubscriptionState::Replaced,
        SubscriptionState::Refused,
        SubscriptionState::Unknown,
    ];
    prop_oneof![
        hello().prop_map(Frame::Hello),
        reason().prop_map(Frame::Goodbye),
        any::<u64>().prop_map(Frame::Ping),
        any::<u64>().prop_map(Frame::Pong),
        vote().prop_map(Frame::Put),
        round().prop_map(Frame::Stored),
        (round(), reason()).prop_map(|(id, why)| Frame::Refused(id, why)),
        (inbox(), any::<u128>()).prop_map(|(inbox, consumer)| Frame::Subscribe { inbox, consumer }),
        inbox().prop_map(|inbox| Frame::Unsubscribe { inbox }),
        (inbox(), select(states)).prop_map(|(inbox, state)| Frame::Subscription { inbox, state }),
        (inbox(), any::<u32>()).prop_map(|(inbox, bytes)| Frame::Credit { inbox, bytes }),
        vote().prop_map(Frame::Vote),
        round().prop_map(Frame::Fetch),
        receipt().prop_map(Frame::Receipt),
        receipt().prop_map(Frame::Settled),
        option::of(any::<u64>())
            .prop_map(|end| Frame::BacklogQuery { histogram_end: end.map(Timestamp) }),
        (11..0x80u8, bytes(40)).prop_map(|(kind, payload)| Frame::Ignorable { kind, payload }),
    ]
}

fn call() -> impl Strategy<Value = CallHeader> {
    let position = || any::<(u64, u64)>().prop_map(|(run, index)| Position { run, index });
    prop_oneof![
        any::<(u64, u64, bool)>().prop_map(|(at, millis, is_streamed)| {
            let timeout = Duration::from_millis(millis);
            CallHeader::Request { deadline: Timestamp(at), timeout, is_streamed }
        }),
        position().prop_map(CallHeader::Chunk),
        position().prop_map(CallHeader::End),
        position().prop_map(CallHeader::Progress),
        Just(CallHeader::Cancel),
        Just(CallHeader::Withdrawn),
    ]
}

prop_compose! {
    fn content()(
        payload in prop_oneof![bytes(100).prop_map(Payload::from), ".*".prop_map(Payload::from)],
        reply_to in option::of(address()),
        asked in option::of(round()),
        error in any::<bool>(),
        call in option::of(call()),
        headers in btree_map("[!-<>-~]{1,8}", ".{0,8}", 0..3),
        key in option::of(".{1,8}"),
    ) -> Content {
        let payload = headers.iter().fold(payload, |payload, (name, value)| {
            payload.with_header(name, value).unwrap()
        });
        let key = key.map(|key| key.parse().unwrap());
        let payload = key.into_iter().fold(payload, Payload::with_idempotency_key);
        let in_reply_to = asked.map(|round| round.first);
        Content { reply_to, in_reply_to, error, call, ..payload.into() }
    }
}

fn builder_of(contents: &[Content]) -> body::Builder {
    let mut builder = body::Builder::with_capacity(0);
    contents.iter().for_each(|content| builder.push(content));
    builder
}

fn body_of(contents: &[Content]) -> Bytes {
    builder_of(contents).finish()
}

/// A message beside its headers and key, which its own equality leaves out.
fn whole(mut content: Content) -> (Attachments, Content) {
    (labels_mut(&mut content.payload).attached.clone(), content)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_frame_is_read_back(frame in frame()) {
        let bytes = Bytes::from(frame.encode().to_vec());
        prop_assert_eq!(frame_len(*bytes.first_chunk().unwrap()), Ok(bytes.len() - LENGTH_LEN));
        prop_assert_eq!(Frame::decode(bytes.slice(LENGTH_LEN..)), Ok(frame));
    }

    #[test]
    fn a_damaged_frame_is_refused_or_is_exactly_another(frame in frame(), at: Index, flip in 1..=255u8) {
        let mut bytes = frame.encode().to_vec();
        *at.get_mut(&mut bytes[LENGTH_LEN..]) ^= flip;
        if let Ok(other) = Frame::decode(Bytes::copy_from_slice(&bytes[LENGTH_LEN..])) {
            let again = Bytes::from(other.encode().to_vec());
            // A known frame that is safe to skip may end with bytes from a later release.
            if other.is_skippable() && !matches!(other, Frame::Ignorable { .. }) {
                prop_assert_eq!(Frame::decode(again.slice(LENGTH_LEN..)), Ok(other.clone()));
            } else {
                prop_assert_eq!(again, bytes);
            }
            if let Frame::Put(vote) | Frame::Vote(vote) = other {
                prop_assert_eq!(vote.header.fields().clone().encode(), vote.header);
            }
        }
    }

    #[test]
    fn messages_are_read_back(contents in vec(content(), 1..5)) {
        let content = body::content(&body_of(&contents)).unwrap();
        let records = body::records(&content, contents.len() as u32).unwrap();
        let read: Vec<_> = records.into_iter().map(|record| whole(record.unwrap())).collect();
        prop_assert_eq!(read, contents.into_iter().map(whole).collect::<Vec<_>>());
    }

    #[test]
    fn a_withdrawn_message_leaves_only_its_number(marked in vec((content(), any::<bool>()), 1..4)) {
        let (mut contents, marks): (Vec<_>, Vec<_>) = marked.into_iter().unzip();
        let without = builder_of(&contents).without(&marks).unwrap();
        for (content, _) in contents.iter_mut().zip(marks).filter(|(_, is_marked)| *is_marked) {
            *content = Content::of_call(CallHeader::Withdrawn);
        }
        prop_assert_eq!(without.finish(), body_of(&contents));
    }

    #[test]
    fn a_damaged_body_never_passes_for_the_original(message in content(), at: Index, flip in 1..=255u8) {
        let mut bytes = body_of(std::slice::from_ref(&message)).to_vec();
        *at.get_mut(&mut bytes) ^= flip;
        let records = body::content(&bytes.into()).and_then(|content| body::records(&content, 1));
        let read = records.and_then(|mut records| records.remove(0));
        prop_assert_ne!(read.map(whole), Ok(whole(message)));
    }
}
