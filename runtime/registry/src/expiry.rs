//! Warnings that a topology or a card has expired, or soon will.

use std::time::Duration;

use mirrornet_common::{Name, Timestamp};

use crate::current::CurrentTopology;

/// How long before a topology or a card expires the warnings start.
const WARNING_PERIOD: Duration = Duration::from_secs(14 * 24 * 60 * 60);

/// Logs the warnings that concern the node `name`.
pub(crate) fn log_warnings(current: &CurrentTopology, name: &Name, now: Timestamp) {
    if let Some(expiry) = current.expires().and_then(|at| expiry_warning("the topology", at, now)) {
        if current.expired().is_some() {
            tracing::error!("{expiry}, and {name} carries nothing until it has the next one");
        } else {
            tracing::warn!("{expiry}: `mirror topology sign` makes the next revision");
        }
    }
    let card = current.topology.agent(name).and_then(|agent| agent.card.as_ref()?.expires);
    let what = format!("{name}'s card");
    if let Some(expiry) = card.and_then(|at| expiry_warning(&what, at.into(), now)) {
        tracing::warn!("{expiry}: `mirror topology card {name} --expires-in` renews it");
    }
}

/// A warning that `what` has expired or soon will.
pub fn expiry_warning(what: &str, expires: Timestamp, now: Timestamp) -> Option<String> {
    let left = expires.since(now).as_secs();
    let units = [(86_400, "days"), (3600, "hours"), (60, "minutes")];
    let (unit, noun) = units.into_iter().find(|(unit, _)| left >= 2 * unit).unwrap_or((1, "s"));
    let about = format!("{} {noun}", (left + unit / 2) / unit);
    match expires <= now {
        true => Some(format!("{what} expired at {expires}")),
        false => (left < WARNING_PERIOD.as_secs())
            .then(|| format!("{what} expires in {about}, at {expires}")),
    }
}
