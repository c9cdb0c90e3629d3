//! Short, deterministic tests of the three state machines together. `world` wires them up in
//! memory, on a clock that moves only when a story says so.

mod catching_up;
mod cloak;
mod clocks;
mod consumers;
mod durability;
mod faulty_senders;
mod fixtures;
mod floods;
mod full_tables;
mod lying_relays;
mod order;
mod pausing;
mod protection;
mod quotas;
mod replay;
mod rotation;
mod rounds;
mod tally;
mod world;
