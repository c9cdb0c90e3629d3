//! A topology as it would be with one more group, for asking whether that would be safe.

use mirrornet_common::Name;

use crate::{Group, Topology};

impl Topology {
    /// This topology with another declared group. It is for [`check`](Self::check), and its
    /// signature does not cover the group.
    #[must_use]
    pub fn with_group(&self, name: &str, relays: &[Name]) -> Self {
        let group = |relays| Group { name: name.into(), kind: None, relays, is_implied: false };
        let mut supposed = self.clone();
        supposed.groups.push(group(relays.to_vec()));
        for shard in &mut supposed.shards {
            let own = shard.relays.iter().map(|relay| &relay.name).filter(|it| relays.contains(it));
            shard.groups.push(group(own.cloned().collect()));
        }
        supposed
    }
}
