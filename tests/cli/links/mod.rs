//! Links to relays over paths that are slow, blocked or lost.

mod outages;
mod pauses;
mod tcp;
