//! Asking, answering and cancelling.

use mirrornet_harness::{Net, until};
use rustix::process::Signal;
use serde_json::json;

use super::{Host, ids, split, texts};

#[test]
fn one_host_asks_and_another_answers_or_declines() {
    let net = Net::new(3).started();
    let mut alice = Host::of(&net, "alice");
    let mut bob = Host::of(&net, "bob");
    let question = json!({"to": "bob", "text": "2 + 3?", "wait_seconds": 100});

    let asked = alice.begin("ask", question.clone());
    let request = bob.read();
    assert!(request.contains("Its caller is waiting for your `reply`"), "{request}");
    bob.call("reply", json!({"id": ids(&request)[0], "text": "5"}));
    let answer = alice.result(asked).unwrap();
    assert!(answer.starts_with("Answer\nFrom: bob, tier internal\n"), "{answer}");
    assert_eq!(texts(&answer), ["5"]);

    let asked = alice.begin("ask", question.clone());
    let declined = ids(&bob.read());
    bob.call("acknowledge", json!({"ids": declined}));
    assert_eq!(texts(&alice.result(asked).unwrap_err()), ["it was read, and will not be answered"]);

    let asked = alice.begin("ask", question);
    let id = ids(&bob.read()).remove(0);
    alice.cancel(asked);
    until("the cancel", || bob.call("read", json!({"id": id})).contains("has stopped waiting"));
    bob.fails(
        "reply",
        json!({"id": id, "text": "5"}),
        "Nothing was sent, because alice has stopped",
    );
}

#[test]
fn a_cancel_a_signal_or_the_end_of_the_input_stops_the_callee() {
    let net = Net::new(3).started();
    let mut bob = net.mirror("serve --as bob -- sh -c").arg("echo began >&2; sleep 600").start();
    let endings: [fn(&mut Host); 3] = [
        |host| host.cancel(host.last_call),
        |host| host.process.signal(Signal::TERM),
        |host| assert!(host.process.wait().success()),
    ];
    for (end, times) in endings.into_iter().zip(1..) {
        let mut host = Host::of(&net, "alice");
        host.begin("ask", json!({"to": "bob", "text": "x", "wait_seconds": 600}));
        bob.says_times("began", times);
        end(&mut host);
        bob.says_times("was cancelled", times);
    }
}

#[test]
fn a_failure_is_framed_and_silence_suggests_mail() {
    let net = Net::new(3).started();
    let _bob = net.mirror("serve --as bob -- false").start();
    let mut host = Host::of(&net, "alice");
    let advice = host.fails("ask", json!({"to": "bob", "text": "x"}), "bob failed");
    let (framed, outside) = split(&advice);
    assert!(framed[0].contains("exit status: 1") && outside.contains("bob, tier internal at most"));
    host.fails("ask", json!({"to": "carol", "text": "x", "wait_seconds": 1}), "Use `send`");
}
