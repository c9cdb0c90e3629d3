//! How a proxy rewrites the heads of requests and responses (RFC 9110, section 7.6).

use std::fmt::Display;

use hyper::{
    HeaderMap, Response, StatusCode, Uri, Version,
    header::{
        CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HOST, HeaderName, HeaderValue, TRANSFER_ENCODING,
        UPGRADE, VIA,
    },
    http::{request, response, uri::Scheme},
};

use crate::host::HostPort;

/// The most bytes in a head. hyper's buffers for each connection are about this size too.
pub(super) const MAX_HEAD: usize = 64 * 1024;
/// The most fields in a head.
pub(super) const MAX_FIELDS: usize = 256;

/// The fields that the proxy decides itself: those about one connection, those meant for a proxy,
/// and those that say where a request goes or where a body ends.
const RESERVED: [&str; 11] = [
    "connection",
    "content-length",
    "host",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authentication-info",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// The host and port that a `CONNECT` asks for.
pub fn connect_target(target: &Uri) -> Result<HostPort, Refusal> {
    host(&target.to_string(), None)
}

/// Turns a request for a proxy into one for a server, and returns that server.
///
/// The URL's host moves from the request line to `Host`. A server that gets the whole URL may route
/// on it as if it were a path, as uvicorn does with h11.
pub fn rewrite_request(head: &mut request::Parts) -> Result<HostPort, Refusal> {
    let bad = |text| Refusal::new(StatusCode::BAD_REQUEST, text);
    let url = &head.uri;
    let Some(authority) = url.authority().filter(|_| url.scheme() == Some(&Scheme::HTTP)) else {
        return Err(bad(
            "this is a proxy, for HTTP_PROXY and HTTPS_PROXY: it takes a whole http:// URL, or CONNECT",
        ));
    };
    let authority = authority.as_str();
    let authority = authority.rsplit_once('@').map_or(authority, |(_user, host)| host);
    let host = host(authority, Some(80))?;
    // Servers differ on what a list of codings means.
    if items(&head.headers, TRANSFER_ENCODING).count() > 1 {
        return Err(bad("the length of the request's body is not clear"));
    }
    let mut fields = HeaderMap::new();
    fields.insert(HOST, authority.parse().expect("a valid host is a valid value"));
    let upgrades = head.version > Version::HTTP_10 && head.headers.contains_key(UPGRADE);
    pass_on(&head.headers, head.version, upgrades, &mut fields);
    let path = url.path_and_query().map_or("/".to_owned(), ToString::to_string);
    head.uri = path.parse().map_err(|_| bad("the request's path is not valid"))?;
    head.headers = fields;
    Ok(host)
}

/// Turns a server's response into one for the proxy's client.
pub fn rewrite_response(head: &mut response::Parts) {
    let mut fields = HeaderMap::new();
    let upgrades = head.status == StatusCode::SWITCHING_PROTOCOLS;
    pass_on(&head.headers, head.version, upgrades, &mut fields);
    head.headers = fields;
}

/// Whether the proxy decides this field itself, so that no trailer may bring it.
pub(super) fn is_reserved(name: &HeaderName) -> bool {
    RESERVED.contains(&name.as_str())
}

/// Adds the fields of a message that go on to `out`, and then this proxy's own.
fn pass_on(fields: &HeaderMap, version: Version, upgrades: bool, out: &mut HeaderMap) {
    let options: Vec<_> = items(fields, CONNECTION).collect();
    let has_option = |name: &str| options.iter().any(|it| it.eq_ignore_ascii_case(name.as_bytes()));
    // `Connection` cannot have a body's framing dropped, since the body goes on as it is.
    let mut length = items(fields, CONTENT_LENGTH).next();
    for (name, value) in fields {
        let value = if name == CONTENT_LENGTH {
            length.take().and_then(|digits| HeaderValue::from_bytes(digits).ok())
        } else if name == TRANSFER_ENCODING || (name == UPGRADE && upgrades) {
            Some(value.clone())
        } else {
            (!is_reserved(name) && !has_option(name.as_str())).then(|| value.clone())
        };
        if let Some(value) = value {
            out.append(name, value);
        }
    }
    // A proxy keeps no connection of HTTP/1.0.
    let is_old = version == Version::HTTP_10;
    if upgrades {
        out.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    } else if is_old || has_option("close") {
        out.insert(CONNECTION, HeaderValue::from_static("close"));
    }
    out.append(VIA, HeaderValue::from_static(if is_old { "1.0 mirror" } else { "1.1 mirror" }));
}

/// The items of every field with this name, taken as lists.
fn items(fields: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let values = fields.get_all(name).into_iter();
    values.flat_map(|value| value.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

fn host(text: &str, default_port: Option<u16>) -> Result<HostPort, Refusal> {
    let invalid =
        || Refusal::new(StatusCode::BAD_REQUEST, "the request's host or port is not valid");
    HostPort::with_default(text, default_port).ok_or_else(invalid)
}

/// The proxy's own answer to a request that it does not pass on. It ends the connection.
#[derive(Debug)]
pub struct Refusal {
    status: StatusCode,
    text: String,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, text: impl Display) -> Self {
        Self { status, text: format!("mirror tunnel: {text}\n") }
    }

    pub(super) fn into_response(self) -> Response<String> {
        let mut response = Response::new(self.text);
        *response.status_mut() = self.status;
        let fields = response.headers_mut();
        fields.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        fields.insert(CONNECTION, HeaderValue::from_static("close"));
        response
    }
}

#[cfg(test)]
mod tests {
    use hyper::Request;

    use super::*;

    #[test]
    fn the_host_of_the_url_moves_from_the_request_line_to_the_host_field() {
        for (url, host, path, field) in [
            ("http://a.test/%2f/../y?http://b", "a.test:80", "/%2f/../y?http://b", "a.test"),
            ("HTTP://A.test:81", "a.test:81", "/", "A.test:81"),
            ("http://[::1]?q=@b.test", "[::1]:80", "/?q=@b.test", "[::1]"),
            ("http://b.test:pw@a.test/é", "a.test:80", "/é", "a.test"),
            ("http://a.test#@b.test/", "a.test:80", "/", "a.test"),
        ] {
            let request = Request::get(url).header("hOsT", "other").header("Proxy-Connection", "x");
            let (mut head, ()) = request.header("Host", "b.test").body(()).unwrap().into_parts();
            assert_eq!(rewrite_request(&mut head).unwrap().to_string(), host);
            assert_eq!(head.uri.to_string(), path);
            let fields =
                head.headers.iter().map(|(name, it)| (name.as_str(), it.to_str().unwrap()));
            assert_eq!(fields.collect::<Vec<_>>(), [("host", field), ("via", "1.1 mirror")]);
        }
    }
}
