//! Lanes that follow their recipients from home to home, against relays that are only a record.

use std::collections::BTreeSet;

use mirrornet_common::{
    Frame, Homes, LaneId, Payload, Receipt, RelayIndex, RoundId, SecretKey, Timestamp, Verdict,
    Vote,
};
use mirrornet_transport::Links;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::{LaneOptions, Wait};

const AGENTS: [&str; 3] = ["alice", "bob", "carol"];
const SETS: [&[usize]; 3] = [&[1, 2, 3], &[4, 5, 6, 7, 8], &[9, 10, 11]];
const NOW: Now = Now { wall: Timestamp(1000), tick: std::time::Duration::ZERO };

/// Each agent's set and previous set.
type Places = [(usize, Option<usize>); 3];

/// Alice, with a lane to each agent.
struct World {
    outlets: Outlets,
    places: Places,
    /// Whether each relay was given each round as a carrier.
    roles: BTreeMap<(Name, RoundId), bool>,
    outcomes: BTreeSet<(LaneId, u64)>,
}

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn networks(places: Places) -> (Network, FarNetworks) {
    let set = |at| name(&format!("s{at}"));
    let home = |(at, left): (usize, Option<usize>)| Home { set: set(at), previous: left.map(set) };
    let of =
        Arc::new(AGENTS.map(name).into_iter().zip(places.map(home)).collect::<BTreeMap<_, _>>());
    let network = |place: (usize, Option<usize>)| {
        let previous = place.1.map(|left| (SETS[left], Timestamp(u64::MAX)));
        let network =
            Network::numbered("test", 1, &AGENTS).unwrap().with_sets(SETS[place.0], previous);
        Network { homes: Some(Homes { here: home(place), of: of.clone() }), ..network.unwrap() }
    };
    let far = places.into_iter().filter(|&place| place != places[0]);
    (network(places[0]), far.map(|place| (home(place), network(place).into())).collect())
}

impl World {
    fn new() -> Self {
        let places = [(0, None), (1, None), (2, None)];
        let own = Arc::new(networks(places).0);
        let waker = Links::new(Vec::new(), &SecretKey::from_seed([1; 32]), own.clone()).waker();
        let outlets = Outlets::new(Sender::new(own, name("alice")), waker);
        let mut world = Self { outlets, places, roles: BTreeMap::new(), outcomes: BTreeSet::new() };
        world.reload();
        for (id, wait) in [Wait::Stored, Wait::Delivered, Wait::Stored].into_iter().enumerate() {
            let to = AGENTS[id].parse().unwrap();
            let options = LaneOptions::default().wait(wait);
            world.sender(id).open_lane(LaneId(id as u128), to, options, None).unwrap();
        }
        world
    }

    fn sender(&mut self, agent: usize) -> &mut Sender {
        &mut self.outlets.get(At::HomeOf(&name(AGENTS[agent]))).unwrap().sender
    }

    /// Starts a move, or ends the one that is under way.
    fn move_agent(&mut self, agent: usize, step: usize) {
        let (set, left) = self.places[agent];
        self.places[agent] =
            if left.is_some() { (set, None) } else { ((set + step) % 3, Some(set)) };
        let gone: Vec<_> =
            left.iter().flat_map(|&at| SETS[at]).map(|n| name(&format!("r{n}"))).collect();
        self.roles
            .retain(|(relay, id), _| id.first.lane.id.0 != agent as u128 || !gone.contains(relay));
        self.reload();
    }

    fn reload(&mut self) {
        let (own, far) = networks(self.places);
        let own = own.seated_after(&self.outlets.own.sender.network);
        self.outlets.handle_networks(NOW, own.into(), far);
    }

    /// Has one relay of an agent's home take all that is due, and give each round this answer.
    fn answer(&mut self, agent: usize, relay: RelayIndex, answer: fn(Vote) -> Option<Frame>) {
        let sender = &mut self.outlets.get(At::HomeOf(&name(AGENTS[agent]))).unwrap().sender;
        let members = sender.sets.members();
        for relay in members.iter() {
            if !sender.links[relay].up {
                sender.handle_up(relay);
            }
        }
        while let Some(Frame::Put(vote)) = sender.poll_frame(NOW, relay) {
            assert_eq!(sender.network.elsewhere(&vote.header.to.agent), None);
            let carries = vote != vote.witnessed();
            let role = (sender.network.relays[relay].clone(), vote.header.round());
            assert_eq!(*self.roles.entry(role).or_insert(carries), carries);
            answer(vote).into_iter().for_each(|frame| sender.handle_frame(NOW, relay, frame));
        }
        for outlet in self.outlets.iter_mut() {
            while let Some(outcome) = outlet.sender.poll_outcome() {
                outcome.result.unwrap();
                assert!(
                    outcome.numbers.into_iter().all(|n| self.outcomes.insert((outcome.lane, n)))
                );
            }
        }
    }
}

fn receipt(vote: Vote) -> Option<Frame> {
    let header = &vote.header;
    Receipt::covering(&header.lane, &header.to, header.numbers(), &Verdict::Accepted)
        .next()
        .map(Frame::Receipt)
}

#[test]
fn whatever_the_moves_each_message_is_sent_once_and_leaves_nothing_behind() {
    let answers = [|_| None, |vote: Vote| Some(Frame::Stored(vote.header.round())), receipt];
    for seed in 0..200 {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut world = World::new();
        let mut submitted = 0;
        for _ in 0..120 {
            let agent = rng.random_range(0..3);
            match rng.random_range(0..10) {
                0 => world.move_agent(agent, rng.random_range(1..3)),
                1..3 => {
                    let content = Payload::from("text").into();
                    world.sender(agent).submit(NOW, LaneId(agent as u128), &content).unwrap();
                    submitted += 1;
                }
                _ => world.answer(agent, rng.random_range(0..8), answers[rng.random_range(0..3)]),
            }
        }
        // New connections, on which everything is acknowledged.
        for agent in 0..3 {
            world.sender(agent).links.iter_mut().for_each(|link| link.up = false);
            (0..40).for_each(|turn| world.answer(agent, turn % 10, receipt));
        }
        assert_eq!(world.outcomes.len(), submitted, "seed {seed}");
        for outlet in world.outlets.iter_mut() {
            let Sender { rounds, timers, backfill, .. } = &outlet.sender;
            assert!(rounds.is_empty() && timers.is_empty() && backfill.is_empty(), "seed {seed}");
            assert!(!outlet.has_mail(), "seed {seed}");
        }
    }
}

#[test]
fn a_home_wants_links_from_its_first_mail_until_a_whole_pause_after_its_last_receipt() {
    let mut world = World::new();
    let is_idle =
        |world: &mut World| world.outlets.get(At::HomeOf(&name("carol"))).unwrap().is_idle();
    assert!(world.outlets.wanted().is_empty() && is_idle(&mut world));
    let content = Payload::from("text").into();
    world.sender(2).submit(NOW, LaneId(2), &content).unwrap();
    assert!(world.outlets.wanted().keys().map(|home| home.set.as_str()).eq(["s2"]));
    (0..3)
        .for_each(|relay| world.answer(2, relay, |vote| Some(Frame::Stored(vote.header.round()))));
    assert_eq!(world.outcomes.len(), 1);
    assert!(!is_idle(&mut world) && !is_idle(&mut world), "it may have to be sent again");

    world.sender(2).submit(NOW, LaneId(2), &content).unwrap();
    world.sender(2).links.iter_mut().for_each(|link| link.up = false);
    (0..9).for_each(|turn| world.answer(2, turn % 3, receipt));
    assert!(!is_idle(&mut world) && is_idle(&mut world));
}
