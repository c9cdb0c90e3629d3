//! The tunnel's packets, byte by byte. Each is the payload of one voted message.

use bytes::BufMut;
use mirrornet_common::{
    Malformed, Name,
    wire::{Reader, put_text},
};

const MAGIC: &[u8] = b"MT";
const VERSION: u8 = 1;
/// Where a packet's number lies.
const NUMBER_AT: std::ops::Range<usize> = 20..28;
/// A receiver skips a kind that it does not know, unless the kind has this bit.
const MUST_UNDERSTAND: u8 = 0x80;

/// The bytes in a data packet before its data.
pub const DATA_HEAD: usize = 36;
/// What each end may send on a new stream before it has had any credit.
pub const FIRST_WINDOW: usize = 256 * 1024;

/// A random number that one end chose, and keeps only in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Nonce(pub u128);

impl Nonce {
    /// Draws a new one.
    pub fn fresh() -> Self {
        Self(rand::random())
    }
}

/// A stream's number in its session. The listener gives each a greater one than the last.
pub type StreamId = u64;

/// One message between the two ends of a tunnel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    /// The server's nonce, or in a hello the listener's.
    pub session: Nonce,
    /// Its place among the session's packets in this direction, from 0.
    pub number: u64,
    /// Its kind, and the fields of that kind.
    pub body: Body<'a>,
}

/// What a packet says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body<'a> {
    /// Asks for a session, whose packets are to come to this inbox of the listener's.
    Hello(Name),
    /// Answers the hello that had this nonce, and names the server's inbox for the session.
    Welcome(Nonce, Name, Features),
    /// Asks to be rejected if the server does not have the session. It has no number.
    Check,
    /// Shows that its sender is alive.
    Ping,
    /// Ends the session, and resets its streams.
    Close,
    /// Starts a stream. Only the listener sends it.
    Open(StreamId),
    /// The server has reached its upstream.
    Connected(StreamId),
    /// The next bytes of a stream, which use up that much credit.
    Data(StreamId, &'a [u8]),
    /// Allows this many more bytes of data.
    Credit(StreamId, u32),
    /// No more data follows in this direction.
    Finish(StreamId),
    /// Ends a stream in both directions, before all of its bytes have come.
    Reset(StreamId, ResetCause),
    /// A later release's packet that this one may skip.
    Unknown(u8),
}

/// What a server does beyond the first release's, as bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features(pub u8);

impl Features {
    /// What a server of the first release says.
    pub const NONE: Self = Self(0);
    /// It sends [`Body::Connected`].
    pub const CONNECTED: Self = Self(1);
    /// Its upstream is a command, so its [`Body::Finish`] means that it also reads no more.
    pub const COMMAND: Self = Self(2);

    /// These features and `others`.
    pub fn and(self, others: Self) -> Self {
        Self(self.0 | others.0)
    }

    /// Whether the bit of `feature` is set.
    pub fn has(self, feature: Self) -> bool {
        self.0 & feature.0 != 0
    }
}

/// Why a stream was reset. It is only ever shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResetCause(pub u8);

impl ResetCause {
    /// The TCP connection or the command at that end failed.
    pub const BROKEN: Self = Self(0);
    /// The server could not connect to its upstream, or start its command.
    pub const NO_UPSTREAM: Self = Self(1);
    /// The listener's agent has as many streams at the server as it may.
    pub const TOO_MANY: Self = Self(2);
}

impl<'a> Packet<'a> {
    /// The payload of the message that carries it.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(64);
        out.put_slice(MAGIC);
        out.put_u8(VERSION);
        out.put_u8(self.body.kind());
        out.put_u128(self.session.0);
        out.put_u64(self.number);
        match &self.body {
            Body::Hello(inbox) => put_text(&mut out, inbox.as_str()),
            Body::Welcome(hello, inbox, features) => {
                out.put_u128(hello.0);
                put_text(&mut out, inbox.as_str());
                out.extend((*features != Features::NONE).then_some(features.0));
            }
            Body::Check | Body::Ping | Body::Close | Body::Unknown(_) => {}
            Body::Open(stream) | Body::Connected(stream) | Body::Finish(stream) => {
                out.put_u64(*stream)
            }
            Body::Data(stream, data) => {
                out.put_u64(*stream);
                out.put_slice(data);
            }
            Body::Credit(stream, bytes) => {
                out.put_u64(*stream);
                out.put_u32(*bytes);
            }
            Body::Reset(stream, cause) => {
                out.put_u64(*stream);
                out.put_u8(cause.0);
            }
        }
        out
    }

    /// Bytes after a packet's last field are a later release's, and are ignored.
    pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let rest = bytes.strip_prefix(MAGIC);
        let mut r = Reader(rest.ok_or(Malformed("it is not a tunnel's message"))?);
        if r.u8()? != VERSION {
            return Err(Malformed("this end speaks only version 1 of the tunnel's format"));
        }
        let kind = r.u8()?;
        let session = Nonce(r.u128()?);
        let number = r.u64()?;
        let body = match kind {
            0x01 => Body::Connected(r.u64()?),
            0x81 => Body::Hello(r.name()?),
            0x82 => Body::Welcome(Nonce(r.u128()?), r.name()?, Features(r.u8().unwrap_or(0))),
            0x83 => Body::Ping,
            0x84 => Body::Close,
            0x85 => Body::Open(r.u64()?),
            0x86 => Body::Data(r.u64()?, r.0),
            0x87 => Body::Credit(r.u64()?, r.u32()?),
            0x88 => Body::Finish(r.u64()?),
            0x89 => Body::Reset(r.u64()?, ResetCause(r.u8()?)),
            0x8a => Body::Check,
            _ if kind & MUST_UNDERSTAND == 0 => Body::Unknown(kind),
            _ => return Err(Malformed("its kind is unknown to this release")),
        };
        Ok(Self { session, number, body })
    }
}

/// Gives an encoded packet its number, which is known only once it is in line.
pub(crate) fn renumber(packet: &mut [u8], number: u64) {
    packet[NUMBER_AT].copy_from_slice(&number.to_be_bytes());
}

impl Body<'_> {
    fn kind(&self) -> u8 {
        match self {
            Self::Connected(_) => 0x01,
            Self::Hello(_) => 0x81,
            Self::Welcome(..) => 0x82,
            Self::Ping => 0x83,
            Self::Close => 0x84,
            Self::Open(_) => 0x85,
            Self::Data(..) => 0x86,
            Self::Credit(..) => 0x87,
            Self::Finish(_) => 0x88,
            Self::Reset(..) => 0x89,
            Self::Check => 0x8a,
            Self::Unknown(kind) => *kind,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SESSION: Nonce = Nonce(0x00112233_44556677_8899aabb_ccddeeff);

    fn bytes(kind: &str, fields: &str) -> Vec<u8> {
        let text =
            format!("4d54 01 {kind} 00112233445566778899aabbccddeeff 0000000000000102 {fields}");
        hex::decode(text.replace(' ', "")).unwrap()
    }

    fn golden() -> Vec<(Body<'static>, Vec<u8>)> {
        let inbox: Name = "t.1".parse().unwrap();
        let bodies = [
            Body::Hello(inbox.clone()),
            Body::Welcome(Nonce(0xabcd), inbox, Features::NONE),
            Body::Ping,
            Body::Close,
            Body::Open(7),
            Body::Data(7, b"hi"),
            Body::Credit(7, 65_536),
            Body::Finish(7),
            Body::Reset(7, ResetCause::BROKEN),
            Body::Reset(7, ResetCause::NO_UPSTREAM),
            Body::Reset(7, ResetCause::TOO_MANY),
            Body::Check,
        ];
        let lines = include_str!("../../../tests/fixtures/tunnel-v1/packets.txt").lines();
        let digits = lines.map(|line| line.split_once(':').unwrap().1.replace(' ', ""));
        let packets: Vec<_> = digits.map(|digits| hex::decode(digits).unwrap()).collect();
        assert_eq!(packets.len(), bodies.len());
        bodies.into_iter().zip(packets).collect()
    }

    #[test]
    fn every_packet_has_its_golden_bytes() {
        for (body, bytes) in golden() {
            let packet = Packet { session: SESSION, number: 0x0102, body };
            assert_eq!(packet.encode(), bytes);
            assert_eq!(Packet::decode(&bytes).as_ref(), Ok(&packet));
            let mut unnumbered = Packet { number: 0, ..packet }.encode();
            renumber(&mut unnumbered, 0x0102);
            assert_eq!(unnumbered, bytes);
        }
    }

    #[test]
    fn a_packet_that_is_cut_short_is_refused() {
        for (body, bytes) in golden() {
            let whole = if matches!(body, Body::Data(..)) { DATA_HEAD } else { bytes.len() };
            assert!(Packet::decode(&bytes[..whole]).is_ok());
            assert!((0..whole).all(|len| Packet::decode(&bytes[..len]).is_err()), "{body:?}");
        }
    }

    #[test]
    fn additions_to_the_first_release_are_a_last_field_and_a_skippable_kind() {
        let welcome = Body::Welcome(Nonce(0xabcd), "t.1".parse().unwrap(), Features::CONNECTED);
        for (body, bytes) in [
            (welcome, bytes("82", "0000000000000000000000000000abcd 03742e31 01")),
            (Body::Connected(7), bytes("01", "0000000000000007")),
        ] {
            let packet = Packet { session: SESSION, number: 0x0102, body };
            assert_eq!(packet.encode(), bytes);
            assert_eq!(Packet::decode(&bytes), Ok(packet));
        }
    }

    #[test]
    fn a_later_release_can_add_fields_and_skippable_kinds_and_nothing_else() {
        assert_eq!(Packet::decode(&bytes("83", "ffff")).unwrap().body, Body::Ping);
        assert_eq!(Packet::decode(&bytes("7f", "ffff")).unwrap().body, Body::Unknown(0x7f));
        assert!(Packet::decode(&bytes("8b", "")).is_err());
        let mut later = bytes("83", "");
        later[2] = 2;
        assert!(Packet::decode(&later).unwrap_err().0.contains("version 1"));
    }
}
