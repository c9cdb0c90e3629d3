//! The kinds of store, and the tables that each has.

/// What a store is for, which fixes its keys and its tuning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StoreKind {
    /// A relay's backlog. Keys are exactly 8 bytes.
    Mailboxes = 1,
    /// An endpoint's few small records. Keys are up to 100 bytes.
    Ledger = 2,
}

/// The two key spaces of a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Table {
    /// Small values, quick to scan.
    Records = 0,
    /// Large values, read one at a time.
    Bodies = 1,
}

impl StoreKind {
    /// Large pages cut the cost of a body; small ones cut the cost of a commit.
    pub(crate) fn page_bytes(self) -> u64 {
        match self {
            StoreKind::Mailboxes => 32 << 10,
            StoreKind::Ledger => 4 << 10,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            StoreKind::Mailboxes => "mailboxes",
            StoreKind::Ledger => "ledger",
        }
    }
}
