//! The checks that a topology can name without its agent's process supplying them.

use crate::Check;

/// Every built-in check.
pub fn all() -> Vec<Check> {
    Vec::new()
}
