//! Lanes that follow their recipients from home to home, against relays that are only a record.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use mirrornet_common::{
    Frame, Home, Homes, LaneId, Name, Network, Now, Payload, PublicKey, Receipt, RoundId,
    Timestamp, Verdict, Vote,
};
use mirrornet_sender::{LaneOptions, Sender, Wait};
use rand::{RngExt, SeedableRng, rngs::StdRng};

const AGENTS: [&str; 3] = ["alice", "bob", "carol"];
const SETS: [&[usize]; 3] = [&[1, 2, 3], &[4, 5, 6, 7, 8], &[9, 10, 11]];
const NOW: Now = Now { wall: Timestamp(1000), tick: Duration::ZERO };

/// An agent's set and previous set.
type Place = (usize, Option<usize>);

/// Alice, with a lane to each agent and a link to every relay.
struct Alice {
    sender: Sender,
    places: [Place; 3],
    /// Whether each relay was given each round as a carrier.
    roles: BTreeMap<(PublicKey, RoundId), bool>,
    outcomes: BTreeSet<(LaneId, u64)>,
}

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn home((set, left): Place) -> Home {
    let set_name = |at| name(&format!("s{at}"));
    Home { set: set_name(set), previous: left.map(set_name) }
}

fn network(places: [Place; 3], place: Place) -> Arc<Network> {
    let of = Arc::new(AGENTS.map(name).into_iter().zip(places.map(home)).collect());
    let previous = place.1.map(|left| (SETS[left], Timestamp(u64::MAX)));
    let network = Network::numbered("test", 1, &AGENTS).unwrap().with_sets(SETS[place.0], previous);
    Arc::new(Network { homes: Some(Homes { here: home(place), of }), ..network.unwrap() })
}

impl Alice {
    fn new() -> Self {
        let places = [(0, None), (1, None), (2, None)];
        let sender = Sender::new(network(places, places[0]), name("alice"));
        let mut alice = Self { sender, places, roles: BTreeMap::new(), outcomes: BTreeSet::new() };
        alice.reload();
        alice.reconnect();
        for (id, wait) in [Wait::Stored, Wait::Delivered, Wait::Stored].into_iter().enumerate() {
            let options = LaneOptions::default().wait(wait);
            let to = AGENTS[id].parse().unwrap();
            alice.sender.open_lane(LaneId(id as u128), to, options, None).unwrap();
        }
        alice
    }

    /// The relays of an agent's home.
    fn relays(&self, place: Place) -> Vec<PublicKey> {
        let network = network(self.places, place);
        network.keys_of(network.sets().members()).collect()
    }

    fn reconnect(&mut self) {
        for relay in (0..3).flat_map(|set| self.relays((set, None))).collect::<Vec<_>>() {
            self.sender.handle_up(relay);
        }
    }

    fn reload(&mut self) {
        let mut places = vec![self.places[0]];
        for place in self.places.into_iter().chain((0..3).map(|set| (set, None))) {
            if !places.contains(&place) {
                places.push(place);
            }
        }
        let networks: Vec<_> = places.into_iter().map(|it| network(self.places, it)).collect();
        self.sender.handle_networks(NOW, &networks);
    }

    /// Starts a move, or ends the one that is under way.
    fn move_agent(&mut self, agent: usize, step: usize) {
        let (set, left) = self.places[agent];
        self.places[agent] =
            if left.is_some() { (set, None) } else { ((set + step) % 3, Some(set)) };
        let gone = left.map(|left| self.relays((left, None))).unwrap_or_default();
        self.roles
            .retain(|(relay, id), _| id.first.lane.id.0 != agent as u128 || !gone.contains(relay));
        self.reload();
    }

    fn submit(&mut self, agent: usize) {
        self.sender.submit(NOW, LaneId(agent as u128), &Payload::from("text").into()).unwrap();
    }

    /// Has one relay of an agent's home take all that is due, and give each round this answer.
    fn answer(&mut self, agent: usize, turn: usize, answer: fn(Vote) -> Option<Frame>) {
        let relays = self.relays(self.places[agent]);
        let relay = relays[turn % relays.len()];
        while let Some(Frame::Put(vote)) = self.sender.poll_frame(NOW, relay) {
            let recipient = self.places[vote.header.lane.id.0 as usize];
            assert!(self.relays(recipient).contains(&relay), "mail left its recipient's home");
            let carries = vote != vote.witnessed();
            assert_eq!(*self.roles.entry((relay, vote.header.round())).or_insert(carries), carries);
            answer(vote).into_iter().for_each(|frame| self.sender.handle_frame(NOW, relay, frame));
        }
        while let Some(outcome) = self.sender.poll_outcome() {
            outcome.result.unwrap();
            assert!(outcome.numbers.into_iter().all(|n| self.outcomes.insert((outcome.lane, n))));
        }
    }

    /// Sweeps once, and says whether the sender still wants links to an agent's home.
    fn still_wants(&mut self, agent: usize) -> bool {
        self.sender.drop_idle_homes();
        self.sender.wants_links(&home(self.places[agent]))
    }
}

fn stored(vote: Vote) -> Option<Frame> {
    Some(Frame::Stored(vote.header.round()))
}

fn receipt(vote: Vote) -> Option<Frame> {
    let header = &vote.header;
    let mut receipts =
        Receipt::covering(&header.lane, &header.to, header.numbers(), &Verdict::Accepted);
    receipts.next().map(Frame::Receipt)
}

#[test]
fn whatever_the_moves_each_message_is_sent_once_and_leaves_nothing_behind() {
    let answers = [|_| None, stored, receipt];
    for seed in 0..100 {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut alice = Alice::new();
        let mut submitted = 0;
        for _ in 0..120 {
            let agent = rng.random_range(0..3);
            match rng.random_range(0..10) {
                0 => alice.move_agent(agent, rng.random_range(1..3)),
                1..3 => {
                    alice.submit(agent);
                    submitted += 1;
                }
                _ => alice.answer(agent, rng.random_range(0..8), answers[rng.random_range(0..3)]),
            }
        }
        // On new connections, everything is acknowledged.
        alice.reconnect();
        for agent in 0..3 {
            (0..32).for_each(|turn| alice.answer(agent, turn, receipt));
        }
        assert_eq!(alice.outcomes.len(), submitted, "seed {seed}");
        assert_eq!(alice.sender.poll_timeout(), None, "seed {seed}");
        alice.reconnect();
        for agent in 0..3 {
            (0..8).for_each(|turn| alice.answer(agent, turn, |_| panic!("a round is left")));
        }
        alice.sender.drop_idle_homes();
        assert!((0..3).all(|agent| !alice.still_wants(agent)), "seed {seed}");
    }
}

#[test]
fn a_home_wants_links_from_its_first_mail_until_a_whole_pause_after_its_last() {
    let mut alice = Alice::new();
    assert!(!alice.sender.poll_demand() && !alice.still_wants(2));
    alice.submit(2);
    assert!(alice.sender.poll_demand());
    assert_eq!(alice.places.map(|it| alice.sender.wants_links(&home(it))), [false, false, true]);
    (0..3).for_each(|turn| alice.answer(2, turn, stored));
    assert_eq!(alice.outcomes.len(), 1);
    assert!(alice.still_wants(2) && alice.still_wants(2), "it may have to be sent again");

    alice.submit(2);
    alice.reconnect();
    (0..9).for_each(|turn| alice.answer(2, turn, receipt));
    assert!(alice.still_wants(2) && !alice.still_wants(2));
}

#[test]
fn a_backlog_for_an_agent_that_is_leaving_takes_no_room_from_one_that_stays() {
    let mut alice = Alice::new();
    // Bob moves from s1 to s2, and Carol from s2 to s1, where she stays.
    alice.move_agent(2, 2);
    alice.move_agent(2, 0);
    alice.move_agent(1, 1);
    for _ in 0..1100 {
        alice.submit(1);
        (0..3).for_each(|turn| alice.answer(1, turn, stored));
    }
    // The relays of s1 take all of Bob's rounds that they have room for, and answer none.
    (3..8).for_each(|turn| alice.answer(1, turn, |_| None));

    alice.submit(2);
    (0..5).for_each(|turn| alice.answer(2, turn, stored));
    assert!(alice.outcomes.contains(&(LaneId(2), 0)));
}
