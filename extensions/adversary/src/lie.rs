//! Everything that a compromised relay can do wrong.

/// One way to misbehave. The attacks are made of those up to `Garble`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lie {
    /// Stores and votes for a round with rewritten payloads, the same at every member.
    Rewrite,
    /// The same, but only the spelling of JSON is changed.
    Respell,
    /// Rewrites a round differently at each member.
    Split,
    /// Picks another lie for each round that a member carries, and is honest on the rest.
    Adapt,
    /// Says that a round is stored, and keeps nothing.
    Drop,
    /// Answers a round with a false receipt or refusal, and keeps nothing.
    FalseAnswer,
    /// Says that a round was delivered, and keeps nothing.
    Confirm,
    /// Votes late.
    Delay,
    /// Votes truly, and does not give up the body.
    Withhold,
    /// Claims the true hash, and gives a body that does not have it.
    BadBody,
    /// Votes truly, with one bit changed in each of its shares.
    Spoil,
    /// Gathers votes for a while, and sends them last first.
    Reorder,
    /// Casts a vote many times, and hangs up in order to be dialled again.
    Stuff,
    /// Votes again for a round that is settled.
    Replay,
    /// Invents rounds in an agent's name, the same at every member.
    Forge,
    /// Sends a subscriber unending votes for rounds that do not exist.
    Flood,
    /// Tells a consumer that its address has another.
    ClaimShared,
    /// Reports more mail and consumers than there are, and every message as delivered.
    Inflate,
    /// Reports no mail and nobody online, and says that it has made a purge that it has not.
    Conceal,
    /// Answers a question with page after page.
    EndlessPages,
    /// Accepts a connection, and never reads from it.
    Stall,
    /// Sends bytes that do not decode in place of a frame.
    Garble,

    /// Votes for an invented body under a true header, even as a witness.
    Substitute,
    /// Changes one field of a vote's header.
    AlterHeader,
    /// Votes both for the true digest and for one of its own.
    Equivocate,
    /// Claims a body that it was not given.
    ClaimBody,
    /// Votes truly, without its shares.
    OmitShares,
    /// Votes for a lane's next round before its sender has made it, with an expiry that is near.
    EarlyVote,
    /// Sends a few dozen votes that never expire, for rounds that do not exist.
    Burst,
    /// Gives a true vote to the subscribers of every address.
    Misdirect,
    /// Forwards a round, and gives its sender a receipt for all of the lane and more.
    WideReceipt,
    /// Puts a receipt's true signature on more messages, or on another verdict.
    StretchReceipt,
    /// Tells a consumer, unasked, that its subscription is shared, replaced or refused.
    FalseSubscription,
    /// Tells a consumer that its address has no other.
    ClaimAlone,
    /// Tells a consumer that an earlier one has settled a round, as it votes for that.
    FalseSettled,
    /// Keeps an earlier consumer's receipts from the next.
    HideSettled,
    /// Reports no time, or one that is absurdly early or late.
    FalseClock,
    /// Turns an agent away as if its key were not listed.
    RefuseConnection,
    /// Stops reading and writing on every connection for some seconds.
    Pause,
    /// Loses a frame of any kind, in either direction.
    Lose,
    /// Sends a frame of any kind several times.
    Repeat,
    /// Sends a frame of any kind after later ones.
    Shuffle,
    /// Flips one bit of a frame.
    FlipBit,
}

impl Lie {
    /// Whether it has the relay store a forged round, and so vote falsely on a real one.
    pub(crate) fn rewrites(self) -> bool {
        matches!(self, Self::Rewrite | Self::Respell | Self::Split | Self::Adapt)
    }
}
