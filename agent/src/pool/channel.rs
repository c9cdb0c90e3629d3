//! Carries signals as the messages that an agent sends to itself. One that holds a task may be larger
//! than a message can be, so it goes in pieces.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use bytes::{BufMut, Bytes};
use mirrornet_common::{Malformed, Tick, wire::Reader};
use mirrornet_sender::MAX_SMALL_CALL;

use super::signal::Signal;

/// The bytes of a piece before its part of the signal: a random id, its index, and how many there are.
const PIECE_PREFIX: usize = 16;
/// A signal that has gained no piece for this long has been given up by its sender.
const PIECE_TIMEOUT: Duration = Duration::from_secs(60);

/// The payloads that make up a signal, none of them longer than `max_message`.
pub(super) fn to_pieces(signal: &Signal, max_message: u64) -> Vec<Bytes> {
    let mut bytes = Vec::with_capacity(256);
    signal.encode(&mut bytes);
    // A larger piece takes a lane of its own, so that no heartbeat waits for it.
    let room = (max_message as usize).min(4 * MAX_SMALL_CALL).saturating_sub(PIECE_PREFIX).max(1);
    let id: u64 = rand::random();
    let parts = bytes.chunks(room);
    let count = parts.len() as u32;
    let pieces = parts.zip(0..).map(|(part, index)| {
        let mut piece = Vec::with_capacity(PIECE_PREFIX + part.len());
        piece.put_u64(id);
        piece.put_u32(index);
        piece.put_u32(count);
        piece.put_slice(part);
        piece.into()
    });
    pieces.collect()
}

/// The signals of which only some pieces have come.
#[derive(Debug, Default)]
pub(super) struct Pieces(HashMap<u64, (Tick, BTreeMap<u32, Bytes>)>);

impl Pieces {
    /// Takes a piece, and returns its signal if that is now whole.
    pub(super) fn add(&mut self, now: Tick, piece: &Bytes) -> Result<Option<Signal>, Malformed> {
        let mut fields = Reader(piece);
        let (id, index, count) = (fields.u64()?, fields.u32()?, fields.u32()?);
        if count == 1 {
            return Signal::decode(fields.0).map(Some);
        }
        self.0.retain(|_, (added_at, _)| now < *added_at + PIECE_TIMEOUT);
        let (added_at, parts) = self.0.entry(id).or_default();
        *added_at = now;
        parts.insert(index, piece.slice_ref(fields.0));
        if parts.len() < count as usize {
            return Ok(None);
        }
        let parts: Vec<_> =
            self.0.remove(&id).into_iter().flat_map(|it| it.1.into_values()).collect();
        Signal::decode(&parts.concat()).map(Some)
    }
}
