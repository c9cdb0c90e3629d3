//! What a NATS node sends: the sanitizer makes it harmless, and a link believes only what it shows.

#![cfg_attr(not(test), no_main)]

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures_util::FutureExt;
use mirrornet_common::{
    Frame, Network, Now, Receipt, Tick, Timestamp, Verdict, Vote,
    frame::{LENGTH_LEN, SubscriptionState},
};
use mirrornet_nats::{NodeMessage, Op, Session, read_op};
use serde_json::Value;

const START: Now = Now { wall: Timestamp(1_800_000_000_000), tick: Tick::ZERO };

static EXAMPLE: LazyLock<Vote> = LazyLock::new(example);

#[cfg(not(test))]
libfuzzer_sys::fuzz_target!(|data: &[u8]| check(data));

/// The input is all that a node sends to bob. A message on the subject `7` answers his request 7,
/// `PING` is a second that passes, and `PONG` a minute.
pub(crate) fn check(mut data: &[u8]) {
    let mut link = Link::new();
    while let Some(op) = next(&mut data) {
        match op {
            Op::Message(bytes, len) => {
                let (subject, message) = split(&bytes, len);
                assert_eq!(next(&mut &bytes[..]), Some(Op::Message(bytes.clone(), len)));
                link.handle(&subject, message);
            }
            Op::Ping => link.pass(Duration::from_secs(1)),
            Op::Pong => link.pass(Duration::from_secs(60)),
            Op::Info => {}
        }
    }
}

fn next(bytes: &mut &[u8]) -> Option<Op> {
    read_op(bytes).now_or_never().unwrap().ok()
}

/// Reads the one form that the sanitizer writes, and panics at any other.
fn split(bytes: &[u8], len: usize) -> (String, NodeMessage) {
    let (head, payload) = bytes.split_at(bytes.len() - len - 2);
    let head = str::from_utf8(head).unwrap().strip_suffix("\r\n\r\n").unwrap();
    let (line, block) = head.split_once("\r\n").unwrap();
    let ["HMSG", subject, _, head_len, total] = line.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{line:?}");
    };
    assert_eq!([head_len.parse(), total.parse()], [Ok(block.len() + 4), Ok(block.len() + 4 + len)]);
    let mut lines = block.split("\r\n");
    let status = lines.next().unwrap().strip_prefix("NATS/1.0").unwrap().strip_prefix(' ');
    let status = status.map(|status| status.parse().unwrap());
    assert!(status.is_none_or(|status| (100..1000).contains(&status)));
    let mut headers = BTreeMap::new();
    for (name, value) in lines.map(|line| line.split_once(": ").unwrap()) {
        assert!(value.bytes().all(|byte| byte.is_ascii_graphic()));
        assert!(headers.insert(name, value.to_owned()).is_none());
    }
    let message = NodeMessage {
        status,
        subject: headers.remove("Nats-Subject"),
        seq: headers.remove("Nats-Sequence").and_then(|seq| seq.parse().ok()),
        frame: headers.remove("Mirror-Frame"),
        payload: Bytes::copy_from_slice(&payload[..len]),
    };
    assert!(headers.is_empty() && (message.seq.is_none() || status.is_none()));
    (subject.into(), message)
}

/// A link whose agent subscribes, sends a round, and fetches and settles what it is offered.
struct Link {
    session: Session,
    network: Arc<Network>,
    now: Now,
}

impl Link {
    fn new() -> Self {
        let network = Arc::new(Network::numbered("example", 3, &["alice", "bob"]).unwrap());
        let mut session = Session::new(START, "bob".parse().unwrap(), network.clone());
        let inbox = Some("jobs".parse().unwrap());
        session.handle_frame(START, Frame::Subscribe { inbox, consumer: 1 });
        session.handle_frame(START, Frame::Put(EXAMPLE.clone()));
        let mut link = Self { session, network, now: START };
        link.ask();
        link
    }

    fn handle(&mut self, subject: &str, message: NodeMessage) {
        let publisher = match subject.parse() {
            Ok(id) => {
                self.session.handle_answer(self.now, id, message.clone());
                message.subject.as_deref().unwrap_or("")
            }
            Err(_) => {
                self.session.handle_announced(self.now, subject, message.clone());
                subject
            }
        };
        let publisher = publisher.rsplit('.').next().unwrap().replace('~', ".");
        while let Some(frame) = self.session.poll_frame() {
            match frame {
                Frame::Vote(vote) => {
                    assert_eq!(vote.header.lane.sender.as_str(), publisher);
                    self.take(&vote);
                }
                Frame::Receipt(receipt) => {
                    assert_eq!(receipt.to.agent.as_str(), publisher);
                    assert_eq!(receipt.lane.sender, "bob");
                }
                Frame::Stored(_) => {
                    assert_eq!(message.status, None);
                    // What the link skips need not be JSON that `Value` can hold.
                    if let Ok(answer @ Value::Object(_)) = serde_json::from_slice(&message.payload)
                    {
                        assert!(answer["seq"].as_u64() > Some(0) && answer["error"].is_null());
                    }
                }
                Frame::Settled(receipt) => {
                    assert_eq!((&*publisher, receipt.to.agent.as_str()), ("bob", "bob"))
                }
                Frame::Subscription { state, .. } => assert_eq!(state, SubscriptionState::Unknown),
                Frame::Refused(_, why) => assert!(why.code.is_temporary()),
                other => panic!("{other:?}"),
            }
        }
        self.ask();
    }

    fn take(&mut self, vote: &Vote) {
        let header = &vote.header;
        assert_eq!(header.to.to_string(), "bob/jobs");
        let Some(body) = vote.body.attached() else {
            return self.session.handle_frame(self.now, Frame::Fetch(header.round()));
        };
        assert_eq!(body.len(), header.body_len as usize);
        for receipt in
            Receipt::covering(&header.lane, &header.to, header.numbers(), &Verdict::Accepted)
        {
            self.session.handle_frame(self.now, Frame::Receipt(receipt));
        }
    }

    fn pass(&mut self, time: Duration) {
        self.now = Now { wall: self.now.wall + time, tick: self.now.tick + time };
        self.session.handle_echo(self.now);
        let outage = self.session.handle_timeout(self.now, self.network.clone()).err();
        for outage in outage.into_iter().chain(self.session.check_clock(self.now).err()) {
            assert!(!outage.text.contains(char::is_control), "{outage:?}");
        }
        while let Some(frame) = self.session.poll_frame() {
            assert!(matches!(frame, Frame::Refused(..) | Frame::Subscription { .. }), "{frame:?}");
        }
        self.ask();
    }

    /// Nothing that a node says gets into the subject of a request.
    fn ask(&mut self) {
        while let Some((_, request)) = self.session.poll_request() {
            let subject = request.subject;
            assert!(subject.bytes().all(|byte| byte.is_ascii_graphic() && !b"*>".contains(&byte)));
            match subject.split('.').collect::<Vec<_>>()[..] {
                ["mirror1", "put", _, _, "bob"] | ["mirror1", "get" | "delete" | "info", _] => {}
                _ => panic!("{subject}"),
            }
        }
    }
}

/// The manual's round, from alice to bob/jobs.
fn example() -> Vote {
    let manual = include_str!("../../vectors/nats.md");
    let block = manual.split_once("```text nats-round").unwrap().1.split_once("```").unwrap().0;
    let bytes = BASE64_STANDARD.decode(block.replace('\n', "")).unwrap();
    match Frame::decode(Bytes::from(bytes).slice(LENGTH_LEN..)) {
        Ok(Frame::Vote(vote)) => vote,
        other => panic!("{other:?}"),
    }
}
