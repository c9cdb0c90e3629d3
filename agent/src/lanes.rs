//! The lanes that an agent keeps, one to each address that it sends to.

use std::{collections::HashMap, sync::Arc};

use futures_util::future::join_all;
use mirrornet_common::{Address, Payload, Printable};
use mirrornet_sender::{Lane, LaneOptions, SendError, Sent};
use parking_lot::Mutex;

use crate::links::Roles;

/// The most lanes that are kept for reuse, at about 1 KB each. Past it the idle ones are closed,
/// and the next send to their address follows on from them.
const KEPT_LANES: usize = 4096;

/// The newest lane to each address. Other options open another, which follows it; going back to
/// an older lane would lose that order.
pub(crate) struct KeptLanes {
    roles: Arc<Roles>,
    lanes: Mutex<HashMap<Address, (LaneOptions, Arc<Lane>)>>,
}

impl KeptLanes {
    pub(crate) fn new(roles: Arc<Roles>) -> Self {
        Self { roles, lanes: Mutex::default() }
    }

    pub(crate) async fn send_each(
        &self,
        to: &[impl AsRef<str>],
        payload: Payload,
        options: LaneOptions,
    ) -> Vec<Result<Sent, SendError>> {
        let mut sends = Vec::new();
        for to in to {
            sends.push(self.send_or_log(to.as_ref(), payload.clone(), options.clone()));
        }
        join_all(sends).await
    }

    async fn send_or_log(
        &self,
        to: &str,
        payload: Payload,
        options: LaneOptions,
    ) -> Result<Sent, SendError> {
        let result = async { self.get(to.parse()?, options)?.send(payload).await }.await;
        result.inspect_err(|error| tracing::error!("a send to {} failed: {error}", Printable(to)))
    }

    pub(crate) fn get(&self, to: Address, options: LaneOptions) -> Result<Arc<Lane>, SendError> {
        let mut lanes = self.lanes.lock();
        if let Some((_, lane)) = lanes.get(&to).filter(|(kept, _)| *kept == options) {
            return Ok(lane.clone());
        }
        if lanes.len() >= KEPT_LANES {
            lanes.retain(|_, (_, lane)| Arc::strong_count(lane) > 1);
        }
        let lane = Arc::new(self.roles.open_lane(to.clone(), options.clone())?);
        lanes.insert(to, (options, lane.clone()));
        Ok(lane)
    }
}
