//! The lanes that an agent keeps open for its next messages.

use std::{collections::HashMap, hash::Hash, sync::Arc};

use antidote::Mutex;
use mirrornet_common::Address;
use mirrornet_sender::{Lane, LaneOptions, SendError};

use crate::links::Roles;

/// The most lanes that one table keeps, at about 1 KB each. Past it the idle ones are closed, and
/// the next send to their address follows on from them.
const KEPT_LANES: usize = 4096;

/// The newest lane for each key, which is its address or includes that. Other options open another,
/// which follows it; going back to an older lane would lose that order.
pub(crate) struct KeptLanes<Key = Address> {
    roles: Arc<Roles>,
    lanes: Mutex<HashMap<Key, (LaneOptions, Arc<Lane>)>>,
}

impl<Key: Clone + Eq + Hash + Into<Address>> KeptLanes<Key> {
    pub(crate) fn new(roles: Arc<Roles>) -> Self {
        Self { roles, lanes: Mutex::default() }
    }

    pub(crate) fn get(&self, key: Key, options: LaneOptions) -> Result<Arc<Lane>, SendError> {
        let mut lanes = self.lanes.lock();
        if let Some((_, lane)) = lanes.get(&key).filter(|(kept, _)| *kept == options) {
            return Ok(lane.clone());
        }
        if lanes.len() >= KEPT_LANES {
            lanes.retain(|_, (_, lane)| Arc::strong_count(lane) > 1);
        }
        let lane = Arc::new(self.roles.open_lane(key.clone().into(), options.clone())?);
        lanes.insert(key, (options, lane.clone()));
        Ok(lane)
    }

    /// Stops keeping a lane, unless another has taken its place already.
    pub(crate) fn forget(&self, key: &Key, lane: &Arc<Lane>) {
        let mut lanes = self.lanes.lock();
        if lanes.get(key).is_some_and(|(_, kept)| Arc::ptr_eq(kept, lane)) {
            lanes.remove(key);
        }
    }
}
