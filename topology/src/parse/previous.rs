//! The `[previous]` table: the route set that a rotation replaced, and its deadline.

use mirrornet_common::{MAX_RELAYS, PreviousSet, Quorum, RelaySet};

use super::{
    Roster,
    table::{PREVIOUS, Value},
};
use crate::TopologyError;

impl Roster {
    pub(super) fn previous(&self, value: Value<'_>) -> Result<PreviousSet, TopologyError> {
        let table = value.table(PREVIOUS)?;
        let (listed, mut members) = (table.require("relays")?, RelaySet::EMPTY);
        for member in listed.list()? {
            let name = self.member(member).map_err(|error| {
                error.noting("A relay in [previous] keeps its entry until `mirror topology rotate --finish`.")
            })?;
            let at = self.relays.iter().position(|relay| relay.name == *name);
            if at.is_some_and(|at| !members.insert(at)) {
                return Err(member.error(format!("[previous] lists {name} twice")));
            }
        }
        let quorum = Quorum::new(members).ok_or_else(|| {
            listed.error(format!(
                "[previous] lists {} relays, but a route set is an odd number up to {MAX_RELAYS}: \
                 list exactly those that voted before the change",
                members.len()
            ))
        })?;
        Ok(PreviousSet { quorum, until: table.require("until")?.moment()? })
    }
}
