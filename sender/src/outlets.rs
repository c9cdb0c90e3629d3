//! A sender for each home that an agent writes to. Each lane is with that of its recipient's home.
//!
//! They share no memory budget and no relay's index, so a set that is dead or lying reaches only
//! the lanes that use it.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, mem, sync::Arc};

use mirrornet_common::{Home, Keyring, Name, Network, Now};
use mirrornet_transport::LinkWaker;

use crate::Sender;

/// The network of every home but the agent's own.
pub type FarNetworks = BTreeMap<Home, Arc<Network>>;

#[derive(Debug)]
pub(crate) struct Outlets {
    own: Outlet,
    far: BTreeMap<Home, Outlet>,
    networks: FarNetworks,
    keys: Option<Keyring>,
}

#[derive(Debug)]
pub(crate) struct Outlet {
    pub sender: Sender,
    /// `None` while the agent has no links to this home.
    pub links: Option<LinkWaker>,
    /// How many rounds it had cut when it was last asked whether it is idle.
    cut: u64,
}

/// Which outlet is meant.
#[derive(Clone, Copy)]
pub(crate) enum At<'a> {
    Own,
    Far(&'a Home),
    HomeOf(&'a Name),
}

impl Outlets {
    pub fn new(sender: Sender, links: LinkWaker) -> Self {
        let own = Outlet { sender, links: Some(links), cut: 0 };
        Self { own, far: BTreeMap::new(), networks: FarNetworks::new(), keys: None }
    }

    /// The outlet, which is made if this is its first use. `None` for a home that is no more.
    pub fn get(&mut self, at: At<'_>) -> Option<&mut Outlet> {
        let home = match at {
            At::Own => None,
            At::Far(home) => Some(home),
            At::HomeOf(agent) => self.own.sender.network.elsewhere(agent),
        };
        let Some(home) = home else { return Some(&mut self.own) };
        if !self.far.contains_key(home) {
            let network = self.networks.get(home)?.clone();
            let mut sender = Sender::new(network, self.own.sender.name.clone());
            self.keys.iter().for_each(|keys| sender.set_keys(keys, rand::random()));
            self.far.insert(home.clone(), Outlet { sender, links: None, cut: 0 });
        }
        self.far.get_mut(home)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Outlet> {
        [&mut self.own].into_iter().chain(self.far.values_mut())
    }

    /// The homes that have mail and no links, with their networks.
    pub fn wanted(&self) -> FarNetworks {
        let wanted = self.far.iter().filter(|(_, outlet)| outlet.wants_links());
        wanted.map(|(home, outlet)| (home.clone(), outlet.sender.network.clone())).collect()
    }

    pub fn set_keys(&mut self, keys: &Keyring) {
        self.iter_mut().for_each(|outlet| outlet.sender.set_keys(keys, rand::random()));
        self.keys = Some(keys.clone());
    }

    /// Puts new networks in force, and each lane with the sender that it now belongs to. Those of
    /// outlets that have links must be seated after the running ones.
    pub fn handle_networks(&mut self, now: Now, own: Arc<Network>, far: FarNetworks) {
        let mut moving = self.own.sender.hand_over(|to| own.elsewhere(to).is_some());
        self.far.retain(|home, Outlet { sender, links, .. }| {
            moving.extend(sender.hand_over(|to| own.elsewhere(to) != Some(home)));
            let Some(next) = far.get(home) else {
                self.own.sender.stored_bytes += sender.stored_bytes;
                return false;
            };
            let seated = || Arc::new(next.seated_after(&sender.network));
            sender.handle_network(now, if links.is_some() { next.clone() } else { seated() });
            true
        });
        self.own.sender.handle_network(now, own.clone());
        self.networks = far;

        let mut arriving: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for handover in moving {
            arriving.entry(own.elsewhere(&handover.lane.to.agent)).or_default().push(handover);
        }
        for (home, lanes) in arriving {
            let outlet = self.get(home.map_or(At::Own, At::Far)).expect("each home has a network");
            outlet.sender.take_over(now, lanes);
        }
    }
}

impl Outlet {
    pub fn wants_links(&self) -> bool {
        self.links.is_none() && self.has_mail()
    }

    /// Whether it has no mail, and has sent none since this was last asked.
    pub fn is_idle(&mut self) -> bool {
        let cut = self.sender.next_order;
        mem::replace(&mut self.cut, cut) == cut && !self.has_mail()
    }

    /// Cover traffic is mail too.
    fn has_mail(&self) -> bool {
        let Sender { pinned, backfill_bytes, uncut, resting, .. } = &self.sender;
        pinned + backfill_bytes > 0 || !uncut.is_empty() || !resting.is_empty()
    }
}
