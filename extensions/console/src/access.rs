//! Decides whether a request is from the console's own page.
//!
//! The token is the first part of every path. A cookie would be sent to the other ports of
//! loopback too, and so to whatever else listens there.

use std::net::IpAddr;

use hyper::{
    HeaderMap, Request,
    header::{HOST, ORIGIN},
    http::uri::Authority,
};
use subtle::ConstantTimeEq;

pub(crate) struct Token(String);

impl Token {
    pub(crate) fn random() -> Self {
        Self(format!("{:032x}", rand::random::<u128>()))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// The rest of the path after the token, or why the request is refused.
    pub(crate) fn admit<'a, B>(&self, request: &'a Request<B>) -> Result<&'a str, &'static str> {
        let host =
            loopback_host(request.headers()).ok_or("The console answers only on loopback.")?;
        if is_from_elsewhere(request.headers(), host) {
            return Err("The console answers only its own page.");
        }
        let path = request.uri().path().strip_prefix('/').and_then(|path| path.split_once('/'));
        path.filter(|(token, _)| token.as_bytes().ct_eq(self.0.as_bytes()).into())
            .map(|(_, rest)| rest)
            .ok_or("Open the whole link that the console printed. It has a new one at each start.")
    }
}

/// Any other name could be a site's own, pointed at this machine. The port can be any, since a
/// forwarded one may differ.
fn loopback_host(headers: &HeaderMap) -> Option<&str> {
    let host = headers.get(HOST)?.to_str().ok()?;
    let authority: Authority = host.parse().ok()?;
    let name = authority.host().trim_matches(['[', ']']);
    let is_loopback = name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    is_loopback.then_some(host)
}

/// A link to the page may be followed from anywhere. Nothing else may be fetched across origins.
fn is_from_elsewhere(headers: &HeaderMap, host: &str) -> bool {
    let own = format!("http://{host}");
    let differs = |name: &str, wanted: &str| headers.get_all(name).iter().any(|it| it != wanted);
    differs(ORIGIN.as_str(), &own)
        || (differs("sec-fetch-site", "same-origin") && differs("sec-fetch-dest", "document"))
}
