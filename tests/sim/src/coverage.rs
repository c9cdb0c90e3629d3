//! Counts of what really happened, so that a fault which never occurs cannot pass for tested.

use std::fmt;

macro_rules! counters {
    ($($name:ident)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Seen { $($name),* }
        const ALL: &[Seen] = &[$(Seen::$name),*];
    };
}

counters! {
    OneRelay ThreeRelays FiveRelays SevenRelays Serene Calm Stormy SmallQuotas
    Frames Backpressure PacketLoss ConnectionCut FramesLost Partition ClockStep ClockJump ClockRefusal
    RelayCrash RelayWiped RelayLeftDead RelayWriteLost RelayWriteFailed RelayReadFailed
    SenderCrash AnchorFollowed AnchorDeleted AnchorRestored
    ReceiverCrash StateLost RecordReadBack CommitLost CommitFailed AckLate AckNever
    TriedAgain LapsedInPause HandlerStopped HandlerKilled DeadLetter DeadLetterRefused
    Tamper TamperHeader Split Drop Withhold ClaimBody BadBody Stuff Reorder Replay Stall Forge Flood
    EarlyVote FalseStored FalseReceipt FalseRefusal FalseStanding FalseClock Garbage
    Submitted Batched Volatile Strict SeveralParts OverSixteenParts Fetched
    MailboxFull RelayFull RateRefusal DiskRefusal
    SentStored SentAfterGrace SentAll SentDelivered NoQuorum NotAll NotDelivered SendRefused
    SendRejected SendExpired SendLaneFailed
    Delivered DeliveredAgain DeliveredLate Gap Expired LaneFailed Dissent LateDissent Unconfirmed
    DeliveredByRelaysTime LaneForgotten DeliveryOwed OrderOwed OrderOwedAcrossLanes BeyondTheBudget
    Revised SeatReused StayedBehind LiarsOutnumberOneSet LapsedSetTaken
    Cloaked Stripped Downgraded OwnKey ClaimedKey Spliced Forged
}

/// How often each fault, trick and outcome occurred.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Coverage([u64; ALL.len()]);

impl Default for Coverage {
    fn default() -> Self {
        Self([0; ALL.len()])
    }
}

impl Coverage {
    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum += count);
    }

    /// The names of the things that never happened.
    pub fn missing(&self) -> Vec<String> {
        let missing = ALL.iter().zip(self.0).filter(|(_, count)| *count == 0);
        missing.map(|(seen, _)| format!("{seen:?}")).collect()
    }

    pub(crate) fn count(&mut self, seen: Seen) {
        self.0[seen as usize] += 1;
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ALL.iter().zip(self.0).try_for_each(|(seen, count)| writeln!(f, "{count:>12} {seen:?}"))
    }
}
