//! What each attack does to a round on its way in, and to a frame on its way out.

use std::{mem, time::Duration};

use mirrornet_common::{
    Address, Body, Frame, Now, Receipt, RoundId, Tick, Timestamp, Verdict, Vote,
    frame::SubscriptionState,
};
use mirrornet_relay::RelayMachine;
use mirrornet_transport::ConnId;

use crate::{
    Attack, Guise, coalition::Word, corrupt::Corrupt, counterfeit, dice::Dice, forgery::Edit,
    invent,
};

/// How late `delay` forwards.
const DELAY: Duration = Duration::from_millis(200);
/// `reorder` gathers votes for up to this many milliseconds, then sends them last first.
const REORDER_MILLIS: u64 = 100;
/// How many more times `stuff` casts each vote, and how long after one it hangs up.
const STUFF_COPIES: usize = 32;
const STUFF_LIFE: Duration = Duration::from_millis(50);
/// The most rounds that wait for word, or are kept for replay. Each is under 1 MB.
const MAX_WAITING: usize = 256;
const MAX_KEPT: usize = 64;

/// What `adaptive` chooses from when a colluder carries the round.
const REPERTOIRE: [Tactic; 6] =
    [Tactic::Rewrite, Tactic::Bait, Tactic::Withhold, Tactic::Drop, Tactic::Delay, Tactic::Lie];

/// What is done with one round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Tactic {
    #[default]
    Forward,
    Rewrite,
    /// Claim the true hash, and give a body that does not have it.
    Bait,
    Withhold,
    Drop,
    Delay,
    Lie,
    Confirm,
}

#[derive(Debug, Default)]
pub(crate) struct Deed {
    tactic: Tactic,
    /// The vote is false, and has not been cast yet.
    untold: bool,
}

/// A round that the honest relay has not been given yet.
#[derive(Debug)]
pub(crate) struct Waiting {
    pub conn: ConnId,
    pub came_at: Tick,
    real: Vote,
    /// A carrier's forgery. A witness has to wait for word of one.
    forged: Option<Vote>,
}

impl Attack {
    /// Whether it casts false votes on real rounds.
    pub(crate) fn rewrites(self) -> bool {
        matches!(self, Self::Tamper | Self::Split | Self::Stuff | Self::Respell | Self::Adaptive)
    }
}

impl Corrupt {
    /// A sender has put a round.
    pub fn take(&mut self, now: Now, conn: ConnId, real: Vote) {
        let reached = self.reached.entry(&real.header.lane);
        *reached = real.header.numbers().end.max(*reached);
        let tactic = match self.plot.attack {
            Attack::Split => return self.split(now, conn, &real),
            attack if attack.rewrites() => return self.consult(now, conn, real),
            Attack::Drop => Tactic::Drop,
            Attack::Delay => Tactic::Delay,
            Attack::Withhold => Tactic::Withhold,
            Attack::Lie => Tactic::Lie,
            Attack::Confirm => Tactic::Confirm,
            _ => Tactic::Forward,
        };
        self.apply(now, conn, tactic, real.clone());
        if self.plot.attack == Attack::Forge {
            let dice = &mut self.plot.dice("forge", &real);
            let sequels =
                invent::sequels(&real.header, dice).map(|v| self.plot.disguise(v, Some(&real)));
            let is_signed = counterfeit::is_protected(&self.plot.network);
            for vote in
                sequels.into_iter().chain(is_signed.then(|| invent::transplant(&real, dice)))
            {
                for subscriber in self.subscribers(&real.header.to) {
                    self.inject(now, subscriber, &Frame::Vote(vote.clone()));
                }
            }
        } else if self.plot.attack == Attack::Replay {
            self.kept.drain(..self.kept.len().saturating_sub(MAX_KEPT - 1));
            self.kept.push_back((real, false));
        }
    }

    /// Acts on the waiting rounds that there is word of. `force` takes the oldest regardless.
    pub fn release(&mut self, now: Now, mut force: bool) {
        while let Some(Waiting { conn, came_at, real, forged }) = self.waiting.pop_front() {
            let is_overdue = mem::take(&mut force)
                || self.waiting.len() >= MAX_WAITING
                || now.tick >= came_at + self.plot.patience();
            let forged = match (forged, self.plot.word_on(&real.header.round())) {
                (Some(own), _) => Some(own),
                (None, Word::Forged(theirs)) => Some(*theirs),
                (None, Word::NotYet) if !is_overdue => {
                    return self.waiting.push_front(Waiting { conn, came_at, real, forged: None });
                }
                (None, _) => None,
            };
            let tactic = match (self.plot.attack, &forged) {
                (Attack::Adaptive, Some(_)) => self.plot.dice("tactic", &real).pick(&REPERTOIRE),
                (Attack::Adaptive | Attack::Respell, None) => Tactic::Forward,
                (_, Some(forged)) if *forged == real => Tactic::Forward,
                _ => Tactic::Rewrite,
            };
            let vote = match forged {
                _ if tactic != Tactic::Rewrite => real,
                Some(forged) => forged,
                None => Vote { body_hash: self.plot.dice("hash", &real).digest(), ..real },
            };
            self.apply(now, conn, tactic, vote);
        }
    }

    /// Sends what the attack makes of one of the honest relay's frames.
    pub fn emit(&mut self, now: Now, conn: ConnId, frame: Frame) -> Option<()> {
        let is_spared = self.plot.spares(&self.peers.get(&conn)?.agent);
        match (self.plot.attack, frame) {
            (_, frame) if is_spared => self.outbox(conn)?.push(now.tick, frame.encode(), false),
            // A subscription may stand, so that votes get their turn to be garbled.
            (Attack::Garble, frame)
                if !matches!(frame, Frame::Subscription { .. }) || self.dice.below(2) == 0 =>
            {
                let bytes = invent::garble(&frame, &mut self.dice);
                self.outbox(conn)?.push(now.tick, bytes, true);
            }
            (Attack::Lie, Frame::Subscription { inbox, .. }) => {
                self.inject(
                    now,
                    conn,
                    &Frame::Subscription { inbox, state: SubscriptionState::Shared },
                );
            }
            (_, Frame::Vote(vote)) => self.cast(now, conn, vote)?,
            (_, frame) => self.outbox(conn)?.push(now.tick, frame.encode(), false),
        }
        Some(())
    }

    pub fn withholds(&self, id: &RoundId) -> bool {
        self.plot.attack == Attack::Withhold
            || self.deeds.get(id).is_some_and(|deed| deed.tactic == Tactic::Withhold)
    }

    /// A receiver has subscribed.
    pub fn greet_subscriber(&mut self, now: Now, conn: ConnId, to: &Address) {
        if self.plot.attack == Attack::Forge {
            let began = *self.plot.began.get_or_init(|| now.wall);
            let dice = &mut Dice::new(self.plot.seed, &[to.to_string().as_bytes()]);
            let vote = invent::round(invent::new_lane(&self.plot.network, to, began, dice));
            self.inject(now, conn, &Frame::Vote(self.plot.disguise(vote, None)));
        }
        let settled = self.kept.iter().filter(|(vote, settled)| *settled && vote.header.to == *to);
        for frame in settled.map(|(vote, _)| Frame::Vote(vote.clone())).collect::<Vec<_>>() {
            self.inject(now, conn, &frame);
        }
    }

    /// Sends again the kept rounds that a receipt settles: at once, and after a while.
    pub fn replay_settled(&mut self, now: Now, conn: ConnId, receipt: &Receipt) {
        let mut frames = Vec::new();
        for (vote, settled) in &mut self.kept {
            let last = vote.header.numbers().end - 1;
            let is_covered = vote.header.lane == receipt.lane && receipt.numbers.contains(&last);
            // Only the first receipt, since each replay earns another.
            if is_covered && !mem::replace(settled, true) {
                frames.push(Frame::Vote(vote.clone()).encode());
            }
        }
        for frame in frames {
            let Some(outbox) = self.outbox(conn) else { return };
            outbox.push(now.tick, frame.clone(), true);
            outbox.push(now.tick + DELAY, frame, true);
        }
    }

    fn split(&mut self, now: Now, conn: ConnId, real: &Vote) {
        let network = &self.plot.network;
        let mut vote = self.plot.rewrite(real, Edit::Sign(&self.name));
        if vote.body == Body::Absent {
            vote.body_hash = self.dice.digest();
        }
        // A time of its own sets a relay apart even where the payload has no room for its name.
        let place = network.relays.iter().position(|relay| *relay == self.name).unwrap_or(0);
        let mut fields = vote.header.fields().clone();
        fields.sent_at = Timestamp(fields.sent_at.0.saturating_add(place as u64 + 1));
        self.apply(now, conn, Tactic::Rewrite, Vote { header: fields.encode(), ..vote });
    }

    /// Tells the colluders of a round, and holds it until they have all they need.
    fn consult(&mut self, now: Now, conn: ConnId, real: Vote) {
        let edit = match self.plot.attack {
            Attack::Respell => Edit::Respell,
            _ => Edit::Forge(self.plot.forgery),
        };
        let vote = self.plot.rewrite(&real, edit);
        self.plot.share(&self.name, &vote);
        let forged = (vote.body != Body::Absent).then_some(vote);
        self.waiting.push_back(Waiting { conn, came_at: now.tick, real, forged });
    }

    fn apply(&mut self, now: Now, conn: ConnId, tactic: Tactic, vote: Vote) {
        let id = vote.header.round();
        match tactic {
            Tactic::Drop => return self.inject(now, conn, &Frame::Stored(id)),
            Tactic::Lie => {
                let answer = invent::false_answer(&vote.header, &mut self.plot.dice("lie", &vote));
                return self.answer_falsely(now, conn, &vote, answer);
            }
            Tactic::Confirm => {
                let receipt = invent::false_receipt(&vote.header, Verdict::Accepted);
                return self.answer_falsely(now, conn, &vote, Frame::Receipt(receipt));
            }
            _ => {}
        }
        let deed = self.deeds.entry(&id);
        let is_new = deed.tactic != tactic;
        if is_new {
            *deed = Deed { tactic, untold: tactic == Tactic::Rewrite };
        }
        let held = self.relay.backlog().rounds;
        let masked = counterfeit::mask(&self.plot.network, vote.clone());
        self.relay.handle_frame(now, conn, Frame::Put(masked));
        // The honest relay does not vote on a round whose receipt it has already seen.
        if is_new && self.relay.backlog().rounds == held {
            for subscriber in self.subscribers(&vote.header.to) {
                self.cast(now, subscriber, vote.clone());
            }
        }
    }

    fn answer_falsely(&mut self, now: Now, conn: ConnId, vote: &Vote, mut answer: Frame) {
        if let Frame::Receipt(plain) = answer {
            let plot = &self.plot;
            let real = self.genuine.as_ref();
            let guise = plot.dice("guise", vote).pick(&Guise::ALL);
            answer = Frame::Receipt(guise.receipt(&plot.network, plain, real, plot.seed));
        }
        self.inject(now, conn, &answer);
    }

    fn cast(&mut self, now: Now, conn: ConnId, vote: Vote) -> Option<()> {
        let mut vote = counterfeit::unmask(&self.plot.network, vote);
        let attack = self.plot.attack;
        let id = vote.header.round();
        let withholds = self.withholds(&id);
        let deed = self.deeds.entry(&id);
        let mut due = now.tick;
        let mut hostile = mem::take(&mut deed.untold);
        match (deed.tactic, &vote.body) {
            (_, Body::Stored | Body::Attached(_)) if withholds => {
                (vote.body, hostile) = (Body::Stored, true);
            }
            (Tactic::Bait, Body::Attached(body)) => {
                (vote.body, hostile) = (Body::Attached(body.iter().map(|b| !b).collect()), true);
            }
            (Tactic::Delay, _) => (due, hostile) = (now.tick + DELAY, true),
            _ => {}
        }
        let outbox = self.outbox(conn)?;
        let bytes = Frame::Vote(vote.clone()).encode();
        if attack == Attack::Reorder {
            let window = now.tick.as_millis() as u64 / REORDER_MILLIS + 1;
            outbox.overtake(Duration::from_millis(window * REORDER_MILLIS), bytes);
            return Some(());
        }
        outbox.push(due, bytes, hostile);
        if attack == Attack::Stuff {
            let copy = Frame::Vote(vote.witnessed()).encode();
            (0..STUFF_COPIES).for_each(|_| outbox.push(due, copy.clone(), true));
            self.peers.get_mut(&conn)?.hang_up_at.get_or_insert(now.tick + STUFF_LIFE);
        }
        Some(())
    }
}
