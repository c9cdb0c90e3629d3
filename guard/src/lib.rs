//! The boundary between a message that a majority accepted and the application: who may send it,
//! how far it is trusted, what shape it has, and whether a person must see it first.
