//! The golden vectors, which stand in `docs/internals/protocol.md`, `docs/internals/signatures.md` and `docs/reference/status.md`.

use bytes::Bytes;

const DOC: &str = concat!(
    include_str!("../../../docs/internals/protocol.md"),
    include_str!("../../../docs/internals/signatures.md"),
    include_str!("../../../docs/reference/status.md")
);

/// The bytes of the block that is fenced as `text NAME`.
pub fn golden(name: &str) -> Bytes {
    let fence = format!("```text {name}");
    let block = DOC.lines().skip_while(|line| *line != fence).skip(1);
    let digits = block.take_while(|line| *line != "```").flat_map(|line| line.split('#').next());
    let digits: String = digits.flat_map(str::split_whitespace).collect();
    assert!(!digits.is_empty(), "the docs have no vector called {name}");
    hex::decode(digits).unwrap().into()
}
