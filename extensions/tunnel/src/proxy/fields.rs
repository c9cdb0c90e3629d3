//! Which header fields a proxy passes on (RFC 9110, section 7.6).

use httparse::Header;

/// Fields that are about one connection, or are meant for a proxy.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authentication-info",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "upgrade",
];
/// Fields that say where a body ends. `Connection` cannot have them dropped, or the next reader
/// would take the body for another message.
const FRAMING: [&str; 2] = ["content-length", "transfer-encoding"];

/// What the next reader is told will become of its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Connection {
    KeepAlive,
    Close,
    Upgrade,
}

/// Writes the fields that go on, but for `Host`, then this proxy's own and the head's last line.
/// Each is written afresh, so that the next reader cannot divide them differently.
pub(super) fn pass_on(
    headers: &[Header],
    minor_version: u8,
    connection: Connection,
    head: &mut Vec<u8>,
) {
    let named: Vec<_> = values(headers, "connection").collect();
    let mut length = values(headers, "content-length").next();
    for Header { name, value } in headers {
        let is = |other: &str| name.eq_ignore_ascii_case(other);
        let is_named = named.iter().any(|other| other.eq_ignore_ascii_case(name.as_bytes()));
        let value = if is("content-length") {
            length.take()
        } else if is("transfer-encoding") || (is("upgrade") && connection == Connection::Upgrade) {
            Some(*value)
        } else {
            (!is_named && !is_reserved(name)).then_some(*value)
        };
        value.inspect(|value| write(name, value, head));
    }
    match connection {
        Connection::KeepAlive => {}
        Connection::Close => write("Connection", b"close", head),
        Connection::Upgrade => write("Connection", b"Upgrade", head),
    }
    write("Via", format!("1.{minor_version} mirror").as_bytes(), head);
    head.extend(b"\r\n");
}

/// Whether the proxy decides this field itself, so that no trailer may bring it.
pub(super) fn is_reserved(name: &str) -> bool {
    HOP_BY_HOP.iter().chain(&FRAMING).chain(&["host"]).any(|it| name.eq_ignore_ascii_case(it))
}

/// The items of every field with this name, taken as lists.
pub(super) fn values<'a>(headers: &'a [Header], name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let named = headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
    named.flat_map(|header| header.value.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

/// A value that was folded over several lines is put on one.
fn write(name: &str, value: &[u8], head: &mut Vec<u8>) {
    head.extend(name.as_bytes());
    head.extend(b": ");
    let unfolded = |&byte: &u8| if b"\r\n".contains(&byte) { b' ' } else { byte };
    head.extend(value.trim_ascii().iter().map(unfolded));
    head.extend(b"\r\n");
}
