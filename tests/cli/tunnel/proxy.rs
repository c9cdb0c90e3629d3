//! The listener as an HTTP proxy, for two hosts with an upstream each.

use mirrornet_harness::{Net, Process, random_bytes};

use crate::support::{
    socket::Socket,
    tunnel::{LONG_TIMEOUT, TunnelListener, Upstream, past_two_liars},
};

pub(crate) const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
pub(crate) const CONTINUE: &str = "HTTP/1.1 100 Continue\r\n\r\n";
const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

pub(crate) struct HttpProxy {
    pub(crate) listener: TunnelListener,
    pub(crate) a: Upstream,
    b: Upstream,
    _servers: [Process; 2],
}

impl HttpProxy {
    pub(crate) fn up(net: &Net) -> Self {
        let a = Upstream::new();
        let b = Upstream::new();
        let _servers = [a.serve(net, "a", LONG_TIMEOUT), b.serve(net, "b", LONG_TIMEOUT)];
        let hosts = "--proxy a.test=bob/a --proxy b.test:81=bob/b";
        let listener = TunnelListener::start(net, &format!("--as alice {hosts} {LONG_TIMEOUT}"));
        Self { listener, a, b, _servers }
    }

    /// A client's socket and upstream a's, once this request has passed between them.
    pub(crate) fn ask(&self, method: &str, headers: &str) -> (Socket, Socket) {
        let mut client = self.listener.connect();
        client.send(format!("{method} http://a.test/ HTTP/1.1\r\n{headers}\r\n"));
        let mut served = self.a.accept();
        assert!(served.head().starts_with(&format!("{method} / HTTP/1.1\r\nHost: a.test\r\n")));
        (client, served)
    }
}

pub(crate) fn get(url: &str) -> String {
    format!("GET {url} HTTP/1.1\r\nHost: as-written\r\nOrigin: http://as-written\r\n\r\n")
}

/// What an upstream gets of [`get`].
pub(crate) fn got(host: &str, path: &str) -> String {
    format!(
        "GET {path} HTTP/1.1\r\nHost: {host}\r\nOrigin: http://as-written\r\nVia: 1.1 mirror\r\n\r\n"
    )
}

#[test]
fn one_connection_reaches_the_host_that_each_request_names() {
    past_two_liars(|net| {
        let proxy = HttpProxy::up(net);
        let mut client = proxy.listener.connect();
        client.send(get("http://a.test/card?x=1"));
        let mut a = proxy.a.accept();
        a.reads(got("a.test", "/card?x=1")).answers(&mut client, OK);
        client.send(get("http://A.test:80/again"));
        a.reads(got("A.test:80", "/again")).answers(&mut client, OK);

        client.send(get("http://b.test:81/other"));
        let mut b = proxy.b.accept();
        b.reads(got("b.test:81", "/other")).answers(&mut client, OK);
        a.ends();

        let refusal = client.send(get("http://b.test/wrong-port")).rest();
        assert!(
            refusal.starts_with("HTTP/1.1 403 ") && refusal.contains("b.test:80 has no tunnel")
        );
        b.ends();
    });
}

#[test]
fn a_pipelined_request_waits_its_turn_and_one_inside_a_body_is_only_bytes() {
    let net = Net::up();
    let proxy = HttpProxy::up(&net);
    let inner = get("http://b.test:81/inner");
    for (header, body) in [
        (format!("Content-Length: {}\r\n", inner.len()), inner.clone()),
        (
            "Transfer-Encoding: chunked\r\n".into(),
            format!("{:X}\r\n{inner}\r\n0\r\n\r\n", inner.len()),
        ),
    ] {
        let (mut client, mut a) = proxy.ask("POST", &header);
        client.send(body.clone() + &get("http://b.test:81/next")).finish();
        a.reads(body).answers(&mut client, &format!("{CHUNKED}1\r\nx\r\n"));
        proxy.b.assert_not_called();
        a.sends_to(&mut client, "0\r\n\r\n");
        proxy.b.accept().reads(got("b.test:81", "/next")).answers(&mut client, OK);
        a.ends();
        client.ends();
    }
}

#[test]
fn events_arrive_as_written_and_a_close_or_a_reset_crosses_at_once() {
    past_two_liars(|net| {
        let proxy = HttpProxy::up(net);
        let (mut client, mut served) = proxy.ask("GET", "");
        served.answers(&mut client, CHUNKED);
        (0..5).for_each(|n| served.sends_to(&mut client, format!("9\r\ndata: {n}\n\n\r\n")));
        drop(client);
        served.ends();

        let (mut client, mut served) = proxy.ask("GET", "");
        served.send("HTTP/1.1 200 OK\r\n\r\nhalf");
        served.abort();
        assert!(client.is_reset().ends_with(b"\r\n4\r\nhalf\r\n"));
    });
}

#[test]
fn connect_and_upgrade_carry_any_bytes() {
    past_two_liars(|net| {
        let proxy = HttpProxy::up(net);
        let file = random_bytes(1 << 20);
        let mut client = proxy.listener.connect();
        client.send("CONNECT a.test:443 HTTP/1.1\r\n\r\neager");
        client.reads("HTTP/1.1 200 Connection established\r\n\r\n");
        let mut served = proxy.a.accept();
        served.reads("eager");
        let upgrade = "Upgrade: websocket\r\nConnection: Upgrade\r\n";
        let mut upgraded = proxy.ask("GET", upgrade);
        let switched = format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}\r\neager");
        upgraded.1.answers(&mut upgraded.0, &switched);
        for (mut client, mut served) in [(client, served), upgraded] {
            client.sends_to(&mut served, get("http://b.test:81/"));
            served.sends_to(&mut client, &file);
            client.finish();
            served.ends();
        }
    });
}

#[test]
fn responses_of_every_shape_end_where_they_should() {
    let net = Net::up();
    let file = random_bytes(2 << 20);
    let proxy = HttpProxy::up(&net);
    let (mut client, mut served) = proxy.ask("HEAD", "");
    served.answers(&mut client, "HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n");
    let headers = format!("Expect: 100-continue\r\nContent-Length: {}\r\n", file.len());
    client.send(format!("PUT http://a.test/ HTTP/1.1\r\n{headers}\r\n"));
    served.reads(format!("PUT / HTTP/1.1\r\nHost: a.test\r\n{headers}Via: 1.1 mirror\r\n\r\n"));
    served.sends_to(&mut client, CONTINUE);
    client.sends_to(&mut served, &file);
    served.answers(&mut client, "HTTP/1.1 204 No Content\r\n\r\n");
    client.send(get("http://a.test/"));
    served.reads(got("a.test", "/")).send("HTTP/1.0 200 OK\r\n\r\nto the end").finish();
    assert!(client.rest().ends_with("\r\n\r\nA\r\nto the end\r\n0\r\n\r\n"));

    // A body that was answered early may never come, so nothing can follow it.
    for headers in ["Content-Length: 5\r\n", "Connection: close\r\n"] {
        let (mut client, mut served) = proxy.ask("PUT", headers);
        served.send(OK);
        assert!(client.head().starts_with("HTTP/1.1 200 OK\r\n"));
        assert_eq!(client.rest(), "ok");
    }
    let (mut client, mut served) = proxy.ask("GET", "");
    served.answers(&mut client, OK);
    drop(served);
    client.ends();
}

#[test]
fn a_client_is_told_to_continue_though_the_upstream_ignores_its_expectation() {
    let net = Net::up();
    let proxy = HttpProxy::up(&net);
    let (mut client, mut served) =
        proxy.ask("PUT", "Expect: 100-continue\r\nContent-Length: 2\r\n");
    client.reads(CONTINUE).sends_to(&mut served, "hi");
    served.answers(&mut client, OK);
}

#[test]
fn a_large_response_reaches_a_client_that_has_closed_its_side_or_speaks_http_1_0() {
    let net = Net::up();
    let proxy = HttpProxy::up(&net);
    let text = "large ".repeat(1 << 19);
    for version in ["1.1", "1.0"] {
        let mut client = proxy.listener.connect();
        client.send(format!(
            "POST http://a.test/ HTTP/{version}\r\nContent-Length: {}\r\n\r\n",
            text.len()
        ));
        let mut served = proxy.a.accept();
        assert!(served.head().contains(&format!("Via: {version} mirror")));
        client.sends_to(&mut served, &text);
        client.finish();
        served.ends();
        served.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", text.len()));
        assert!(client.head().starts_with(&format!("HTTP/{version} 200 OK\r\n")));
        served.sends_to(&mut client, &text);
        client.ends();
    }
}

#[test]
fn what_the_proxy_cannot_pass_on_gets_an_http_error_that_says_why() {
    let net = Net::up();
    let upstream = Upstream::new();
    let _server = upstream.serve(&net, "a", LONG_TIMEOUT);
    let hosts = "--proxy a.test=bob/a --proxy absent.test=bob/absent";
    let mut listener = TunnelListener::start(&net, &format!("--as carol {hosts} --timeout 3s"));
    listener.process.says("bob/a refused");
    let unmapped = format!("127.0.0.1:{}", upstream.port());
    for (request, status, reason) in [
        (get(&format!("http://{unmapped}/")), 403, "has no tunnel"),
        (format!("CONNECT {unmapped} HTTP/1.1\r\n\r\n"), 403, "has no tunnel"),
        (get("/"), 400, "this is a proxy"),
        (get("http://a.test/"), 502, "carol is not in its --allow list"),
        (get("http://absent.test/"), 504, "bob/absent has not answered"),
    ] {
        let response = listener.connect().send(request).rest();
        assert!(response.starts_with(&format!("HTTP/1.1 {status} ")), "{response}");
        assert!(response.contains(reason), "{response}");
    }
    upstream.assert_not_called();
}
