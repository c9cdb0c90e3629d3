//! Headers, idempotency keys and trace context, from the options to a served command's environment.

use mirrornet::Payload;
use mirrornet_harness::{Net, until};
use serde_json::json;

use super::{request, serve};
use crate::support::agents::connect;

const PARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
const SHOW: &str = r#"printf %s "$MIRROR_HEADERS|$MIRROR_IDEMPOTENCY_KEY|${TRACEPARENT-unset}|${TRACESTATE-unset}""#;

#[test]
fn command_gets_its_own_messages_headers_key_and_trace_and_no_others() {
    let net = Net::new(3).started();
    let bob = net.mirror("serve --as bob --inbox job -- sh -c").arg(SHOW);
    let stale = ["MIRROR_HEADERS", "MIRROR_IDEMPOTENCY_KEY", "TRACEPARENT", "TRACESTATE"];
    let _bob = stale.iter().fold(bob, |bob, name| bob.env(name, "stale")).start();
    let ask = |words, parent| {
        request(&net, words).env("TRACEPARENT", parent).env("TRACESTATE", "v=1").exits(0).text()
    };

    assert_eq!(ask("x", "nonsense"), "{}||unset|unset");
    assert_eq!(
        ask("x --header a=$(b)=c --idempotency-key k", PARENT),
        format!(r#"{{"a":"$(b)=c","traceparent":"{PARENT}","tracestate":"v=1"}}|k|{PARENT}|v=1"#)
    );
    assert_eq!(ask("x --header traceparent=bad", PARENT), r#"{"traceparent":"bad"}||unset|unset"#);
}

#[tokio::test]
async fn nul_in_a_header_or_a_key_does_not_stop_the_server() {
    let net = Net::new(3).started();
    let _bob = serve(&net, "", SHOW);
    let alice = connect(&net, "alice").await;
    let payload = Payload::from("x").with_header("traceparent", "\0").unwrap();
    let payload = payload.with_idempotency_key("a\0b".parse().unwrap());
    let reply = alice.request("bob/job", payload).await.unwrap();
    assert_eq!(reply.payload().bytes()[..], *b"{\"traceparent\":\"\\u0000\"}|a\xffb|unset|unset");
}

#[test]
fn repeated_send_of_lines_delivers_each_line_once() {
    let net = Net::new(3).started();
    let send = |lines| net.send("--lines --header a=1 --idempotency-key job").input(lines).exits(0);
    send("same\nsame\n");
    send("same\nsame\nlast\n");
    net.send("end").env("TRACEPARENT", "").exits(0);
    let mail = net.recv("--count 4 --output json").exits(0).json();
    let keys: Vec<_> = mail.iter().map(|message| message["idempotency_key"].as_str()).collect();
    assert_eq!(keys, [Some("job:1"), Some("job:2"), Some("job:3"), None]);
    assert_eq!([&mail[2]["headers"]["a"], &mail[3]["headers"]], [&json!("1"), &json!({})]);
}

#[test]
fn held_message_and_dead_letter_show_their_headers_escaped() {
    let net = Net::new(3).started();
    let bob = net.mirror("serve --as bob --inbox job --attempts 1 --check");
    let mut bob = bob.arg("judge=echo hold").args("-- false").start();
    let sent = net.mirror("send --as alice --to bob/job --json --idempotency-key k x --header");
    let sent = sent.arg("note=a\nb\u{1b}").exits(0).json();
    let id = sent[0]["id"].as_str().unwrap();
    let shows_them = |command: &str| {
        let show = || net.mirror(command).args("show --as bob").arg(id);
        show().exits(0).prints("key      k\n").prints("header   note=a\\nb\\u{1b}\n");
        assert_eq!(show().arg("--json").exits(0).json()[0]["headers"]["note"], "a\nb\u{1b}");
    };
    until("the message to be held", || net.mirror("quarantine show --as bob").arg(id).succeeds());
    shows_them("quarantine");
    net.mirror("quarantine release --as bob").arg(id).exits(0);
    bob.says("is a dead letter");
    shows_them("dead");
}

#[test]
fn bad_header_or_key_is_refused_before_anything_is_sent() {
    let net = Net::new(3);
    net.send("x --header tenant").exits(2).says("equals sign");
    net.send("x --header =a").exits(2).says("not a header's name");
    request(&net, "x --header").arg(format!("a={}", "b".repeat(8192))).exits(2).says("8192 bytes");
    request(&net, "x --idempotency-key").arg("").exits(2).says("1 to 255 bytes");
    net.send("x --lines --idempotency-key").arg("k".repeat(235)).exits(2).says("234 bytes");
}
