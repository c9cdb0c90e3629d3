//! Messages between agents, accepted only when a majority of independent relays agree.
