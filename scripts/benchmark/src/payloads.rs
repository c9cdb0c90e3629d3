//! What is sent. Both ends work out message n for themselves, so each is checked on arrival.

use std::{fs, path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use rand::{Rng, RngExt, SeedableRng, rngs::StdRng};

pub(crate) const MIB: usize = 1 << 20;

/// Endless consecutive slices of one pool of bytes.
#[derive(Clone, Debug)]
pub(crate) struct Payloads {
    pool: Bytes,
    sizes: Arc<[usize]>,
    count: usize,
    offset: usize,
}

impl Payloads {
    /// Incompressible payloads of one size.
    pub(crate) fn random(size: usize) -> Self {
        let mut pool = vec![0; size + (4 << 20)];
        StdRng::seed_from_u64(1).fill_bytes(&mut pool);
        Self { pool: pool.into(), sizes: [size].into(), count: 0, offset: 0 }
    }

    /// The benchmark tasks' text, in the sizes of real messages between agents.
    pub(crate) fn text(data: &Path) -> Result<Self> {
        let read = |name: &str| {
            fs::read_to_string(data.join(name)).with_context(|| format!("no {name} in {data:?}"))
        };
        let sizes = read("message-sizes.txt")?;
        let sizes = sizes.split_whitespace().map(str::parse).collect::<Result<Vec<usize>, _>>()?;
        let text = [
            read("humaneval/HumanEval.jsonl")?,
            read("mbpp/sanitized-mbpp.json")?,
            read("mmlu/high_school_biology_test.csv")?,
        ];
        Self::of(text.concat(), sizes)
    }

    /// A stand-in for `text`: random words, in sizes from 16 bytes to 16 KiB.
    pub(crate) fn generated_text() -> Result<Self> {
        let mut rng = StdRng::seed_from_u64(2);
        let letter = |_| if rng.random_ratio(1, 6) { ' ' } else { rng.random_range('a'..='z') };
        let text = (0..1 << 20).map(letter).collect();
        Self::of(text, (0..4096).map(|_| rng.random_range(4.0..14.0f64).exp2() as usize).collect())
    }

    pub(crate) fn next(&mut self) -> Bytes {
        let size = self.sizes[self.count % self.sizes.len()];
        self.count += 1;
        if self.offset + size > self.pool.len() {
            // Starting somewhere new each time keeps a message from passing for its neighbour.
            self.offset = self.count % (self.pool.len() - size);
        }
        self.offset += size;
        self.pool.slice(self.offset - size..self.offset)
    }

    /// Checks that `payload` is the next one.
    pub(crate) fn check(&mut self, payload: &[u8]) -> Result<()> {
        ensure!(self.next() == payload, "message {} is not the one that was sent", self.count - 1);
        Ok(())
    }

    fn of(text: String, sizes: Vec<usize>) -> Result<Self> {
        let largest = *sizes.iter().max().context("there are no message sizes")?;
        let pool = text.repeat(largest / text.len().max(1) + 1);
        ensure!(pool.len() > largest, "there is no text");
        Ok(Self { pool: pool.into(), sizes: sizes.into(), count: 0, offset: 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_or_altered_message_fails_the_check() {
        let mut sent = Payloads::random(256);
        let mut expected = Payloads::random(256);
        expected.check(&sent.next()).unwrap();
        let mut altered = sent.next().to_vec();
        altered[255] ^= 1;
        assert!(expected.check(&altered).is_err());
        sent.next();
        assert!(expected.check(&sent.next()).is_err());
    }
}
