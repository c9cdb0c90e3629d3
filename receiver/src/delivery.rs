//! Takes decided rounds to the application, or gives them a verdict if they cannot go there.
//!
//! A decided round joins an [`Assembly`]. That waits in the [`Order`] for its predecessor, then in
//! the [`Queues`] for its bodies and for the application, and is then opened into messages. Those
//! that are [`Repeats`] go no further.

pub(crate) mod assemblies;
mod assembly;
pub(crate) mod context;
pub(crate) mod elsewhere;
mod finished;
mod order;
mod queues;
mod repeats;
mod rules;

use std::{
    collections::{BTreeSet, VecDeque},
    mem,
    ops::Range,
    sync::Arc,
};

use mirrornet_common::{
    Arrival, CallHeader, Flags, Header, LaneKey, MessageId, Receipt, RelayIndex, RoundId, Verdict,
};

use self::{
    assemblies::Assemblies,
    assembly::{Assembly, AssemblyStage, Part},
    context::DeliveryContext,
    order::{Order, WaitEnd, missing_predecessor},
    queues::Queues,
    repeats::{Admission, Repeats},
};
use crate::{
    budget::ReceivedBody,
    home::Home,
    ledger::record::Times,
    notice::Notice,
    voting::{DecidedRound, vote::ReceivedVote},
};

#[derive(Debug, Default)]
pub(crate) struct Delivery {
    pub order: Order,
    pub queues: Queues,
    pub repeats: Repeats,
    /// The rest of the assembly that the application is taking, behind any repeats that are needed
    /// after all.
    opened: VecDeque<Arrival>,
    /// Whether that waits for the relays to say if it has expired.
    opened_awaits_time: bool,
    /// Whether a decided round has been dropped since the last sweep, for want of room.
    was_full: bool,
    is_caught_up: bool,
}

impl Delivery {
    // Rounds and votes come in.

    pub(crate) fn add_round(
        &mut self,
        header: &Header,
        round: DecidedRound,
        cx: &mut DeliveryContext,
    ) {
        let DecidedRound { decision, votes, opener, spoilers } = round;
        let round = header.round();
        let id = &round.first;
        self.order.note_decision(header, decision.agreed(), cx);
        let has_room =
            cx.assemblies.has_room(header, cx.home) && self.repeats.has_room(&id.lane.sender);
        if !(has_room && cx.ledger.make_room(id)) {
            self.was_full = true;
            return cx.home.subscriptions.mark_all_stale();
        }
        let mut dissented = spoilers;
        for vote in &votes {
            let Some(voted) = vote.dissent_from(decision) else { continue };
            if !dissented.insert(vote.relay) {
                continue;
            }
            let network = cx.home.network();
            cx.observations.note_dissent(cx.now, network, vote.relay, id, voted, decision.digest());
        }
        let part = Part::new(header, decision, dissented, opener);
        cx.assemblies.add(cx.now.tick, header, part, !cx.home.has_sent_backlog());
        if let Some(verdict) = rules::refusal(id, header, cx) {
            return self.refuse_assembly(id, &verdict, cx);
        }
        for vote in votes {
            if vote.with.holds_body && decision.agreed().contains(vote.relay) {
                self.add_holder(&round, vote.relay, vote.with.body, cx);
            }
        }
        if cx.assemblies.get(id).is_some_and(Assembly::is_decided) {
            self.order.waiting.insert(id.clone());
            self.advance(&id.lane, cx);
            self.order.start_timeout(cx.now.tick, id);
        }
    }

    /// Takes a late vote that agrees with the decision, and any body with it, if its round is here.
    pub(crate) fn add_agreement(&mut self, vote: ReceivedVote, cx: &mut DeliveryContext) {
        let ReceivedVote { relay, round, holds_body, body, .. } = vote;
        let Some(assembly) = cx.assemblies.get_mut(&round.first) else { return };
        let Some(is_new) = assembly.add_agreement(round.part, relay) else { return };
        if holds_body {
            self.add_holder(&round, relay, body, cx);
        }
        if is_new && self.order.waiting.contains(&round.first) {
            self.advance(&round.first.lane, cx);
        }
    }

    fn add_holder(
        &mut self,
        round: &RoundId,
        relay: RelayIndex,
        body: Option<ReceivedBody>,
        cx: &mut DeliveryContext,
    ) {
        let id = &round.first;
        let Some(assembly) = cx.assemblies.get_mut(id) else { return };
        let is_new = assembly.add_holder(round.part, relay);
        match body {
            Some(body) => self.queues.add_body(cx.now.tick, id, assembly, round.part, body),
            None if is_new && assembly.ticket().is_some() => {
                assembly.fetch(&mut cx.home.subscriptions)
            }
            None => {}
        }
        let connected = cx.home.subscriptions.connected();
        if assembly.stage == AssemblyStage::SetAside
            && (assembly.has_bodies() || is_new && assembly.can_fetch_from(connected))
        {
            self.queues.retry(id, cx);
        }
    }

    // Assemblies pass from the order to the queues.

    /// Looks again at every waiting lane, since what one waits for may have expired.
    pub(crate) fn advance_all(&mut self, cx: &mut DeliveryContext) {
        for lane in self.order.waiting_lanes() {
            self.advance(&lane, cx);
        }
        self.order.prune();
    }

    /// Ends the waits that have lasted `gap_wait`.
    pub(crate) fn end_overdue_waits(&mut self, cx: &mut DeliveryContext) {
        while let Some(id) = self.order.next_overdue(cx) {
            let before = cx.assemblies.get(&id).and_then(|it| missing_predecessor(it.header(), cx));
            let Some(end) = self.order.give_up(id.clone(), cx) else { return };
            self.handle_wait_end(end, cx);
            self.advance(&id.lane, cx);
            if let Some(before) = before {
                self.advance(&before.id.lane, cx);
            }
        }
    }

    /// Queues every assembly whose turn has come in a lane, and in the lanes that wait for it.
    fn advance(&mut self, lane: &LaneKey, cx: &mut DeliveryContext) {
        let mut lanes = vec![lane.clone()];
        while let Some(lane) = lanes.pop() {
            while let Some(end) = self.order.end_wait(&lane, &mut lanes, cx) {
                self.handle_wait_end(end, cx);
            }
            self.order.take_followers(&lane, &mut lanes, cx);
        }
    }

    fn handle_wait_end(&mut self, end: WaitEnd, cx: &mut DeliveryContext) {
        match end {
            WaitEnd::Released(id) => {
                self.queues.push(&id, cx);
                if elsewhere::record_bodiless(&id, cx) {
                    self.remove(&id, cx);
                }
            }
            WaitEnd::LaneFailed(first, times) => self.fail_lane(&first, times, cx),
        }
    }

    // The application takes messages.

    pub(crate) fn has_message(&self) -> bool {
        if self.opened.is_empty() { self.queues.has_ready() } else { !self.opened_awaits_time }
    }

    pub(crate) fn poll_message(&mut self, cx: &mut DeliveryContext) -> Option<Arrival> {
        loop {
            let Some(message) = self.opened.pop_front() else {
                let id = self.queues.next_ready()?;
                let assembly = cx.assemblies.get(&id)?;
                if rules::has_expired(assembly.header(), cx).is_some() {
                    self.open(&id, cx);
                } else {
                    self.queues.await_time(assembly);
                    cx.home.ask_the_time(cx.now);
                }
                continue;
            };
            self.opened_awaits_time = false;
            let number = message.number();
            if let Some(verdict) = cx.earlier.purge_of(&message.header().lane, number) {
                self.refuse_messages(message.header(), number..number + 1, verdict, cx);
                continue;
            }
            if elsewhere::record_known(&message, cx).is_some() {
                continue;
            }
            let admission = match rules::has_message_expired(&message, cx) {
                Some(false) => self.repeats.admit(message, cx),
                Some(true) => {
                    self.refuse_expired(&message, cx);
                    continue;
                }
                None => Admission::AwaitTime(message),
            };
            match admission {
                Admission::Deliver(message) => {
                    cx.observations.count_delivery(message.is_late());
                    return Some(message);
                }
                Admission::Repeat => {}
                Admission::AwaitTime(message) => {
                    self.opened_awaits_time = true;
                    self.opened.push_front(message);
                    cx.home.ask_the_time(cx.now);
                    return None;
                }
            }
        }
    }

    /// A delivered message has its verdict. Unless that uses up its key, its repeats come next.
    pub(crate) fn release_key(
        &mut self,
        message: &Arrival,
        verdict: &Verdict,
        cx: &mut DeliveryContext,
    ) {
        let Some(mut repeats) = self.repeats.handle_verdict(message, verdict, cx) else { return };
        repeats.retain(|repeat| !self.refuse_if_lapsed(repeat, cx));
        repeats.into_iter().rev().for_each(|repeat| self.opened.push_front(repeat));
        self.opened_awaits_time = false;
    }

    /// Goes on with a lane in which another consumer has settled a message.
    pub(crate) fn pass_over(&mut self, id: &MessageId, cx: &mut DeliveryContext) {
        if let Some(first) = cx.assemblies.last_up_to(id)
            && elsewhere::record_bodiless(&first, cx)
        {
            self.remove(&first, cx);
        }
        self.advance(&id.lane, cx);
    }

    /// Lets go of the assemblies that a purge has left with nothing to deliver, whose bodies the
    /// relays no longer have. Any other drops its purged messages as it is opened.
    pub(crate) fn drop_purged(&mut self, purged: &Receipt, cx: &mut DeliveryContext) {
        let Receipt { lane, numbers, verdict, .. } = purged;
        let first = lane.message(numbers.start);
        let first = cx.assemblies.last_up_to(&first).unwrap_or(first);
        for id in cx.assemblies.between(&first, numbers.end) {
            let Some(header) = cx.assemblies.get(&id).map(Assembly::header) else { continue };
            if numbers.start < header.numbers().end
                && elsewhere::known_verdicts(header, cx).is_some()
            {
                self.refuse_assembly(&id, verdict, cx);
            }
        }
        self.advance(lane, cx);
    }

    /// Lets go of all that has not been delivered, and leaves no mark of it as released.
    pub(crate) fn clear(&mut self, cx: &mut DeliveryContext) {
        let Self { opened, mut repeats, .. } = mem::take(self);
        for message in opened.into_iter().chain(repeats.extract(|_| true)) {
            cx.ledger.unrelease(&message.header().lane, message.number()..message.number() + 1);
        }
        for (id, assembly) in mem::take(cx.assemblies).iter_mut() {
            assembly.due.drain(..).for_each(|numbers| cx.ledger.unrelease(&id.lane, numbers));
        }
    }

    /// Lets `poll_message` look again at what it kept back for want of the time.
    pub(crate) fn handle_time(&mut self, cx: &mut DeliveryContext) {
        self.opened_awaits_time = false;
        self.queues.handle_time(cx);
    }

    pub(crate) fn poll_caught_up(&mut self, home: &Home, assemblies: &Assemblies) -> bool {
        if !self.is_caught_up && home.has_sent_backlog() && self.opened.is_empty() {
            self.is_caught_up = !assemblies.values().any(|it| {
                it.is_in_backlog() && it.is_decided() && it.stage != AssemblyStage::SetAside
            });
        }
        self.is_caught_up
    }

    /// Turns an assembly that has its bodies into messages.
    fn open(&mut self, id: &MessageId, cx: &mut DeliveryContext) {
        let Some(mut assembly) = self.remove(id, cx) else { return };
        let due = mem::take(&mut assembly.due);
        let contents = if rules::is_expired(assembly.header(), cx) {
            Err(Verdict::Expired)
        } else {
            assembly.take_contents().map_err(rules::malformed)
        };
        // An application that answers within one interval of cover traffic looks the same as none.
        if let Some(interval) = cx.home.network().cloak.cover {
            cx.receipts.delay(id, cx.now.tick + interval);
        }
        let header = assembly.header();
        let contents = match contents {
            Ok(contents) => contents,
            Err(verdict) => {
                due.into_iter().for_each(|it| self.refuse_messages(header, it, &verdict, cx));
                return;
            }
        };
        if contents.is_empty() {
            cx.ledger.settle(&id.lane, header.numbers(), Verdict::Accepted, header.into());
            return;
        }
        let envelope = Arc::new(assembly.envelope(cx.home.network()));
        let max_message = cx.home.limits().max_message;
        let mut due = due.into_iter().flatten().peekable();
        for (number, content) in header.numbers().zip(contents) {
            if due.next_if_eq(&number).is_none() {
                continue;
            }
            let verdict = match content {
                Ok(content) if content.call == Some(CallHeader::Withdrawn) => {
                    let only = number..number + 1;
                    cx.ledger.settle(&id.lane, only, Verdict::Accepted, header.into());
                    continue;
                }
                Ok(content) if content.payload.bytes().len() as u64 <= max_message => {
                    self.opened.push_back(Arrival::new(number, content, envelope.clone()));
                    continue;
                }
                Ok(_) => rules::too_large(cx.home.network()),
                Err(why) => rules::malformed(why),
            };
            if assembly.is_strict() {
                return self.refuse_messages(header, number..header.numbers().end, &verdict, cx);
            }
            self.refuse_messages(header, number..number + 1, &verdict, cx);
        }
    }

    // Messages get a verdict without being delivered.

    /// Refuses a message that has expired or been purged, or whose strict lane has failed, since it
    /// was taken. One that another consumer has settled gets that verdict.
    pub(crate) fn refuse_if_lapsed(&mut self, message: &Arrival, cx: &mut DeliveryContext) -> bool {
        if let Some(verdict) = elsewhere::record_known(message, cx) {
            self.release_key(message, &verdict, cx);
            return true;
        }
        let header = message.header();
        let number = message.number();
        let verdict = if rules::has_message_expired(message, cx) == Some(true) {
            Verdict::Expired
        } else if cx.ledger.failed_at(&header.lane).is_some_and(|at| at <= number) {
            rules::lane_failed()
        } else if let Some(verdict) = cx.earlier.purge_of(&header.lane, number) {
            verdict.clone()
        } else {
            return false;
        };
        self.refuse_messages(header, number..number + 1, &verdict, cx);
        self.release_key(message, &verdict, cx);
        true
    }

    /// Refuses an opened message that has expired, together with those right behind it that have.
    fn refuse_expired(&mut self, message: &Arrival, cx: &mut DeliveryContext) {
        let header = message.header();
        let mut end = message.number() + 1;
        while let Some(next) = self.opened.front()
            && next.number() == end
            && next.header().lane == header.lane
            && rules::has_message_expired(next, cx) == Some(true)
        {
            self.opened.pop_front();
            end += 1;
        }
        self.refuse_messages(header, message.number()..end, &Verdict::Expired, cx);
    }

    /// Fails a strict lane at a message that was taken, and rejects all that has come after it.
    pub(crate) fn fail_lane_at(
        &mut self,
        first: &MessageId,
        header: &Header,
        cx: &mut DeliveryContext,
    ) {
        for next in mem::take(&mut self.opened) {
            if next.header().lane == header.lane {
                cx.settle(next.header(), next.number()..next.number() + 1, &rules::lane_failed());
            } else {
                self.opened.push_back(next);
            }
        }
        self.fail_lane(first, header.into(), cx);
    }

    /// Fails a strict lane from `first` on, and rejects its assemblies from there.
    fn fail_lane(&mut self, first: &MessageId, times: Times, cx: &mut DeliveryContext) {
        if cx.ledger.failed_at(&first.lane).is_none_or(|at| first.number < at) {
            cx.ledger.fail(&first.lane, first.number, times);
            cx.observations.notify(Notice::LaneFailed { first: first.clone() });
        }
        for id in cx.assemblies.starting_from(first).iter().rev() {
            self.settle_assembly(id, &rules::lane_failed(), cx);
        }
    }

    /// Drops an assembly that will never be delivered, and reports that.
    fn refuse_assembly(&mut self, id: &MessageId, verdict: &Verdict, cx: &mut DeliveryContext) {
        let Some((assembly, settled)) = self.settle_assembly(id, verdict, cx) else { return };
        for numbers in settled {
            self.report_refusal(assembly.header(), numbers, verdict, cx);
        }
        self.advance(&id.lane, cx);
    }

    /// Gives messages that were on their way to the application a verdict instead, and reports that.
    fn refuse_messages(
        &mut self,
        header: &Header,
        numbers: Range<u64>,
        verdict: &Verdict,
        cx: &mut DeliveryContext,
    ) {
        for numbers in cx.settle(header, numbers, verdict) {
            self.report_refusal(header, numbers, verdict, cx);
        }
    }

    fn report_refusal(
        &mut self,
        header: &Header,
        numbers: Range<u64>,
        verdict: &Verdict,
        cx: &mut DeliveryContext,
    ) {
        let first = header.lane.message(numbers.start);
        let count = numbers.end - numbers.start;
        cx.observations.notify(match verdict {
            Verdict::Rejected(why) => {
                Notice::Rejected { first: first.clone(), count, reason: why.to_string() }
            }
            _ => Notice::Expired { first: first.clone(), count },
        });
        if header.flags.has(Flags::STRICT) {
            self.fail_lane(&first, header.into(), cx);
        }
    }

    /// Removes an assembly with a verdict, and returns it with the messages that got the verdict.
    fn settle_assembly(
        &mut self,
        id: &MessageId,
        verdict: &Verdict,
        cx: &mut DeliveryContext,
    ) -> Option<(Box<Assembly>, Vec<Range<u64>>)> {
        let was_released = cx.assemblies.get(id)?.stage != AssemblyStage::Waiting;
        let mut assembly = self.remove(id, cx)?;
        let due = if was_released {
            mem::take(&mut assembly.due)
        } else {
            cx.ledger.marks(&id.lane).due(assembly.header().numbers())
        };
        for numbers in &due {
            cx.observations.count_verdict(verdict, numbers.end - numbers.start);
            cx.ledger.settle(&id.lane, numbers.clone(), verdict.clone(), assembly.header().into());
        }
        Some((assembly, due))
    }

    /// Takes an assembly out of every stage, keeping only what late votes are compared with.
    fn remove(&mut self, id: &MessageId, cx: &mut DeliveryContext) -> Option<Box<Assembly>> {
        self.queues.withdraw(id, cx);
        self.order.waiting.remove(id);
        let assembly = cx.assemblies.finish(cx.now.tick, id)?;
        if !assembly.is_decided() {
            cx.voting.undecided.forget(id);
        }
        Some(assembly)
    }

    // Time passes.

    /// Deals with the assemblies that have expired, or have made no progress for `gap_wait`.
    pub(crate) fn sweep(&mut self, cx: &mut DeliveryContext) {
        self.handle_time(cx);
        self.repeats.sweep(cx);
        for id in cx.assemblies.ids_where(|it| it.ticket().is_some()) {
            if elsewhere::record_bodiless(&id, cx) {
                self.remove(&id, cx);
            }
        }
        let connected = cx.home.subscriptions.connected();
        let timeout = cx.home.limits().gap_wait;
        let expired = cx.assemblies.ids_where(|it| rules::is_expired(it.header(), cx));
        let mut stuck = Vec::new();
        let mut retries = Vec::new();
        for (id, assembly) in cx.assemblies.iter_mut() {
            if cx.now.tick < assembly.active_at + timeout || expired.binary_search(id).is_ok() {
                continue;
            }
            match assembly.stage {
                AssemblyStage::Waiting if !assembly.is_decided() => {
                    self.queues.drop_bodies(id, assembly);
                    stuck.push(id.clone());
                }
                AssemblyStage::SetAside if self.was_full => stuck.push(id.clone()),
                AssemblyStage::SetAside if assembly.can_fetch_from(connected) => {
                    retries.push(id.clone())
                }
                _ => {}
            }
        }
        if mem::take(&mut self.was_full) {
            self.evict(&stuck, cx);
        }
        retries.iter().for_each(|id| self.queues.retry(id, cx));
        expired.iter().for_each(|id| self.refuse_assembly(id, &Verdict::Expired, cx));
        self.advance_all(cx);
        if cx.home.majority_since().is_some_and(|since| cx.has_timed_out(since)) {
            for id in self.queues.stalled(cx) {
                self.set_aside(&id, cx);
            }
        }
    }

    /// Makes room by forgetting assemblies that the relays may well have lost. Those that they
    /// still hold come back when the subscriptions start over.
    fn evict(&mut self, stuck: &[MessageId], cx: &mut DeliveryContext) {
        for id in stuck {
            let Some(assembly) = cx.assemblies.remove(id) else { continue };
            assembly.due.into_iter().for_each(|numbers| cx.ledger.abandon(&id.lane, numbers));
        }
        cx.home.subscriptions.mark_all_stale();
    }

    /// Lets a lane go on past an assembly whose body no relay gives.
    fn set_aside(&mut self, id: &MessageId, cx: &mut DeliveryContext) {
        let Some(assembly) = cx.assemblies.get_mut(id) else { return };
        let header = assembly.header();
        if assembly.is_strict() {
            let times = Times::from(header);
            return self.fail_lane(id, times, cx);
        }
        if !assembly.is_late {
            cx.ledger.overtake(&id.lane, header.numbers());
            cx.observations.note_gap(id.clone(), header.count.into());
            assembly.is_late = true;
        }
        assembly.drop_bodies();
        assembly.active_at = cx.now.tick;
        self.queues.withdraw(id, cx);
    }

    // The network changes.

    /// Drops what is undelivered and [no longer listed](rules::is_listed). It gets no verdict, so
    /// the relays keep it, and it comes again if the network changes back.
    pub(crate) fn drop_unlisted(&mut self, cx: &mut DeliveryContext) {
        let unlisted =
            cx.assemblies.ids_where(|it| !rules::is_listed(it.header(), cx.home.network()));
        let mut dropped = BTreeSet::from_iter(unlisted);
        for id in dropped.iter().rev() {
            let Some(assembly) = self.remove(id, cx) else { continue };
            assembly.due.into_iter().for_each(|numbers| cx.ledger.recall(&id.lane, numbers));
        }
        let network = cx.home.network();
        let repeats = self.repeats.extract(|it| !rules::is_listed(it.header(), network));
        for message in mem::take(&mut self.opened).into_iter().chain(repeats) {
            let header = message.header();
            if rules::is_listed(header, network) {
                self.opened.push_back(message);
            } else {
                dropped.insert(header.round().first);
                cx.ledger.recall(&header.lane, message.number()..message.number() + 1);
            }
        }
        cx.assemblies.forget_finished(|id| {
            dropped.contains(id) || !network.agents.contains(&id.lane.sender)
        });
    }
}
