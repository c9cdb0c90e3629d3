//! Counts of what really happened, so that a fault which never occurs cannot pass for tested.

use std::{collections::BTreeMap, fmt};

macro_rules! cases {
    ($($name:ident)*) => {
        /// A kind of run, a fault or an outcome.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Case { $($name),* }
        const ALL: &[Case] = &[$(Case::$name),*];
    };
}

cases! {
    OneRelay ThreeRelays FiveRelays SevenRelays NoFaults BriefFaults SevereFaults SmallQuotas Padded
    Frames Backpressure PacketLoss ConnectionCut FramesLost Partition
    ClockStep ClockJump ClockRefusal
    RelayCrash RelayWiped RelayLeftDead RelayWriteLost RelayWriteFailed RelayReadFailed
    SenderCrash AnchorFollowed AnchorDeleted AnchorRestored
    ReceiverCrash StateLost RecordReadBack CommitLost CommitFailed AckLate AckNever
    TriedAgain LapsedInPause HandlerStopped HandlerKilled DeadLetter DeadLetterRefused
    Submitted Batched Volatile Strict SeveralParts OverSixteenParts Fetched
    MailboxFull RelayFull RateRefusal DiskRefusal
    SentStored SentAfterGrace SentAll SentDelivered NoQuorum NotAll NotDelivered SendRefused
    SendRejected SendExpired SendLaneFailed
    Delivered DeliveredAgain DeliveredLate Gap Expired LaneFailed Dissent LateDissent Unconfirmed
    Forged DeliveredByRelaysTime LaneForgotten DeliveryOwed OrderOwed OrderOwedAcrossLanes BeyondTheBudget
    Revised IndexReused StayedBehind LiarsOutnumberOneSet LapsedSetTaken
    MovedWithMailInFlight NotHomeRefusal IdleHomeDropped
    DeliveredAcrossHomes DeliveredByOldHome DeliveredByNewHome
    SingleReply WholeStream CallError RequestFailed RequestExpired RequestRefused StreamBroken
    ChunkOvertaken LaneReplacedInStream WindowFull ReaderStopped HandlerRanAgain HandlerCancelled
    WithdrawnUnsent WithdrawnFromSharedRound Resumed RepeatDropped RepeatDelivered
    ConsumerStopped ConsumerKilled ConsumerPaused ConsumerCutOff
    StoodBy GivenBack TaskTaken RanTwice KillerGivenUp
}

/// How often each fault, lie and outcome occurred.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Coverage {
    cases: [u64; ALL.len()],
    /// The liars' own counts, by name.
    lies: BTreeMap<String, u64>,
}

impl Default for Coverage {
    fn default() -> Self {
        Self { cases: [0; ALL.len()], lies: BTreeMap::new() }
    }
}

impl Coverage {
    /// Adds the counts of another run to these.
    pub fn add(&mut self, other: &Self) {
        self.cases.iter_mut().zip(other.cases).for_each(|(sum, count)| *sum += count);
        other.lies.iter().for_each(|(name, &count)| self.count_lies(name.clone(), count));
    }

    /// The names of the things that never happened.
    pub fn missing(&self) -> Vec<String> {
        self.iter().filter(|(_, count)| *count == 0).map(|(name, _)| name).collect()
    }

    pub(crate) fn count(&mut self, case: Case) {
        self.cases[case as usize] += 1;
    }

    /// A count of zero adds a lie to those that should be told.
    pub(crate) fn count_lies(&mut self, name: String, count: u64) {
        *self.lies.entry(name).or_default() += count;
    }

    fn iter(&self) -> impl Iterator<Item = (String, u64)> {
        ALL.iter().map(|case| format!("{case:?}")).zip(self.cases).chain(self.lies.clone())
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().try_for_each(|(name, count)| writeln!(f, "{count:>12} {name}"))
    }
}
