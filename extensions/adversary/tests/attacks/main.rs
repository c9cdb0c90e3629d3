//! Each attack does what its name says, as seen from the connections of a sender and a receiver.

mod attacks;
mod colluders;
mod forgeries;
