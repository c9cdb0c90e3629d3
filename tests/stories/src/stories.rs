//! Short, deterministic tests of the three state machines together. Each drives a
//! [`ManualWorld`](mirrornet_world::ManualWorld), whose clock moves only when the story says so.

mod answers;
mod calls;
mod catching_up;
mod clocks;
mod consumers;
mod cover_traffic;
mod durability;
mod faulty_senders;
mod fixtures;
mod floods;
mod full_tables;
mod idempotency;
mod lying_relays;
mod order;
mod pausing;
mod pools;
mod protection;
mod purges;
mod queries;
mod quotas;
mod regressions;
mod replay;
mod rotation;
mod rounds;
mod shares;
mod shares_in_rotation;
mod standbys;
mod tally;
