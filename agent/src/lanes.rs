//! The lane that an agent keeps to each address, for its plain messages.

use std::{collections::HashMap, sync::Arc};

use mirrornet_common::Address;
use mirrornet_sender::{Lane, LaneOptions, SendError};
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
