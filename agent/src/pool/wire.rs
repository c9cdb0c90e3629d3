//! Signals as bytes. `docs/internals/protocol.md` lists the layout.

use std::{ops::Range, sync::Arc, time::Duration};

use bytes::{BufMut, Bytes};
use mirrornet_common::{
    Arrival, Digest, Envelope, Header, IdempotencyKey, LaneKey, Malformed, MessageId, MessageRef,
    Name, Now, PublicKey, Timestamp, Verdict,
    body::{put_record_head, records},
    wire::{Reader, put_message_id, put_text},
};
use mirrornet_receiver::record::{KeyHash, UsedKey};

use super::signal::{
    Answer, Body, ConsumerId, Identity, Join, Order, Outcome, Report, Signal, Task,
};
use crate::attempts::Count;

const UNKNOWN: Malformed = Malformed("it is of a kind that this release does not know");

impl Signal {
    /// Appends the signal's bytes.
    pub fn encode(&self, out: &mut Vec<u8>) {
        self.from.put(out);
        self.body.put(out);
    }

    /// Reads what [`encode`](Self::encode) wrote. Bytes after the last field are a later release's.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let input = &mut Reader(bytes);
        Ok(Self { from: read(input)?, body: read(input)? })
    }
}

trait Field: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn read(input: &mut Reader<'_>) -> Result<Self, Malformed>;
}

fn read<T: Field>(input: &mut Reader<'_>) -> Result<T, Malformed> {
    T::read(input)
}

/// Lays out a type as one of the `Reader`'s own, or as another field.
macro_rules! field {
    ($type:ty, |$value:ident, $out:ident| $put:expr, |$input:ident| $read:expr) => {
        impl Field for $type {
            fn put(&self, $out: &mut Vec<u8>) {
                let $value = self;
                $put;
            }

            fn read($input: &mut Reader<'_>) -> Result<Self, Malformed> {
                $read
            }
        }
    };
}

/// Lays out a struct as its fields, in this order.
macro_rules! fields {
    ($type:ty: $($name:ident),+) => {
        field!($type, |it, out| { $(it.$name.put(out);)+ }, |input| {
            Ok(Self { $($name: read(input)?),+ })
        });
    };
}

/// Lays out an enum as a byte for the variant, and that one's fields.
macro_rules! variants {
    ($type:ty: $($kind:literal => $variant:ident $(($value:ident))? $({ $($name:ident),+ })?),+) => {
        field!(
            $type,
            |it, out| match it {
                $(Self::$variant $(($value))? $({ $($name),+ })? => {
                    out.put_u8($kind);
                    $($value.put(out);)?
                    $($($name.put(out);)+)?
                })+
            },
            |input| match input.u8()? {
                $($kind => {
                    $(let $value = read(input)?;)?
                    $($(let $name = read(input)?;)+)?
                    Ok(Self::$variant $(($value))? $({ $($name),+ })?)
                })+
                _ => Err(UNKNOWN),
            }
        );
    };
}

variants!(Body:
    1 => Claim { leads },
    2 => Goodbye { successors, suspects, keys },
    3 => Join(join),
    4 => Beat { session, sent },
    5 => Answer(answer),
    6 => Reports { session, number, reports },
    7 => Orders { session, number, orders },
    8 => Redirect { session, leader }
);
variants!(Report:
    1 => Want { limit, is_ordered },
    2 => Settled(outcome),
    3 => Returned { id, count, pause },
    4 => Hurry,
    5 => Leave
);
variants!(Order:
    1 => Task(task),
    2 => Control(arrival),
    3 => Taken(id),
    4 => Confirmed { durable, forgettable }
);

fields!(Identity: since, id);
fields!(Join: session, sent, held, outcomes, suspects, first_at);
fields!(Answer: session, echo, leads, is_shared, rank, suspects);
fields!(Task: arrival, count, losses);
fields!(Count: failures, abandoned, stops, reason);
fields!(Outcome: message, verdict, is_undelivered);
fields!(MessageRef: id, sent_at, expires_at, key);
fields!(UsedKey: sender, expires_at, hash);
fields!(Envelope: header, digest, agreed, dissented, late);
fields!(Now: wall, tick);
fields!(Range<u64>: start, end);

field!(bool, |it, out| out.put_u8((*it).into()), |input| Ok(input.u8()? != 0));
field!(u32, |it, out| out.put_u32(*it), |input| input.u32());
field!(u64, |it, out| out.put_u64(*it), |input| input.u64());
field!(String, |it, out| put_text(out, it), |input| input.text().map(Into::into));
field!(Name, |it, out| put_text(out, it.as_str()), |input| input.name());
field!(MessageId, |it, out| put_message_id(out, it), |input| input.message_id());
field!(LaneKey, |it, out| it.message(0).put(out), |input| Ok(input.message_id()?.lane));
field!(ConsumerId, |it, out| out.put_u128(it.0), |input| input.u128().map(Self));
field!(KeyHash, |it, out| out.put_u128(it.0), |input| input.u128().map(Self));
field!(Timestamp, |it, out| out.put_u64(it.0), |input| input.u64().map(Self));
field!(Digest, |it, out| out.put_slice(&it.0), |input| input.array().map(Self));
field!(PublicKey, |it, out| out.put_slice(&it.0), |input| input.array().map(Self));
field!(Duration, |it, out| out.put_u64(it.as_nanos().try_into().unwrap_or(u64::MAX)), |input| {
    input.u64().map(Self::from_nanos)
});
field!(IdempotencyKey, |it, out| put_text(out, it.as_str()), |input| {
    input.text()?.parse().map_err(|_| Malformed("an idempotency key is empty"))
});
field!(
    Verdict,
    |it, out| {
        let (status, reason) = it.to_parts();
        out.put_u8(status);
        put_text(out, reason)
    },
    |input| Self::from_parts(input.u8()?, input.text()?)
);
field!(Header, |it, out| put_sized(out, |out| out.put_slice(it.bytes())), |input| {
    Self::parse(read_sized(input)?)
});
field!(
    Arrival,
    |it, out| {
        out.put_u64(it.number());
        it.envelope().put(out);
        put_sized(out, |out| {
            put_record_head(out, &it.content());
            out.put_slice(it.payload().bytes());
        })
    },
    |input| {
        let number = input.u64()?;
        let envelope = Arc::new(read(input)?);
        let content = records(&read_sized(input)?, 1)?.remove(0)?;
        Ok(Self::new(number, content, envelope))
    }
);

impl<T: Field> Field for Box<T> {
    fn put(&self, out: &mut Vec<u8>) {
        T::put(self, out);
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, Malformed> {
        read(input).map(Self::new)
    }
}

impl<T: Field> Field for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        self.iter().for_each(|value| value.put(out));
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, Malformed> {
        bool::read(input)?.then(|| read(input)).transpose()
    }
}

impl<T: Field> Field for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_u32(self.len() as u32);
        self.iter().for_each(|item| item.put(out));
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, Malformed> {
        (0..input.u32()?).map(|_| read(input)).collect()
    }
}

impl<A: Field, B: Field> Field for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok((read(input)?, read(input)?))
    }
}

/// Writes what `write` does, behind its length.
fn put_sized(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.put_u32(0);
    let start = out.len();
    write(out);
    let len = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&len.to_be_bytes());
}

fn read_sized(input: &mut Reader<'_>) -> Result<Bytes, Malformed> {
    let len = input.u32()?;
    input.take(len as usize).map(Bytes::copy_from_slice)
}
