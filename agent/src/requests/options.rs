//! What a caller can ask of a call.

use std::time::Duration;

/// How a request is made. Its headers and its idempotency key go on its [`Payload`].
///
/// [`Payload`]: mirrornet_common::Payload
#[derive(Clone, Debug)]
pub struct RequestOptions {
    pub(super) timeout: Duration,
}

impl Default for RequestOptions {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(30) }
    }
}

impl RequestOptions {
    /// How long to wait for the reply, connecting included, or in a stream for each chunk. A request
    /// that has not started by then expires. The default is 30 seconds. With [`Duration::MAX`] there
    /// is no limit, and the request waits for its receiver for the topology's `max_ttl`.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout }
    }
}
