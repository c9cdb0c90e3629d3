//! The mailboxes from one sender to one agent, and the bound on them together.
//!
//! Without that bound, an agent with many inboxes that it never reads could use up the whole of a
//! sender's share of the relay. With a bound of one mailbox's quota, one such inbox would close all
//! the rest. So past one mailbox's quota the group has some spare room, in which a mailbox may hold
//! no more than is still free. All of it is counted in rounds and declared bytes, which are the
//! same at every relay.

use std::{collections::BTreeMap, fmt};

use mirrornet_common::{Limits, Name, frame::query::Quota};

use super::usage::Usage;

/// The least that a round can need.
pub(super) const SMALLEST: Usage = Usage { rounds: 1, declared: 1, disk: 0, memory: 0 };

/// Which of a group's mailboxes: an inbox, or the first sender of dead letters.
pub(super) type MailboxKey = Option<Name>;

#[derive(Debug, Default)]
pub(super) struct MailboxGroup {
    usage: Usage,
    mailboxes: BTreeMap<MailboxKey, Usage>,
    /// The last round that was refused. A mailbox can be full to large rounds short of its quota.
    refused: Option<(MailboxKey, Usage, Spare)>,
}

/// How many times the spare room of [`Limits`] a round may draw on.
#[derive(Clone, Copy, Debug)]
pub(super) enum Spare {
    None = 0,
    Single = 1,
    /// For an inbox that is being read, which no number of unread ones can therefore close.
    Double = 2,
}

/// The quota that a round would exceed.
#[derive(Debug)]
pub(super) struct Exceeded {
    pub key: Quota,
    limit: u64,
    /// Whether it is the group's other mailboxes that leave no room.
    by_others: bool,
}

impl MailboxGroup {
    pub(crate) fn usage(&self) -> Usage {
        self.usage
    }

    pub(crate) fn usage_of(&self, key: &MailboxKey) -> Usage {
        self.mailboxes.get(key).copied().unwrap_or_default()
    }

    pub(crate) fn admit(
        &mut self,
        limits: &Limits,
        key: MailboxKey,
        need: Usage,
        spare: Spare,
    ) -> Result<(), Exceeded> {
        let result = self.check(limits, &key, need, spare);
        result.inspect_err(|_| self.refused = Some((key, need, spare)))
    }

    pub(crate) fn apply(&mut self, key: MailboxKey, amount: Usage, change: fn(&mut u64, u64)) {
        self.usage.apply(amount, change);
        let mailbox = self.mailboxes.entry(key.clone()).or_default();
        mailbox.apply(amount, change);
        if mailbox.rounds == 0 {
            self.mailboxes.remove(&key);
        }
    }

    /// A mailbox that would refuse the last refused round again, or any round at all. Each one
    /// that has to be looked at is added to `steps`.
    pub(crate) fn find_full(&self, limits: &Limits, steps: &mut usize) -> Option<&MailboxKey> {
        if let Some((key, need, spare)) = &self.refused
            && self.check(limits, key, *need, *spare).is_err()
        {
            return Some(key);
        }
        if self.usage.rounds < limits.mailbox_rounds && self.usage.declared < limits.mailbox_bytes {
            return None;
        }
        let mut keys = self.mailboxes.keys().inspect(|_| *steps += 1);
        keys.find(|key| self.check(limits, key, SMALLEST, Spare::Double).is_err())
    }

    /// The quota by which a mailbox would refuse its last refused round again, or any round at all.
    pub(crate) fn quota_reached(
        &self,
        limits: &Limits,
        key: &MailboxKey,
        spare: Spare,
    ) -> Option<Quota> {
        let refused = self.refused.as_ref().filter(|(refused, ..)| refused == key);
        let need = refused.map_or(SMALLEST, |(_, need, _)| *need);
        self.check(limits, key, need, spare).err().map(|exceeded| exceeded.key)
    }

    /// The same for the mailbox that refused last.
    pub(crate) fn quota_last_reached(&self, limits: &Limits) -> Option<Quota> {
        let (key, _, spare) = self.refused.as_ref()?;
        self.quota_reached(limits, key, *spare)
    }

    fn check(
        &self,
        limits: &Limits,
        key: &MailboxKey,
        need: Usage,
        spare: Spare,
    ) -> Result<(), Exceeded> {
        let mailbox = self.usage_of(key);
        let check = |key, of: fn(Usage) -> u64, limit: u64, room: u64| {
            let own = of(mailbox) + of(need);
            let all = of(self.usage) + of(need);
            let free = (limit + spare as u64 * room).saturating_sub(all);
            let fits = all <= limit || own <= limit.min(free);
            fits.then_some(()).ok_or(Exceeded { key, limit, by_others: own <= limit })
        };
        check(Quota::MailboxRounds, |it| it.rounds, limits.mailbox_rounds, limits.spare_rounds())?;
        check(Quota::MailboxBytes, |it| it.declared, limits.mailbox_bytes, limits.spare_bytes())
    }
}

impl fmt::Display for Exceeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let others = if self.by_others { ", counting the others to that agent" } else { "" };
        write!(f, "{} = {}{others}", self.key, self.limit)
    }
}
