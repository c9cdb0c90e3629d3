//! The decision, through the real receiver, for every way that one round's votes can arrive.

use std::{collections::HashSet, sync::Arc, time::Duration};

use mirrornet_common::{Arrival, Frame, Name, Network, Now, RelaySet, Vote};
use mirrornet_receiver::Receiver;
use mirrornet_world::{START, fields, network, round};

/// What a route can report: the truth, the lie that colluders share, or a lie of its own.
const TEXTS: [&str; 9] = ["true", "lie!", "own1", "own2", "own3", "own4", "own5", "own6", "own7"];

#[derive(Clone, Copy)]
enum Route {
    Silent,
    Honest,
    Colluding,
    LyingAlone,
}

use Route::{Colluding, Honest, LyingAlone, Silent};

/// A vote in one byte: its relay in three bits, whether it carries, and its text in four.
type PackedVote = u8;

#[test]
fn one_and_three_routes_in_every_order() {
    for k in [1, 3] {
        check_all(k, &[Silent, Honest, Colluding, LyingAlone], &orders(k));
    }
}

#[test]
fn five_routes_in_every_order_with_liars_that_collude() {
    check_all(5, &[Silent, Honest, Colluding], &orders(5));
}

#[test]
fn five_routes_in_every_order_with_liars_that_act_alone() {
    check_all(5, &[Silent, Honest, LyingAlone], &orders(5));
}

#[test]
fn five_routes_with_both_kinds_of_liar() {
    check_all(5, &[Silent, Honest, Colluding, LyingAlone], &[(0..5).collect()]);
}

#[test]
fn seven_routes_with_liars_that_collude() {
    check_all(7, &[Silent, Honest, Colluding], &[(0..7).collect()]);
}

#[test]
fn seven_routes_with_liars_that_act_alone() {
    check_all(7, &[Silent, Honest, LyingAlone], &[(0..7).collect()]);
}

/// Checks every mix of `kinds`, with every choice of t+1 carriers, in each of `orders`.
fn check_all(k: usize, kinds: &[Route], orders: &[Vec<usize>]) {
    let choices = (0..1u32 << k).filter(|carriers| carriers.count_ones() as usize == k / 2 + 1);
    let mut cases = HashSet::new();
    for carriers in choices {
        for mix in 0..kinds.len().pow(k as u32) {
            let packed = |relay: usize| {
                let text = match kinds[mix / kinds.len().pow(relay as u32) % kinds.len()] {
                    Silent => return None,
                    Honest => 0,
                    Colluding => 1,
                    LyingAlone => 2 + relay,
                };
                Some((relay << 5 | (carriers as usize >> relay & 1) << 4 | text) as PackedVote)
            };
            let votes: Vec<_> = (0..k).map(packed).collect();
            let in_order = |order: &Vec<usize>| order.iter().filter_map(|&r| votes[r]).collect();
            cases.extend(orders.iter().map(in_order));
        }
    }
    // The receiver is checked after every vote, so a case is also run by any that begins with it.
    let mut cases: Vec<Vec<PackedVote>> = cases.into_iter().collect();
    cases.sort_unstable();
    cases.reverse();
    cases.dedup_by(|case, longer| longer.starts_with(case));
    let checker = Checker::new(k);
    let delivering = cases.iter().filter(|case| checker.check(case)).count();
    assert!(delivering > 0);
}

struct Checker {
    network: Arc<Network>,
    /// For each text, a witness's vote and a carrier's.
    votes: Vec<[Vote; 2]>,
}

impl Checker {
    fn new(k: usize) -> Self {
        let votes = TEXTS.map(|text| {
            let vote = round(fields("alice", 1, 0), &[text]);
            // A lying carrier claims the true hash, which must get it nowhere.
            let body_hash = round(fields("alice", 1, 0), &[TEXTS[0]]).body_hash;
            [vote.witnessed(), Vote { body_hash, ..vote }]
        });
        Self { network: Arc::new(network(k)), votes: votes.into() }
    }

    /// A text is delivered at its t+1st vote, be it true or not, and nothing else ever is. From
    /// then on exactly those who said otherwise are named. Returns whether one was delivered.
    fn check(&self, case: &[PackedVote]) -> bool {
        let now = Now { wall: START, tick: Duration::ZERO };
        let t = self.network.relays.len() / 2;
        let to = self.votes[0][0].header.to.clone();
        let mut receiver = Receiver::new(self.network.clone(), to, 1, None);
        let mut backers = [RelaySet::EMPTY; 9];
        let mut voters = RelaySet::EMPTY;
        let mut winner = None;
        for &packed in case {
            let packed = usize::from(packed);
            let relay = packed >> 5;
            let carries = packed >> 4 & 1;
            let text = packed & 15;
            receiver.handle_frame(now, relay, Frame::Vote(self.votes[text][carries].clone()));
            voters.insert(relay);
            backers[text].insert(relay);
            if backers[text].len() == t + 1 {
                winner = Some(text);
                let message = receiver.poll_message(now);
                let message = message.unwrap_or_else(|| panic!("nothing came of {case:02x?}"));
                self.check_message(&message, text, backers[text], voters, case);
            }
            assert!(receiver.poll_message(now).is_none(), "{case:02x?}");
            let expected = winner.map_or(RelaySet::EMPTY, |text| voters - backers[text]);
            let named: Vec<Name> = receiver.dissent().into_iter().map(|d| d.relay).collect();
            assert_eq!(named, self.network.names(expected), "{case:02x?}");
        }
        winner.is_some()
    }

    fn check_message(
        &self,
        got: &Arrival,
        text: usize,
        agreed: RelaySet,
        all: RelaySet,
        case: &[u8],
    ) {
        let vote = &self.votes[text][0];
        assert_eq!(got.payload().as_str(), Some(TEXTS[text]), "{case:02x?}");
        assert_eq!(got.envelope().digest, vote.header.digest(vote.body_hash), "{case:02x?}");
        assert_eq!(got.envelope().agreed, self.network.names(agreed), "{case:02x?}");
        assert_eq!(got.envelope().dissented, self.network.names(all - agreed), "{case:02x?}");
    }
}

/// Every order of `k` relays.
fn orders(k: usize) -> Vec<Vec<usize>> {
    let Some(last) = k.checked_sub(1) else { return vec![Vec::new()] };
    let with_last =
        |order: Vec<usize>| (0..k).map(move |at| [&order[..at], &[last], &order[at..]].concat());
    orders(last).into_iter().flat_map(with_last).collect()
}
