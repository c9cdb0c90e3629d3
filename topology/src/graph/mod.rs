//! Draws a topology as an SVG: its relays against their failure groups, or who can reach whom.

mod agents;
mod relays;
mod svg;

pub use self::{
    agents::agents,
    relays::{relays, set},
};
