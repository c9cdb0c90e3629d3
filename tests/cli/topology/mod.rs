//! `mirror topology`, and what nodes make of the file and of changes to it.

mod overlaps;
mod refusals;
mod rotation;
