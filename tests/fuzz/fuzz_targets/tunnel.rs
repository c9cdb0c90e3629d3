//! The tunnel's packets, hosts and HTTP: what the proxy passes on has one meaning, the one it saw.

#![cfg_attr(not(test), no_main)]

use httparse::{EMPTY_HEADER, Header, Status};
use mirrornet_tunnel::{
    HostPort, Mapping,
    http::{Body, Forward, Request, Response, Then},
    wire::Packet,
};

#[cfg(not(test))]
libfuzzer_sys::fuzz_target!(|data: &[u8]| check(data));

pub fn check(data: &[u8]) {
    if let Ok(packet) = Packet::decode(data) {
        let again = packet.encode();
        assert!(data.starts_with(&again));
        assert_eq!(Packet::decode(&again), Ok(packet));
    }
    if let Ok(text) = str::from_utf8(data) {
        text.parse::<Mapping>().ok();
        if let Ok(host) = text.parse::<HostPort>() {
            assert_eq!(host.to_string().parse::<HostPort>().unwrap(), host);
        }
    }
    exchange(data);
}

/// The input is a request with its body, and then the responses to it.
fn exchange(bytes: &[u8]) -> Option<()> {
    let Request { len, host, forward } = Request::parse(bytes).ok()??;
    assert_eq!(Request::parse(&bytes[..len - 1]), Ok(None));
    let request = forward?;
    forwarded(&request, &host);
    let mut rest = after_body(request.body, &bytes[len..])?;
    loop {
        let Response { len, head, then } = Response::parse(rest, &request).ok()??;
        let mut headers = [EMPTY_HEADER; 300];
        let mut strict = httparse::Response::new(&mut headers);
        assert_eq!(strict.parse(&head), Ok(Status::Complete(head.len())));
        is_plain(&head, strict.headers);
        if let Ok(Some(again)) = Response::parse(&head, &request) {
            assert_eq!(again.then, then);
        }
        rest = &rest[len..];
        match then {
            Then::AnotherResponse => {}
            Then::AnotherProtocol => return None,
            Then::Body { body, .. } => return after_body(body, rest).map(drop),
        }
    }
}

fn forwarded(request: &Forward, host: &HostPort) {
    let mut headers = [EMPTY_HEADER; 300];
    let mut strict = httparse::Request::new(&mut headers);
    assert_eq!(strict.parse(&request.head), Ok(Status::Complete(request.head.len())));
    let path = strict.path.unwrap();
    assert!((path == "*" || path.starts_with('/')) && !path.contains('#'));
    is_plain(&request.head, strict.headers);

    let [named] = &values(strict.headers, "host")[..] else { panic!("it has not one Host") };
    let has_port = named.contains(':') && !named.ends_with(']');
    let named = if has_port { named.clone() } else { format!("{named}:80") };
    assert_eq!(named.parse::<HostPort>().unwrap(), *host);

    let lengths = values(strict.headers, "content-length");
    let codings = values(strict.headers, "transfer-encoding");
    let body = match (&lengths[..], &codings[..]) {
        ([], []) => Body::Done,
        ([], [coding]) if coding == "chunked" && strict.version == Some(1) => Body::ChunkSize,
        ([length], []) if length.bytes().all(|digit| digit == b'0') => Body::Done,
        ([length], []) if !length.starts_with('+') => Body::Bytes(length.parse().unwrap()),
        unclear => panic!("{unclear:?}"),
    };
    assert_eq!(body, request.body);
}

/// A head has one field on each line, and none that was meant for the proxy.
fn is_plain(head: &[u8], headers: &[Header]) {
    let count = |wanted: &[u8]| head.windows(wanted.len()).filter(|&it| it == wanted).count();
    assert_eq!([count(b"\r"), count(b"\n"), count(b"\r\n")], [headers.len() + 2; 3]);
    for name in ["proxy-authorization", "proxy-connection", "keep-alive", "te"] {
        assert!(values(headers, name).is_empty());
    }
    assert!(values(headers, "connection").iter().all(|it| it == "close" || it == "upgrade"));
    assert!(values(headers, "content-length").len() <= 1);
}

/// What follows a body, which ends in the same place whether it comes whole or byte by byte.
fn after_body(start: Body, bytes: &[u8]) -> Option<&[u8]> {
    let mut whole = start;
    let len = whole.advance(bytes);
    let mut pieces = start;
    let taken = (1..=bytes.len())
        .try_fold(0, |taken, end| pieces.advance(&bytes[taken..end]).map(|len| taken + len));
    assert_eq!((whole, &len), (pieces, &taken));
    (whole == Body::Done).then_some(&bytes[len.ok()?..])
}

fn values(headers: &[Header], name: &str) -> Vec<String> {
    let named = headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
    named.map(|header| String::from_utf8_lossy(header.value).to_ascii_lowercase()).collect()
}
