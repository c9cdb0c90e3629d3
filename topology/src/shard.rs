//! One route set, with the relays that it can draw on. It is checked, planned and rotated by itself.

use mirrornet_common::{Name, PreviousSet, Quorum, Timestamp};

use crate::{
    Group, Relay, Tolerate, Topology, TopologyError,
    text::{list, quoted},
};

/// A `[[set]]` entry, or all the relays of a file that has none.
#[derive(Clone, Debug)]
pub struct Shard {
    pub(crate) name: Option<Name>,
    pub(crate) origin: String,
    pub(crate) tolerate: Tolerate,
    pub(crate) relays: Vec<Relay>,
    /// The line of each relay, for errors that only deploying finds.
    pub(crate) relay_lines: Vec<usize>,
    /// The voting relays, by their place in `relays`.
    pub(crate) quorum: Quorum,
    pub(crate) previous: Option<PreviousSet>,
    pub(crate) groups: Vec<Group>,
    /// Those of the whole file.
    pub(crate) warnings: Vec<String>,
}

impl Shard {
    /// `None` in a file with no `[[set]]`.
    pub fn name(&self) -> Option<&Name> {
        self.name.as_ref()
    }

    /// Its own relays and the spares, which are in no set, in the file's order.
    pub fn relays(&self) -> &[Relay] {
        &self.relays
    }

    /// The declared groups, with only those members that are among its relays.
    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    /// When the route set that its last rotation replaced stops counting, if the file has one.
    pub fn overlap(&self) -> Option<Timestamp> {
        self.previous.map(|previous| previous.until)
    }
}

impl Topology {
    /// The route sets, in the file's order. There is at least one.
    pub fn shards(&self) -> &[Shard] {
        &self.shards
    }

    /// Whether the file has a `[[set]]`.
    pub fn is_sharded(&self) -> bool {
        self.shards[0].name.is_some()
    }

    /// The set with this name, or with `None` the only one.
    pub fn shard(&self, name: Option<&Name>) -> Result<&Shard, TopologyError> {
        let names = || list(self.shards.iter().filter_map(Shard::name));
        let problem = match (name, &self.shards[..]) {
            (None, [only]) => return Ok(only),
            (None, _) => format!("it has the sets {}: choose one with --set", names()),
            (Some(name), shards) => match shards.iter().find(|it| it.name() == Some(name)) {
                Some(shard) => return Ok(shard),
                None if self.is_sharded() => {
                    format!("there is no set named {}, only {}", quoted(name.as_str()), names())
                }
                None => "it has no [[set]]; `mirror topology add-set` adds one".to_owned(),
            },
        };
        Err(self.error(problem))
    }
}
