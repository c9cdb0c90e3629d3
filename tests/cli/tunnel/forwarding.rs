//! What the proxy keeps from an upstream and from a client, and its answer when an upstream fails.

use mirrornet_harness::Net;

use super::proxy::{CONTINUE, HttpProxy, OK, get, got};
use crate::support::{
    socket::Socket,
    tunnel::{LONG_TIMEOUT, TunnelListener, start_server},
};

#[test]
fn host_is_the_urls_and_fields_for_one_hop_go_no_further_on_any_request() {
    let net = Net::new(3).started();
    let proxy = HttpProxy::up(&net);
    let (mut client, mut served) = proxy.ask("GET", "Host: admin.test\r\n");
    served.answers(&mut client, OK);
    client.send(
        "POST http://user:secret@a.test/x#part HTTP/1.1\r\n\
         Host: admin.test\r\nhost: other.test\r\n\
         Proxy-Authorization: Basic c2VjcmV0\r\nProxy-Connection: keep-alive\r\n\
         Keep-Alive: timeout=5\r\nTE: gzip\r\n\
         Connection: X-Hop, Content-Length\r\nconnection: host\r\nx-hop: 1\r\n\
         Content-Length: 2\nContent-Length: 2\r\nAuthorization: kept\r\n\r\nhi",
    );
    served.reads(
        "POST /x HTTP/1.1\r\nHost: a.test\r\nContent-Length: 2\r\nAuthorization: kept\r\n\
         Via: 1.1 mirror\r\n\r\nhi",
    );
    served.send(
        "HTTP/1.1 200 OK\r\nConnection: X-Hop\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\n\
         Proxy-Authenticate: Basic\r\nX-Folded: a\r\n b\r\nContent-Length : 2, 2\r\n\r\nok",
    );
    client.reads(
        "HTTP/1.1 200 OK\r\nX-Folded: a b\r\nContent-Length: 2\r\nVia: 1.1 mirror\r\n\r\nok",
    );
}

#[test]
fn a_body_that_could_hide_a_request_or_a_field_is_refused() {
    let net = Net::new(3).started();
    let proxy = HttpProxy::up(&net);
    let long = format!("1;{}", "x".repeat(20_000));
    for body in [
        "0\r\n \r\nGET /admin HTTP/1.1\r\n\r\n",
        "0\r\nGET / HTTP/1.1\r\n\r\n",
        "0\r\n\r\r\n\r\n",
        "0\r\nHost: admin.test\r\n\r\n",
        "0\r\nproxy-authorization: x\r\n\r\n",
        "\r\n",
        "x\r\n",
        "1\n",
        "1\r\nab\r\n",
        "fffffffffffffffff\r\n",
        &long,
    ] {
        let (mut client, mut served) = proxy.ask("POST", "Transfer-Encoding: chunked\r\n");
        gets(client.send(body), 400, "chunks or trailers");
        assert!(b"1\r\na\r\n".starts_with(&served.is_reset()), "{body:?}");
    }
}

#[test]
fn a_request_that_names_no_clear_host_or_length_is_refused() {
    let net = Net::new(3).started();
    let proxy = HttpProxy::up(&net);
    let refuses =
        |request: String, status| gets(proxy.listener.connect().send(request), status, "");
    for line in ["GET /", "GET https://a.test/", "GET http:///", "CONNECT a.test", "GET éééé"] {
        refuses(format!("{line} HTTP/1.1\r\n\r\n"), 400);
    }
    let line = "POST http://a.test/ HTTP/1.1\r\n";
    for codings in ["gzip", "identity, chunked", "chunked\r\nTransfer-Encoding: chunked"] {
        refuses(format!("{line}Transfer-Encoding: {codings}\r\n\r\n"), 400);
    }
    for length in ["", "+5", "-1", "0x5", "99999999999999999999", "5\r\nContent-Length: 6"] {
        refuses(format!("{line}Content-Length: {length}\r\n\r\n"), 400);
    }
    refuses("POST http://a.test/ HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n".into(), 400);
    refuses("\x16\x03\x01".into(), 400);
    refuses(format!("{line}A: {}", "a".repeat(64 << 10)), 431);
    refuses(format!("{line}{}\r\n", "A: a\r\n".repeat(257)), 431);
    proxy.a.assert_not_called();
}

#[test]
fn a_request_with_a_length_and_chunks_goes_on_in_chunks_alone_and_nothing_follows_it() {
    let net = Net::new(3).started();
    let proxy = HttpProxy::up(&net);
    let framing = "Transfer-Encoding: chunked\r\nTrailer: Sum\r\n";
    let body = "2\r\nhi\r\n0\r\nSum: 1\r\n\r\n";
    let next = get("http://a.test/admin");
    let mut client = proxy.listener.connect();
    client.send(format!(
        "POST http://a.test/ HTTP/1.1\r\nContent-Length: 4\r\n{framing}\r\n{body}{next}"
    ));
    let mut served = proxy.a.accept();
    served.reads(format!(
        "POST / HTTP/1.1\r\nHost: a.test\r\n{framing}Via: 1.1 mirror\r\n\r\n{body}"
    ));
    served.send(OK);
    gets(&mut client, 200, "Connection: close");
    served.ends();
    proxy.a.assert_not_called();
}

#[test]
fn an_unreachable_upstream_is_a_502() {
    let net = Net::new(3).started();
    // The address of a relay that this network does not have.
    let _server = start_server(&net, "a", net.address(5), LONG_TIMEOUT);
    let listener =
        TunnelListener::start(&net, &format!("--as alice --proxy a.test=bob/a {LONG_TIMEOUT}"));
    for request in [
        get("http://a.test/"),
        "POST http://a.test/ HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf".into(),
        "CONNECT a.test:443 HTTP/1.1\r\n\r\n".into(),
    ] {
        gets(listener.connect().send(request), 502, "bob/a cannot connect to its upstream");
    }
}

#[test]
fn an_upstream_that_fails_before_its_response_is_a_502() {
    let net = Net::new(3).started();
    let proxy = HttpProxy::up(&net);
    for (said, reason) in [
        ("", "closed without a whole response"),
        ("HTTP/1.1 200 OK\r\nContent-", "closed without a whole response"),
        ("HTTP/1.1 101 Switching Protocols\r\nUpgrade: unasked\r\n\r\n", "is not HTTP/1"),
        ("SSH-2.0\r\n", "is not HTTP/1"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n", "is not clear"),
    ] {
        let (mut client, mut served) = proxy.ask("GET", "");
        served.send(said).finish();
        gets(&mut client, 502, reason);
    }
    let (mut client, mut served) =
        proxy.ask("PUT", "Expect: 100-continue\r\nContent-Length: 1\r\n");
    served.sends_to(&mut client, CONTINUE);
    served.abort();
    gets(&mut client, 502, "reset a connection");
}

#[test]
fn a_request_that_crosses_an_idle_close_is_sent_again_only_if_it_changes_nothing() {
    let net = Net::new(3).started();
    let proxy = HttpProxy::up(&net);
    let (mut client, mut first) = proxy.ask("GET", "");
    first.answers(&mut client, OK);
    client.send(get("http://a.test/read"));
    first.reads(got("a.test", "/read")).finish();
    let mut second = proxy.a.accept();
    second.reads(got("a.test", "/read")).answers(&mut client, OK);

    client.send("POST http://a.test/pay HTTP/1.1\r\n\r\n");
    second.head();
    second.finish();
    gets(&mut client, 502, "closed without a whole response");
    proxy.a.assert_not_called();
}

#[track_caller]
fn gets(client: &mut Socket, status: u16, reason: &str) {
    let response = client.rest();
    assert!(response.starts_with(&format!("HTTP/1.1 {status} ")), "{response}");
    assert!(response.contains(reason), "{response}");
}
