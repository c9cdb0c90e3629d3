//! The golden vectors, which stand in `tests/vectors/wire.md`.

use bytes::Bytes;

const VECTORS: &str = include_str!("../../../tests/vectors/wire.md");

/// The bytes of the block that is fenced as `text NAME`.
pub(crate) fn golden(name: &str) -> Bytes {
    let fence = format!("```text {name}");
    let block = VECTORS.lines().skip_while(|line| *line != fence).skip(1);
    let digits = block.take_while(|line| *line != "```").flat_map(|line| line.split('#').next());
    let digits: String = digits.flat_map(str::split_whitespace).collect();
    assert!(!digits.is_empty(), "there is no vector called {name}");
    hex::decode(digits).unwrap().into()
}
