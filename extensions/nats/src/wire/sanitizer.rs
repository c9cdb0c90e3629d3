//! Reads what a node sends within fixed bounds, and writes it again in a form known to be harmless.

use std::io::{self, ErrorKind};

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use crate::layout::{FRAME, FRAME_WITH_SHARES, SEQUENCE, SUBJECT};

/// The longest line. Only `INFO` comes near it.
const MAX_LINE: u64 = 16 << 10;
const MAX_SUBJECT: usize = 512;
/// The largest message: the server's `max_payload`, and the headers that it adds.
const MAX_MESSAGE: usize = (1 << 20) + 4096;
/// The longest value of a header that is kept. The largest frame takes under 1,600 bytes.
const MAX_VALUE: usize = 2048;

/// One operation of the NATS protocol that a node may send.
#[derive(Debug, PartialEq, Eq)]
pub enum Op {
    /// The bytes to pass on, and how many of them are the payload.
    Message(Vec<u8>, usize),
    /// The node asks whether the client is still there.
    Ping,
    /// The answer to the client's ping.
    Pong,
    /// News of the cluster, which is not acted on.
    Info,
}

/// Reads one operation, and fails at one that is malformed or too long.
pub async fn read_op(node: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Op> {
    let line = read_line(node).await?;
    let words: Vec<_> = line.split_ascii_whitespace().take(7).collect();
    let (subject, sid, head, total) = match words[..] {
        ["PING"] => return Ok(Op::Ping),
        ["PONG"] => return Ok(Op::Pong),
        ["INFO", ..] => return Ok(Op::Info),
        ["-ERR", ..] => return Err(io::Error::other(format!("it said {}", line.trim()))),
        ["MSG", subject, sid, total] | ["MSG", subject, sid, _, total] => {
            (subject, sid, "0", total)
        }
        ["HMSG", subject, sid, head, total] | ["HMSG", subject, sid, _, head, total] => {
            (subject, sid, head, total)
        }
        _ => return Err(malformed()),
    };
    let number = |text: &str| text.parse::<usize>().map_err(|_| malformed());
    let sid = number(sid)?;
    let head = number(head)?;
    let total = number(total)?;
    if total > MAX_MESSAGE || head > total || !is_word(subject.as_bytes(), MAX_SUBJECT) {
        return Err(malformed());
    }
    let mut bytes = vec![0; total + 2];
    node.read_exact(&mut bytes).await?;
    let headers = sanitize_headers(&bytes[..head]);
    let payload = &bytes[head..total];
    let head = headers.len();
    let len = payload.len();
    let line = format!("HMSG {subject} {sid} {head} {}\r\n{headers}", head + len);
    Ok(Op::Message([line.as_bytes(), payload, b"\r\n"].concat(), len))
}

pub(super) async fn read_line(from: &mut (impl AsyncBufRead + Unpin)) -> io::Result<String> {
    let mut line = Vec::new();
    let len = from.take(MAX_LINE).read_until(b'\n', &mut line).await?;
    match line.strip_suffix(b"\r\n") {
        Some(line) => Ok(String::from_utf8_lossy(line).into()),
        None if len as u64 == MAX_LINE || line.ends_with(b"\n") => Err(malformed()),
        None => Err(ErrorKind::UnexpectedEof.into()),
    }
}

/// The headers that a link reads, of a block that the message's publisher wrote at will.
///
/// The server adds its own after those, so the last of a name is the server's. A message that has
/// one of them twice was made to deceive, and loses its frame. One that was stored has no status,
/// whatever its first line says. A frame with shares takes the place of its placeholder.
fn sanitize_headers(block: &[u8]) -> String {
    let lines = || block.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end);
    let values = |name: &'static str| {
        lines().filter_map(move |line| line.strip_prefix(name.as_bytes())?.strip_prefix(b": "))
    };
    let is_forged = [SUBJECT, SEQUENCE].into_iter().any(|name| values(name).count() > 1);
    let mut sanitized = String::from("NATS/1.0");
    if values(SEQUENCE).next().is_none() {
        let status = lines().next().and_then(|line| line.strip_prefix(b"NATS/1.0 ")?.get(..3));
        // The client library drops its connection at a status outside this range.
        let status = status.map(|digits| str::from_utf8(digits).ok()?.parse::<u16>().ok());
        if let Some(status) = status {
            sanitized +=
                &format!(" {}", status.filter(|it| (100..1000).contains(it)).unwrap_or(500));
        }
    }
    for name in [SUBJECT, SEQUENCE, FRAME] {
        let with_shares = values(FRAME_WITH_SHARES).next_back().filter(|_| name == FRAME);
        let value = with_shares
            .or_else(|| values(name).next_back())
            .filter(|value| is_word(value, MAX_VALUE));
        if let Some(value) = value.filter(|_| name != FRAME || !is_forged) {
            sanitized += &format!("\r\n{name}: {}", String::from_utf8_lossy(value));
        }
    }
    sanitized + "\r\n\r\n"
}

fn is_word(bytes: &[u8], longest: usize) -> bool {
    (1..=longest).contains(&bytes.len()) && bytes.iter().all(u8::is_ascii_graphic)
}

fn malformed() -> io::Error {
    io::Error::other("it sent something that is malformed or too long")
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};
    use tokio::io::{BufReader, repeat};

    use super::*;

    #[tokio::test]
    async fn endless_line_and_oversized_message_are_refused_unread() {
        let starts =
            ["", "MSG a 1 9999999999\r\n", "HMSG a 1 9 8\r\n", "MSG é 1 0\r\n", "MSG a -1 0\r\n"];
        for start in starts {
            let mut node = BufReader::new(start.as_bytes().chain(repeat(b'x').take(1 << 16)));
            let error = read_op(&mut node).await.unwrap_err();
            assert!(error.to_string().contains("malformed or too long"), "{start:?}: {error}");
        }
    }

    #[test]
    fn publisher_cannot_write_the_servers_headers_or_a_status() {
        let server = "Nats-Subject: real\r\nNats-Sequence: 7\r\n";
        let honest = format!("NATS/1.0\r\n{server}Mirror-Frame: AA==\r\n\r\n");
        let stored = |own: &[u8]| sanitize_headers(&[own, server.as_bytes(), b"\r\n"].concat());
        assert_eq!(stored(b"NATS/1.0\r\nMirror-Frame: AA==\r\n"), honest);
        assert_eq!(stored(b"NATS/1.0 404\r\n\xff\r\n: \r\nMirror-Frame: AA==\r\n"), honest);
        for forged in ["Nats-Subject: other", "Nats-Sequence: 1"] {
            let own = format!("NATS/1.0\r\nMirror-Frame: AA==\r\n{forged}\r\n");
            assert_eq!(stored(own.as_bytes()), format!("NATS/1.0\r\n{server}\r\n"));
        }
        assert_eq!(
            sanitize_headers(b"NATS/1.0 404 Message Not Found\r\n\r\n"),
            "NATS/1.0 404\r\n\r\n"
        );
    }

    #[test]
    fn status_is_passed_on_as_it_was_given() {
        for (given, passed) in
            [("429 Too Many RequestWindow", 429), ("503", 503), ("0x1", 500), ("007", 500)]
        {
            let sanitized = sanitize_headers(format!("NATS/1.0 {given}\r\n\r\n").as_bytes());
            assert_eq!(sanitized, format!("NATS/1.0 {passed}\r\n\r\n"));
        }
    }

    #[tokio::test]
    async fn damaged_input_fails_or_comes_out_in_a_form_that_passes_unchanged() {
        let good =
            b"HMSG a.b 1 r 48 50\r\nNATS/1.0\r\nNats-Sequence: 1\r\nMirror-Frame: AA\r\n\r\nhi\r\n";
        let mut rng = StdRng::seed_from_u64(1);
        let mut passed = 0;
        for _ in 0..5000 {
            let mut bytes = good.to_vec();
            (0..2).for_each(|_| bytes[rng.random_range(0..good.len())] = rng.random());
            if let Ok(Op::Message(out, len)) = read_op(&mut &bytes[..]).await {
                assert!(out[..out.len() - len - 2].is_ascii());
                assert_eq!(read_op(&mut &out[..]).await.unwrap(), Op::Message(out, len));
                passed += 1;
            }
        }
        assert!(passed > 1000);
    }
}
