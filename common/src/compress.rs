//! Compresses a round's content. That is done once, and shortens every copy on both hops.

use bytes::{BufMut, Bytes};
use lz4_flex::block::{compress_into, decompress_into, get_maximum_output_size};

use crate::{
    body::PREFIX_LEN,
    wire::{Malformed, Reader},
};

/// The most that one round's content may expand to. A sender's fullest round fits it.
pub const MAX_EXPANDED: usize = 258 << 10;
/// Content shorter than this has too little to save.
const SHORTEST: usize = 256;
/// The body's own length, and the length that it expands to.
const LENGTHS: usize = PREFIX_LEN + 4;

/// Compresses the content of a body that has no padding. `None` unless that saves an eighth.
pub fn compress(body: &[u8]) -> Option<Bytes> {
    let content = body.get(PREFIX_LEN..)?;
    (SHORTEST..=MAX_EXPANDED).contains(&content.len()).then_some(())?;
    let mut packed = vec![0; LENGTHS + get_maximum_output_size(content.len())];
    let len = LENGTHS + compress_into(content, &mut packed[LENGTHS..]).ok()?;
    let mut lengths = &mut packed[..LENGTHS];
    lengths.put_u32((len - PREFIX_LEN) as u32);
    lengths.put_u32(content.len() as u32);
    (len <= body.len() - body.len() / 8).then(|| Bytes::copy_from_slice(&packed[..len]))
}

/// Decompresses the content of a compressed round.
pub fn expand(content: &[u8]) -> Result<Bytes, Malformed> {
    let mut reader = Reader(content);
    let len = reader.u32()? as usize;
    if len > MAX_EXPANDED {
        return Err(Malformed("it expands to more than a round may hold"));
    }
    let mut expanded = vec![0; len];
    match decompress_into(reader.0, &mut expanded) {
        Ok(filled) if filled == len => Ok(expanded.into()),
        _ => Err(Malformed("it does not expand to the length that it declares")),
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::body::{self, Builder};

    fn body_of(content: &[u8]) -> Bytes {
        let mut builder = Builder::with_capacity(content.len());
        builder.extend(content);
        builder.finish()
    }

    #[test]
    fn text_shrinks_and_comes_back_whole() {
        for len in [SHORTEST, 10_000, MAX_EXPANDED] {
            let text = &b"Review the parser, then merge. ".repeat(10_000)[..len];
            let packed = compress(&body_of(text)).unwrap();
            assert!(packed.len() < len / 2);
            assert_eq!(expand(&body::content(&packed).unwrap()).unwrap(), text);
        }
    }

    #[test]
    fn noise_and_short_content_are_left_alone() {
        let mut noise = vec![0; 10_000];
        StdRng::seed_from_u64(1).fill_bytes(&mut noise);
        assert_eq!(compress(&body_of(&noise)), None);
        assert_eq!(compress(&body_of(&[0; SHORTEST - 1])), None);
    }

    #[test]
    fn content_must_expand_to_what_it_declares_and_within_the_limit() {
        let declaring = |declared: usize, real: usize| {
            let mut block = vec![0; get_maximum_output_size(real)];
            let len = compress_into(&vec![7; real], &mut block).unwrap();
            expand(&[&(declared as u32).to_be_bytes(), &block[..len]].concat())
        };
        assert!(declaring(1000, 1000).is_ok());
        assert!(declaring(999, 1000).is_err());
        assert!(declaring(1001, 1000).is_err());
        assert!(declaring(MAX_EXPANDED + 1, MAX_EXPANDED + 1).is_err());
        assert!(expand(&[0, 0]).is_err());
    }
}
