//! The producers: applications that send, and the state directories that keep their anchors.

use std::{collections::BTreeMap, mem, time::Duration};

use bytes::Bytes;
use mirrornet_common::{Content, IdempotencyKey, LaneId, Now, Payload, Predecessor};
use mirrornet_sender::{LaneOptions, LaneOptionsExt, Outcome, SendError, Sender, Wait, anchors};
use mirrornet_world::{AgentId, PendingWrite, SenderProcess};

use crate::{
    checks::sending,
    coverage::Case,
    facts::{LaneFacts, LaneSettings, MessageFacts},
    plan::{PART, SENDERS},
    random::ms,
    report::ensure,
    run::Run,
    schedule::Action,
};

/// Every producer of a run.
pub(crate) struct Producers {
    by_agent: BTreeMap<AgentId, Producer>,
    /// One for each of [`SENDERS`]. Producers with the same name share it.
    directories: [Directory; SENDERS.len()],
}

struct Producer {
    agent: AgentId,
    directory: usize,
    /// Whether each process sends one burst and exits, like `mirror send`.
    is_one_shot: bool,
    lanes: Vec<LaneId>,
    /// How many messages have no outcome yet.
    pending: usize,
    /// How many bursts wait for the process to exit.
    postponed: usize,
}

/// A sender's state directory, and an old copy of it. Each has an anchor for each consumer.
#[derive(Default)]
struct Directory {
    anchors: BTreeMap<AgentId, Anchor>,
    backup: BTreeMap<AgentId, Anchor>,
}

#[derive(Clone, Default)]
struct Anchor {
    file: Option<Vec<u8>>,
    /// The last message reported as sent, worked out without the sender's help.
    last_sent: Option<(LaneId, u64)>,
}

impl Producers {
    /// Adds the hosts of the plan's producers to the world.
    pub(crate) fn new(run: &mut Run) -> Self {
        let producers = (0..run.plan.producers).map(|_| Producer::new(run));
        let by_agent = producers.map(|producer| (producer.agent, producer)).collect();
        Self { by_agent, directories: Default::default() }
    }

    /// Any one of them.
    pub(crate) fn pick(&self, run: &mut Run) -> AgentId {
        run.random.pick(&self.by_agent.keys().copied().collect::<Vec<_>>())
    }

    /// Submits a few messages, starting a process or opening a lane if need be.
    pub(crate) fn burst(&mut self, run: &mut Run, agent: AgentId) {
        let (producer, directory) = self.get(agent);
        if !run.world.agents[agent].is_running() {
            start_sender(run, agent);
        } else if producer.is_one_shot {
            producer.postponed += 1;
            return;
        }
        if producer.lanes.is_empty() || run.random.one_in(6) {
            producer.open_lane(run, directory);
        }
        let lane = run.random.pick(&producer.lanes);
        for _ in 0..run.random.pick(&[1, 1, 1, 2, 3, 6]) {
            producer.submit(run, lane);
            producer.take_outcomes(run, directory);
        }
        if producer.is_one_shot || run.random.one_in(12) {
            producer.lanes.retain(|open| *open != lane);
            call_sender(run, agent, |sender, _| sender.close_lane(lane));
        }
    }

    /// Takes a sender's new outcomes. A one-shot process exits once it has them all.
    pub(crate) fn poll(&mut self, run: &mut Run, agent: AgentId) {
        let (producer, directory) = self.get(agent);
        producer.take_outcomes(run, directory);
        let is_done = producer.is_one_shot && producer.pending == 0 && producer.lanes.is_empty();
        if is_done && run.world.agents[agent].is_running() {
            run.world.stop_agent(agent);
            producer.note_exit(run);
        }
    }

    pub(crate) fn kill(&mut self, run: &mut Run, agent: AgentId) {
        run.world.kill_agent(agent, PendingWrite::Lost);
        self.get(agent).0.note_exit(run);
    }

    /// Ends every process in good order.
    pub(crate) fn stop_all(&mut self, run: &mut Run) {
        for producer in self.by_agent.values_mut() {
            run.world.stop_agent(producer.agent);
            producer.note_exit(run);
        }
    }

    /// Deletes a producer's anchors, or puts back those that were deleted before.
    pub(crate) fn delete_or_restore_anchors(&mut self, run: &mut Run, agent: AgentId) {
        let (_, directory) = self.get(agent);
        if directory.backup.is_empty() {
            run.report.count(Case::AnchorDeleted);
            directory.backup = mem::take(&mut directory.anchors);
        } else {
            run.report.count(Case::AnchorRestored);
            directory.anchors = directory.backup.clone();
        }
    }

    fn get(&mut self, agent: AgentId) -> (&mut Producer, &mut Directory) {
        let producer = self.by_agent.get_mut(&agent).expect("the agent is a producer");
        let directory = &mut self.directories[producer.directory];
        (producer, directory)
    }
}

impl Producer {
    fn new(run: &mut Run) -> Self {
        let directory = run.random.below(SENDERS.len());
        let agent = run.add_agent(SENDERS[directory].parse().expect("it is a valid name"));
        let is_one_shot = run.random.one_in(2);
        Self { agent, directory, is_one_shot, lanes: Vec::new(), pending: 0, postponed: 0 }
    }

    fn note_exit(&mut self, run: &mut Run) {
        self.pending = 0;
        self.lanes.clear();
        if self.postponed > 0 && !run.facts.is_healed {
            self.postponed -= 1;
            run.within(ms(5), Action::Burst(self.agent));
        }
    }

    fn open_lane(&mut self, run: &mut Run, directory: &Directory) {
        let id = LaneId(run.random.id());
        let consumer = run.random.below(run.plan.plain_consumers);
        let settings = draw_settings(run);
        let anchor = directory.anchors.get(&consumer).cloned().unwrap_or_default();
        let after = anchor.file.map(|file| anchors::decode(&file).expect("an anchor decodes"));
        if after.is_some() {
            run.report.count(Case::AnchorFollowed);
        }
        let lane = open_lane(run, id, self.agent, consumer, settings, after);
        lane.follows = anchor.last_sent.filter(|_| !settings.strict);
        self.lanes.push(id);
    }

    fn submit(&mut self, run: &mut Run, id: LaneId) {
        let payload = draw_payload(run);
        let key = draw_key(run, id);
        let content =
            key.iter().cloned().fold(payload.clone().into(), Payload::with_idempotency_key);
        let content = Content::from(content);
        let submit = |it: &mut Sender, now| it.has_room(id).then(|| it.submit(now, id, &content));
        let Some(result) = call_sender(run, self.agent, submit) else { return };
        let now = run.now();
        let lane = run.facts.lanes.get_mut(&id).expect("the lane is open");
        match result {
            Ok(number) => {
                let next = lane.messages.len() as u64;
                ensure!(run, OneOutcome, number == next, "{next} is numbered {number}");
                lane.messages.push(MessageFacts { key, ..MessageFacts::new(payload, now) });
                self.pending += 1;
                run.report.count(Case::Submitted);
            }
            Err(error) => {
                let is_fair = matches!(error, SendError::LaneFailed) && lane.has_failed_strictly();
                ensure!(run, TrueOutcome, is_fair, "lane {id} takes no message: {error}");
            }
        }
    }

    fn take_outcomes(&mut self, run: &mut Run, directory: &mut Directory) {
        let process = run.world.agents[self.agent].process_mut::<SenderProcess>();
        for outcome in process.map(|it| mem::take(&mut it.outcomes)).unwrap_or_default() {
            directory.note_outcome(&run.facts.lanes[&outcome.lane], &outcome);
            self.pending = self.pending.saturating_sub(outcome.numbers.clone().count());
            outcome
                .numbers
                .clone()
                .for_each(|number| sending::check_outcome(run, &outcome, number));
        }
    }
}

impl Directory {
    fn note_outcome(&mut self, lane: &LaneFacts, outcome: &Outcome) {
        let anchor = self.anchors.entry(lane.consumer).or_default();
        let last = outcome.numbers.end - 1;
        let is_newest = !lane.messages.iter().skip(last as usize).any(MessageFacts::is_sent);
        if outcome.result.is_ok() && is_newest && !lane.settings.volatile {
            anchor.last_sent = Some((outcome.lane, last));
        }
        if let Some(new) = outcome.anchor {
            anchor.file = new.map(anchors::encode);
        }
    }
}

pub(crate) fn start_sender(run: &mut Run, agent: AgentId) {
    let name = run.world.agents[agent].name.clone();
    let networks = run.revision(agent).networks_for(&name);
    let process = SenderProcess::new(networks[0].clone(), name, run.random.id());
    run.world.start_agent(agent, process);
    run.world.call(agent, |it: &mut SenderProcess, now| it.change_networks(now, networks));
}

pub(crate) fn call_sender<T>(
    run: &mut Run,
    agent: AgentId,
    call: impl FnOnce(&mut Sender, Now) -> T,
) -> T {
    let call = |process: &mut SenderProcess, now| call(&mut process.sender, now);
    run.world.call(agent, call).expect("the sender is running")
}

/// Opens a lane at a running sender, and adds it to the facts.
pub(crate) fn open_lane(
    run: &mut Run,
    id: LaneId,
    producer: AgentId,
    consumer: AgentId,
    settings: LaneSettings,
    after: Option<Predecessor>,
) -> &mut LaneFacts {
    run.report.log(format_args!("  lane {id} opens, to agent {consumer}: {settings:?}"));
    let options = LaneOptions::default().wait(settings.wait).timeout(settings.timeout);
    let options = options.volatile(settings.volatile).strict(settings.strict);
    let options = settings.ttl.into_iter().fold(options, LaneOptions::ttl);
    let options = if settings.unordered { options.unordered() } else { options };
    let to = run.plan.consumers[consumer].address.clone();
    let key = call_sender(run, producer, |sender, _| sender.open_lane(id, to, options, after));
    run.facts.lanes.entry(id).or_insert(LaneFacts {
        key: key.expect("the lane's options are valid"),
        producer,
        producer_life: run.world.agents[producer].life(),
        consumer,
        settings,
        follows: None,
        messages: Vec::new(),
        failed_at: None,
    })
}

fn draw_settings(run: &mut Run) -> LaneSettings {
    let random = &mut run.random;
    let has_short_ttl = run.plan.faults > 0 && random.one_in(7);
    LaneSettings {
        wait: random.pick(&[Wait::Stored, Wait::Stored, Wait::Stored, Wait::All, Wait::Delivered]),
        timeout: ms(if run.plan.is_severe() { random.pick(&[200, 2000, 8000]) } else { 4000 }),
        ttl: has_short_ttl.then(|| ms(1) + random.up_to(Duration::from_secs(4))),
        volatile: random.one_in(8),
        strict: random.one_in(7),
        unordered: false,
    }
}

/// In a run with calls, half of the messages have one of a few keys, unless their lane is strict.
fn draw_key(run: &mut Run, lane: LaneId) -> Option<IdempotencyKey> {
    let may_have = run.plan.callers > 0 && !run.facts.lanes[&lane].settings.strict;
    let key = (may_have && run.random.one_in(2)).then(|| run.random.pick(&["a", "b"]))?;
    Some(key.parse().expect("it is a valid key"))
}

/// A few random bytes, or now and then one of the plan's large messages.
fn draw_payload(run: &mut Run) -> Bytes {
    let pattern = run.random.id().to_be_bytes();
    let Some(parts) = run.random.one_in(3).then(|| run.plan.large.pop()).flatten() else {
        return Bytes::from(pattern.repeat(3)).slice(..run.random.below(48));
    };
    run.report.count(if parts > 16 { Case::OverSixteenParts } else { Case::SeveralParts });
    // The pattern's length divides no part's, so parts that are swapped show.
    pattern[..15].repeat((parts - 1) * PART / 15 + 9).into()
}
