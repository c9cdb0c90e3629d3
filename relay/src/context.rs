//! The parts of a relay that queries and purges act on.

use mirrornet_common::Network;

use crate::{connections::Connections, storage::Storage, subscriptions::Subscriptions};

pub(crate) struct RelayContext<'a> {
    pub network: &'a Network,
    pub connections: &'a mut Connections,
    pub subscriptions: &'a Subscriptions,
    pub storage: &'a mut Storage,
}
