//! Finds where an HTTP/1 body ends, as its bytes go by unchanged.

use httparse::{EMPTY_HEADER, Header, Status};

use super::fields::{is_reserved, values};

/// The longest line in a chunked body's framing.
const MAX_LINE: usize = 8 * 1024;

/// What is still to come of a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    Done,
    Bytes(u64),
    UntilClose,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailers,
}

/// Framing that is broken, or that two readers could take differently.
#[derive(Debug, PartialEq, Eq)]
pub struct BadFraming;

impl Body {
    /// The body that a head announces, if it announces one.
    pub(super) fn of(minor_version: u8, headers: &[Header]) -> Result<Option<Self>, BadFraming> {
        let mut lengths = values(headers, "content-length");
        let coding = values(headers, "transfer-encoding").last();
        let length = lengths.next();
        match (coding, length) {
            (None, None) => Ok(None),
            // HTTP/1.0 has no codings, so its reader would not look for chunks.
            (Some(_), _) if minor_version == 0 => Err(BadFraming),
            (Some(last), None) if last.eq_ignore_ascii_case(b"chunked") => {
                Ok(Some(Self::ChunkSize))
            }
            (Some(_), None) => Ok(Some(Self::UntilClose)),
            (None, Some(length)) if lengths.all(|other| other == length) => {
                let digits = str::from_utf8(length).ok().filter(|text| !text.starts_with('+'));
                let length = digits.and_then(|text| text.parse().ok()).ok_or(BadFraming)?;
                Ok(Some(if length == 0 { Self::Done } else { Self::Bytes(length) }))
            }
            _ => Err(BadFraming),
        }
    }

    /// How many of `bytes` can be passed on as part of the body. The rest follow the body, or
    /// start a line that is not whole yet.
    pub fn advance(&mut self, bytes: &[u8]) -> Result<usize, BadFraming> {
        let mut taken = 0;
        while let Some(len) = self.step(&bytes[taken..])? {
            taken += len;
        }
        Ok(taken)
    }

    fn step(&mut self, bytes: &[u8]) -> Result<Option<usize>, BadFraming> {
        let some_of = |left: u64| left.min(bytes.len() as u64);
        let (len, next) = match *self {
            _ if bytes.is_empty() => return Ok(None),
            Self::Done => return Ok(None),
            Self::UntilClose => (bytes.len(), Self::UntilClose),
            Self::Bytes(left) if some_of(left) == left => (left as usize, Self::Done),
            Self::Bytes(left) => (bytes.len(), Self::Bytes(left - some_of(left))),
            Self::Chunk(left) if some_of(left) == left => (left as usize, Self::ChunkEnd),
            Self::Chunk(left) => (bytes.len(), Self::Chunk(left - some_of(left))),
            Self::ChunkSize | Self::ChunkEnd | Self::Trailers => {
                let Some(line) = line(bytes)? else { return Ok(None) };
                (line.len(), self.after(line)?)
            }
        };
        *self = next;
        Ok(Some(len))
    }

    fn after(self, line: &[u8]) -> Result<Self, BadFraming> {
        Ok(match (self, line) {
            (Self::ChunkEnd, b"\r\n") => Self::ChunkSize,
            (Self::Trailers, b"\r\n") => Self::Done,
            (Self::Trailers, _) if is_trailer(line) => Self::Trailers,
            (Self::ChunkSize, [first, ..]) if first.is_ascii_hexdigit() => {
                match httparse::parse_chunk_size(line) {
                    Ok(Status::Complete((_, 0))) => Self::Trailers,
                    Ok(Status::Complete((_, size))) => Self::Chunk(size),
                    _ => return Err(BadFraming),
                }
            }
            _ => return Err(BadFraming),
        })
    }
}

/// Whether a line is one field, of those that may follow a body. Anything else could pass for the
/// body's end with another reader, or bring in a field that was taken out of the head.
fn is_trailer(line: &[u8]) -> bool {
    let section = [line, b"\r\n"].concat();
    match httparse::parse_headers(&section, &mut [EMPTY_HEADER]) {
        Ok(Status::Complete((_, [field]))) => !is_reserved(field.name),
        _ => false,
    }
}

/// The first line with its CRLF, if it is whole.
fn line(bytes: &[u8]) -> Result<Option<&[u8]>, BadFraming> {
    match bytes.iter().take(MAX_LINE).position(|&byte| byte == b'\n') {
        Some(end) if bytes[..end].ends_with(b"\r") => Ok(Some(&bytes[..=end])),
        None if bytes.len() < MAX_LINE => Ok(None),
        _ => Err(BadFraming),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(headers: &[(&'static str, &'static str)]) -> Result<Option<Body>, BadFraming> {
        let header = |&(name, value): &(_, &'static str)| Header { name, value: value.as_bytes() };
        Body::of(1, &headers.iter().map(header).collect::<Vec<_>>())
    }

    #[test]
    fn a_body_ends_in_the_same_place_however_its_bytes_are_cut() {
        let chunked = "3;x=y\r\na\r\n\r\n0A\r\n0\r\n\r\nGET /\r\n0\r\nSum: 1\r\n\r\n";
        for (start, text) in [(Body::ChunkSize, chunked), (Body::Bytes(5), "hello")] {
            let bytes = format!("{text}GET http://next.test/ HTTP/1.1\r\n").into_bytes();
            for piece in 1..bytes.len() {
                let mut body = start;
                let mut taken = 0;
                for end in (piece..bytes.len()).step_by(piece).chain([bytes.len()]) {
                    taken += body.advance(&bytes[taken..end]).unwrap();
                }
                assert_eq!((body, taken), (Body::Done, text.len()), "in pieces of {piece}");
            }
        }
    }

    #[test]
    fn broken_chunks_are_refused() {
        let long = format!("1;{}", "x".repeat(MAX_LINE));
        for bad in
            ["\r\n", "x\r\n", "1\n", "1\r\nab\r\n", "fffffffffffffffff\r\n", "0\r\n\n", &long]
        {
            assert_eq!(Body::ChunkSize.clone().advance(bad.as_bytes()), Err(BadFraming), "{bad:?}");
        }
    }

    #[test]
    fn a_trailer_is_one_field_that_the_proxy_does_not_decide() {
        for bad in [" ", "\r", "GET / HTTP/1.1", "Host: b.test", "proxy-authorization: x"] {
            let body = format!("0\r\n{bad}\r\n\r\n");
            assert_eq!(
                Body::ChunkSize.clone().advance(body.as_bytes()),
                Err(BadFraming),
                "{bad:?}"
            );
        }
    }

    #[test]
    fn a_length_that_could_be_read_two_ways_is_refused() {
        let length = "Content-Length";
        let coding = "Transfer-Encoding";
        assert_eq!(of(&[(length, "5"), (length, "5, 5")]), Ok(Some(Body::Bytes(5))));
        assert_eq!(of(&[(coding, "gzip, Chunked")]), Ok(Some(Body::ChunkSize)));
        assert_eq!(of(&[(length, "5"), (length, "6")]), Err(BadFraming));
        assert_eq!(of(&[(length, "5"), (coding, "chunked")]), Err(BadFraming));
        for bad in ["", "+5", "-1", "0x5", "99999999999999999999"] {
            assert_eq!(of(&[(length, bad)]), Err(BadFraming), "{bad:?}");
        }
    }
}
