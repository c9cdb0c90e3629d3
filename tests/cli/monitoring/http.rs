//! The HTTP server: its address, its paths and its limits.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
};

use mirrornet_harness::{Net, TIMEOUT};

use crate::support::metrics::MetricsEndpoint;

#[test]
fn every_command_refuses_a_taken_port_and_a_bad_address_before_it_starts() {
    let net = Net::new(1);
    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = taken.local_addr().unwrap();
    for command in [
        "relay --as r1 --metrics ADDR",
        "up --metrics ADDR",
        "recv --as bob --metrics ADDR",
        "serve --as bob --metrics ADDR -- cat",
        "send --as alice --to bob --lines --metrics ADDR",
        "tunnel serve --as bob --inbox web --allow alice --upstream 1 --metrics ADDR",
        "tunnel listen --as alice --to bob/web --listen 0 --metrics ADDR",
    ] {
        let run = |text: &str| net.mirror(&command.replace("ADDR", text));
        run(&address.port().to_string())
            .exits(1)
            .says(&format!("cannot serve metrics on TCP {address}: Address already in use"));
        run("65536").exits(2).says("\"65536\" is no address for metrics");
    }
    net.relay(1).args("--metrics :9464").exits(2).says("it needs a host, or no colon");
    assert!(!net.path("state").exists());
}

#[test]
fn only_the_three_paths_are_served_and_only_to_get_and_head() {
    let net = Net::new(1);
    let (_relay, endpoint) = MetricsEndpoint::start(net.relay(1));
    assert_eq!(endpoint.0.ip(), Ipv4Addr::LOCALHOST);
    assert_eq!(endpoint.get("/metrics?x=1").0, 200);
    assert_eq!(endpoint.get("/<script>"), (400, String::new()));
    assert_eq!(
        endpoint.get("/../keys/r1.key"),
        (404, "try /metrics, /healthz or /readyz\n".into())
    );

    let head = ask(&endpoint, "HEAD /metrics HTTP/1.0\r\n\r\n");
    assert!(head.contains("text/plain; version=0.0.4") && head.ends_with("\r\n\r\n"), "{head}");
    assert!(ask(&endpoint, "POST /metrics HTTP/1.1\r\n\r\n").contains(" 405 "));
    let padded = |len| format!("GET /healthz HTTP/1.1\r\nPad: {}\r\n\r\n", "x".repeat(len));
    assert!(ask(&endpoint, &padded(15_000)).contains(" 200 "));
    assert!(!ask(&endpoint, &padded(40_000)).contains(" 200 "));
    endpoint.readiness("ok");
}

#[test]
fn idle_connections_give_way_to_a_scrape() {
    let net = Net::new(1);
    let (_relay, endpoint) = MetricsEndpoint::start(net.relay(1));
    let idle: Vec<_> = (0..64).map(|_| TcpStream::connect(endpoint.0).unwrap()).collect();
    assert_eq!(endpoint.get("/healthz").0, 200);
    // The oldest was closed to make room, so a request on it gets no answer.
    assert_eq!(exchange(&idle[0], "GET /healthz HTTP/1.1\r\n\r\n"), "");
}

fn ask(endpoint: &MetricsEndpoint, request: &str) -> String {
    exchange(&TcpStream::connect(endpoint.0).unwrap(), request)
}

/// What comes back before the connection ends, whether by a close or a reset.
fn exchange(mut stream: &TcpStream, request: &str) -> String {
    let mut answer = Vec::new();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_end(&mut answer)).ok();
    String::from_utf8(answer).unwrap()
}
