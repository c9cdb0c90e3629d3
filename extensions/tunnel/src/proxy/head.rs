//! The heads of HTTP/1 requests and responses, as far as a proxy must understand them.

use std::fmt::Display;

use httparse::{EMPTY_HEADER, Header, Status};

use super::{
    body::{BadFraming, Body},
    fields::{self, Connection, values},
};
use crate::HostPort;

/// The most bytes in a head, and the most headers.
pub(super) const MAX_HEAD: usize = 64 * 1024;
const MAX_HEADERS: usize = 256;

#[derive(Debug, PartialEq, Eq)]
pub struct Request {
    /// How many bytes the head took.
    pub len: usize,
    pub host: HostPort,
    /// What to send on, unless this is a `CONNECT`.
    pub forward: Option<Forward>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Forward {
    /// The head, with the URL's host moved from its request line to `Host`. A server that gets the
    /// whole URL may route on it as if it were a path, as uvicorn does with h11.
    pub head: Vec<u8>,
    pub body: Body,
    pub is_head: bool,
    /// Whether it changes nothing and has no body, so that it can be sent twice.
    pub is_repeatable: bool,
    pub upgrades: bool,
    pub closes: bool,
}

impl Request {
    /// Reads a head from the start of `bytes`, if it is whole.
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, Refusal> {
        let mut headers = [EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        let len = match request.parse(&bytes[..bytes.len().min(MAX_HEAD)]) {
            Ok(Status::Complete(len)) => len,
            Ok(Status::Partial) if bytes.len() < MAX_HEAD => return Ok(None),
            Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                let text = format!("a request can have {MAX_HEADERS} headers, in {MAX_HEAD} bytes");
                return Err(Refusal::new("431 Request Header Fields Too Large", text));
            }
            Err(error) => return Err(Refusal::bad(format!("this is not HTTP/1: {error}"))),
        };
        let method = request.method.unwrap_or("");
        let target = request.path.unwrap_or("");
        let host = |text, default| {
            let host = HostPort::with_default(text, default);
            host.ok_or_else(|| Refusal::bad("the request's host or port is not valid"))
        };
        if method == "CONNECT" {
            return Ok(Some(Self { len, host: host(target, None)?, forward: None }));
        }
        let url = target.split_at_checked(7).filter(|url| url.0.eq_ignore_ascii_case("http://"));
        let Some((_, url)) = url else {
            return Err(Refusal::bad(
                "this is a proxy, for HTTP_PROXY and HTTPS_PROXY: \
                 it takes a whole http:// URL, or CONNECT",
            ));
        };
        let url = url.split_once('#').map_or(url, |(url, _fragment)| url);
        let (authority, path) = url.split_at(url.find(['/', '?']).unwrap_or(url.len()));
        let authority = authority.rsplit_once('@').map_or(authority, |(_user, host)| host);
        let host = host(authority, Some(80))?;
        let forward = Forward::new(&request, method, authority, path)?;
        Ok(Some(Self { len, host, forward: Some(forward) }))
    }
}

impl Forward {
    fn new(
        request: &httparse::Request,
        method: &str,
        authority: &str,
        path: &str,
    ) -> Result<Self, Refusal> {
        let version = request.version.unwrap_or(0);
        let headers = &*request.headers;
        // Servers differ on what a list of codings means.
        let has_codings = values(headers, "transfer-encoding").count() > 1;
        let body = match Body::of(version, headers) {
            Ok(None) => Body::Done,
            Ok(Some(body)) if body != Body::UntilClose && !has_codings => body,
            _ => return Err(Refusal::bad("the length of the request's body is not clear")),
        };
        let root = match (method, path) {
            ("OPTIONS", "") => "*",
            _ if path.starts_with('/') => "",
            _ => "/",
        };
        let upgrades = version > 0 && values(headers, "upgrade").next().is_some();
        let closes = closes(version, headers);
        let connection = match (upgrades, closes) {
            (true, _) => Connection::Upgrade,
            (false, true) => Connection::Close,
            (false, false) => Connection::KeepAlive,
        };
        // The version stays the client's, so that the response is one that it can read.
        let start = format!("{method} {root}{path} HTTP/1.{version}\r\nHost: {authority}\r\n");
        let mut head = start.into_bytes();
        fields::pass_on(headers, version, connection, &mut head);
        let is_repeatable = body == Body::Done && ["GET", "HEAD", "OPTIONS"].contains(&method);
        Ok(Self { head, body, is_head: method == "HEAD", is_repeatable, upgrades, closes })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Response {
    /// How many bytes the head took, and what to send on in their place.
    pub len: usize,
    pub head: Vec<u8>,
    pub then: Then,
}

/// What follows a response's head.
#[derive(Debug, PartialEq, Eq)]
pub enum Then {
    AnotherResponse,
    AnotherProtocol,
    Body { body: Body, closes: bool },
}

impl Response {
    /// Reads the head of a response to `request` from the start of `bytes`, if it is whole.
    pub fn parse(bytes: &[u8], request: &Forward) -> Result<Option<Self>, BadFraming> {
        let mut headers = [EMPTY_HEADER; MAX_HEADERS];
        let mut response = httparse::Response::new(&mut headers);
        let parsed = httparse::ParserConfig::default()
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .parse_response(&mut response, &bytes[..bytes.len().min(MAX_HEAD)]);
        let len = match parsed {
            Ok(Status::Complete(len)) => len,
            Ok(Status::Partial) if bytes.len() < MAX_HEAD => return Ok(None),
            _ => return Err(BadFraming),
        };
        let version = response.version.unwrap_or(0);
        let code = response.code.unwrap_or(0);
        let headers = &*response.headers;
        let with = |body| {
            let closes = body == Body::UntilClose || request.closes || closes(version, headers);
            Then::Body { body, closes }
        };
        let then = match code {
            101 if request.upgrades => Then::AnotherProtocol,
            ..100 | 101 => return Err(BadFraming),
            100..200 => Then::AnotherResponse,
            204 | 304 => with(Body::Done),
            _ if request.is_head => with(Body::Done),
            _ => with(Body::of(version, headers)?.unwrap_or(Body::UntilClose)),
        };
        let connection = match then {
            Then::AnotherProtocol => Connection::Upgrade,
            Then::Body { closes: true, .. } => Connection::Close,
            _ => Connection::KeepAlive,
        };
        let reason = response.reason.unwrap_or("");
        let mut head = format!("HTTP/1.1 {code} {reason}\r\n").into_bytes();
        fields::pass_on(headers, version, connection, &mut head);
        Ok(Some(Self { len, head, then }))
    }
}

/// Whether a message is the last on its connection. A proxy keeps none of HTTP/1.0.
fn closes(minor_version: u8, headers: &[Header]) -> bool {
    minor_version == 0 || values(headers, "connection").any(|it| it.eq_ignore_ascii_case(b"close"))
}

/// The proxy's own answer to a request that it does not pass on.
#[derive(Debug, PartialEq, Eq)]
pub struct Refusal {
    status: &'static str,
    text: String,
}

impl Refusal {
    pub fn new(status: &'static str, text: impl Display) -> Self {
        Self { status, text: format!("mirror tunnel: {text}\n") }
    }

    pub fn bad_gateway(text: impl Display) -> Self {
        Self::new("502 Bad Gateway", text)
    }

    pub fn bad(text: impl Display) -> Self {
        Self::new("400 Bad Request", text)
    }

    pub fn response(&self) -> String {
        let Self { status, text } = self;
        format!(
            "HTTP/1.1 {status}\r\nContent-Type: text/plain; charset=utf-8\r\n\
             Content-Length: {}\r\nConnection: close\r\n\r\n{text}",
            text.len()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_of_the_url_moves_from_the_request_line_to_the_host_field() {
        for (line, host, sent, field) in [
            (
                "GET http://a.test/%2f/../y?http://b",
                "a.test:80",
                "GET /%2f/../y?http://b",
                "a.test",
            ),
            ("\r\nPUT HTTP://A.test:81", "a.test:81", "PUT /", "A.test:81"),
            ("GET http://[::1]?q=@b.test", "[::1]:80", "GET /?q=@b.test", "[::1]"),
            ("GET http://b.test:pw@a.test/é", "a.test:80", "GET /é", "a.test"),
            ("GET http://a.test#@b.test/", "a.test:80", "GET /", "a.test"),
            ("OPTIONS http://a.test", "a.test:80", "OPTIONS *", "a.test"),
        ] {
            let rest = " HTTP/1.1\r\nhOsT:  other \nProxy-Connection: x\r\nHost: b.test\r\n\r\n";
            let request = Request::parse(format!("{line}{rest}body").as_bytes()).unwrap().unwrap();
            assert_eq!(request.host.to_string(), host);
            assert_eq!(request.len, line.len() + rest.len());
            let head = format!("{sent} HTTP/1.1\r\nHost: {field}\r\nVia: 1.1 mirror\r\n\r\n");
            assert_eq!(request.forward.unwrap().head, head.as_bytes());
        }
    }

    #[test]
    fn a_request_that_names_no_clear_host_or_length_is_refused() {
        let status = |text: &str| &Request::parse(text.as_bytes()).unwrap_err().status[..3];
        for line in ["GET /", "GET https://a.test/", "GET http:///", "CONNECT a.test", "GET éééé"]
        {
            assert_eq!(status(&format!("{line} HTTP/1.1\r\n\r\n")), "400", "{line}");
        }
        let line = "POST http://a.test/ HTTP/1.1\r\n";
        for codings in ["gzip", "identity, chunked", "chunked\r\nTransfer-Encoding: chunked"] {
            assert_eq!(status(&format!("{line}Transfer-Encoding: {codings}\r\n\r\n")), "400");
        }
        let old = "POST http://a.test/ HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n";
        assert_eq!(status(old), "400");
        assert_eq!(status("\x16\x03\x01"), "400");
        assert_eq!(status(&format!("{line}A: {}", "a".repeat(MAX_HEAD))), "431");
        assert_eq!(status(&format!("{line}{}", "A: a\r\n".repeat(MAX_HEADERS + 1))), "431");
    }
}
