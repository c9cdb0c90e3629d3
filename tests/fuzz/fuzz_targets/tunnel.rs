//! The tunnel's packets, hosts and HTTP heads: what the proxy passes on names the host that it
//! chose, and has no field that was meant for the proxy.

#![cfg_attr(not(test), no_main)]

use hyper::{
    HeaderMap, Method, Request, Response, StatusCode, Uri, Version,
    header::{HeaderName, HeaderValue},
};
use mirrornet_tunnel::{HostPort, Mapping, head, wire::Packet};

#[cfg(not(test))]
libfuzzer_sys::fuzz_target!(|data: &[u8]| check(data));

pub(crate) fn check(data: &[u8]) {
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
        text.split("\r\n\r\n").for_each(|head| _ = rewrite(head));
    }
}

/// Takes some lines as a head, as hyper would hand it over, and rewrites it in both directions.
fn rewrite(text: &str) -> Option<()> {
    let (start, fields) = text.split_once("\r\n").unwrap_or((text, ""));
    let field = |line: &str| {
        let (name, value) = line.split_once(':')?;
        Some((name.parse::<HeaderName>().ok()?, value.trim().parse::<HeaderValue>().ok()?))
    };
    let fields: HeaderMap = fields.lines().filter_map(field).take(256).collect();
    let version = if start.contains("HTTP/1.0") { Version::HTTP_10 } else { Version::HTTP_11 };
    let mut words = start.split(' ');
    let first = words.next()?;
    let second = words.next()?;

    let (mut response, ()) = Response::new(()).into_parts();
    response.status = second.parse().unwrap_or(StatusCode::OK);
    response.version = version;
    response.headers = fields.clone();
    head::rewrite_response(&mut response);
    assert_is_for_the_next_hop(&response.headers);

    let (mut request, ()) = Request::new(()).into_parts();
    request.method = first.parse().ok()?;
    request.uri = second.parse::<Uri>().ok()?;
    request.version = version;
    request.headers = fields;
    if request.method == Method::CONNECT {
        let host = head::connect_target(&request.uri).ok()?;
        assert_eq!(request.uri.to_string().parse::<HostPort>().unwrap(), host);
        return Some(());
    }
    let host = head::rewrite_request(&mut request).ok()?;
    let path = request.uri.to_string();
    assert!(path.starts_with('/') && !path.contains('#'));
    assert_is_for_the_next_hop(&request.headers);
    assert!(values(&request.headers, "transfer-encoding").len() <= 1);
    let [named] = &values(&request.headers, "host")[..] else { panic!("it has not one Host") };
    let has_port = named.contains(':') && !named.ends_with(']');
    let named = if has_port { named.clone() } else { format!("{named}:80") };
    assert_eq!(named.parse::<HostPort>().unwrap(), host);
    Some(())
}

fn assert_is_for_the_next_hop(fields: &HeaderMap) {
    for name in ["proxy-authorization", "proxy-connection", "keep-alive", "te"] {
        assert!(!fields.contains_key(name));
    }
    assert!(values(fields, "connection").iter().all(|it| it == "close" || it == "upgrade"));
    assert!(values(fields, "content-length").len() <= 1);
}

/// The items of every field with this name, in lower case.
fn values(fields: &HeaderMap, name: &str) -> Vec<String> {
    let items =
        fields.get_all(name).iter().flat_map(|it| it.as_bytes().split(|&byte| byte == b','));
    items.map(|item| String::from_utf8_lossy(item).to_ascii_lowercase()).collect()
}
