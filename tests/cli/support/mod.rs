//! What the tests of several subjects use, beyond `tests/harness`.

pub(crate) mod agents;
pub(crate) mod metrics;
pub(crate) mod socket;
pub(crate) mod tunnel;
pub(crate) mod workers;
