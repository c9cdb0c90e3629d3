//! The heads of HTTP/1 requests and responses, as far as a proxy must understand them.

use std::fmt::Display;

use httparse::{EMPTY_HEADER, Header, Status};

use super::body::{BadFraming, Body, values};
use crate::HostPort;

/// The most bytes in a head, and the most headers.
pub(super) const MAX_HEAD: usize = 64 * 1024;
const MAX_HEADERS: usize = 256;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Request {
    /// How many bytes the head took.
    pub len: usize,
    pub host: HostPort,
    /// What to send on, unless this is a `CONNECT`.
    pub forward: Option<Forward>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Forward {
    /// The head, with the scheme and host taken out of its request line. A server that gets the
    /// whole URL may route on it as if it were a path, as uvicorn does with h11.
    pub head: Vec<u8>,
    pub body: Body,
    pub is_head: bool,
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
        let (method, target) = (request.method.unwrap_or(""), request.path.unwrap_or(""));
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
        let (authority, path) = url.split_at(url.find(['/', '?', '#']).unwrap_or(url.len()));
        let host = host(authority.rsplit('@').next().unwrap_or(authority), Some(80))?;
        let body = match Body::of(request.headers) {
            Ok(None) => Body::Done,
            Ok(Some(body)) if body != Body::UntilClose => body,
            _ => return Err(Refusal::bad("the length of the request's body is not clear")),
        };
        let root = match (method, path) {
            ("OPTIONS", "") => "*",
            _ if path.starts_with('/') => "",
            _ => "/",
        };
        // Only empty lines can stand before the method, and single spaces around the target.
        let start = len - bytes[..len].trim_ascii_start().len();
        let rest = &bytes[start + method.len() + 1 + target.len()..len];
        let forward = Forward {
            head: [format!("{method} {root}{path}").as_bytes(), rest].concat(),
            body,
            is_head: method == "HEAD",
            upgrades: values(request.headers, "upgrade").next().is_some(),
            closes: closes(request.version, request.headers),
        };
        Ok(Some(Self { len, host, forward: Some(forward) }))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Response {
    pub len: usize,
    pub then: Then,
}

/// What follows a response's head.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Then {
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
        let closes = request.closes || closes(response.version, response.headers);
        let with = |body| Then::Body { body, closes };
        let then = match response.code.unwrap_or(0) {
            101 if request.upgrades => Then::AnotherProtocol,
            101 => return Err(BadFraming),
            100..200 => Then::AnotherResponse,
            204 | 304 => with(Body::Done),
            _ if request.is_head => with(Body::Done),
            _ => with(Body::of(response.headers)?.unwrap_or(Body::UntilClose)),
        };
        Ok(Some(Self { len, then }))
    }
}

/// Whether a message is the last on its connection.
fn closes(minor_version: Option<u8>, headers: &[Header]) -> bool {
    let says = |word: &[u8]| values(headers, "connection").any(|v| v.eq_ignore_ascii_case(word));
    says(b"close") || (minor_version == Some(0) && !says(b"keep-alive"))
}

/// The proxy's own answer to a request that it does not pass on.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Refusal {
    status: &'static str,
    text: String,
}

impl Refusal {
    pub fn new(status: &'static str, text: impl Display) -> Self {
        Self { status, text: format!("mirror tunnel: {text}\n") }
    }

    fn bad(text: impl Display) -> Self {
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
    fn only_the_scheme_and_the_host_leave_the_request_line() {
        for (line, host, sent) in [
            ("GET http://a.test/x%2f/../y?z=http://b", "a.test:80", "GET /x%2f/../y?z=http://b"),
            ("\r\nPUT HTTP://A.test:81", "a.test:81", "PUT /"),
            ("GET http://[::1]?q=@b.test", "[::1]:80", "GET /?q=@b.test"),
            ("GET http://b.test:pw@a.test/é", "a.test:80", "GET /é"),
            ("OPTIONS http://a.test", "a.test:80", "OPTIONS *"),
        ] {
            let rest = " HTTP/1.1\r\nhOsT:  other \r\nProxy-Connection: x\r\n\r\n";
            let request = Request::parse(format!("{line}{rest}body").as_bytes()).unwrap().unwrap();
            assert_eq!(request.host.to_string(), host);
            assert_eq!(request.len, line.len() + rest.len());
            assert_eq!(request.forward.unwrap().head, format!("{sent}{rest}").as_bytes());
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
        assert_eq!(status(&format!("{line}Transfer-Encoding: gzip\r\n\r\n")), "400");
        assert_eq!(status("\x16\x03\x01"), "400");
        assert_eq!(status(&format!("{line}A: {}", "a".repeat(MAX_HEAD))), "431");
        assert_eq!(status(&format!("{line}{}", "A: a\r\n".repeat(MAX_HEADERS + 1))), "431");
    }
}
