//! Checks, holding and approval.

use std::{fs, sync::Arc, time::Duration};

use mirrornet::{Agent, Check, RequestError, RequestOptions, Verdict};
use mirrornet_harness::{FakeClock, Process, TIMEOUT, random_bytes, until};
use tokio::{sync::Semaphore, time::timeout};

use super::{audit, guarded, held};
use crate::support::agents::{connect, next, text};

const APPROVAL: &str = "quarantine = { hold_up_to = 'supervisor' }";

#[test]
fn a_held_message_survives_a_kill_and_is_released_exactly_and_once() {
    let net = guarded(&[("bob", APPROVAL)]);
    let bytes = random_bytes(600_000);
    let bob = net.recv("").start();
    let sent = net.send("--wait delivered --json").input(&bytes).exits(0).json().remove(0);
    assert_eq!(bob.written(), 0);
    drop(bob);
    let id = held(&net, "bob", 1).remove(0);
    assert_eq!(id, sent["id"]);
    net.mirror("quarantine release --as bob").arg(&id).exits(0);
    assert_eq!(net.recv("--count 1 --output raw").exits(0).bytes(), bytes);
    held(&net, "bob", 0);
    net.mirror("quarantine release --as bob").arg(&id).exits(2).says("no message with the id");
    assert_eq!(audit(&net).1, ["hold", "release"]);
}

#[test]
fn a_command_gives_each_verdict_while_a_person_decides_on_the_held() {
    let net = guarded(&[("bob", "quarantine = { checks = ['judge'], hold_flagged = false }")]);
    net.recv("").exits(2).says("the check judge");
    let mut bob = net.recv("--output json --check-timeout 2m --check judge=cat").start();
    let send = |words| net.send("--wait delivered").arg(words);
    send("hold SECRET\x1b[2J\u{e0041}\nid       forged").exits(0);
    send("unclear").exits(0);
    send("reject SECRET").exits(5).says("it failed the check judge: SECRET");
    send("flag SECRET").exits(0);
    let ids = held(&net, "bob", 2);
    let mut shown = net.mirror("quarantine show --as bob").arg(&ids[0]).exits(0);
    shown.prints("| hold SECRET\\u{1b}[2J\\u{e0041}\n| id       forged");
    assert!(!shown.text().contains(['\x1b', '\u{e0041}']));
    net.mirror("quarantine discard --as bob").arg(&ids[0]).exits(0);
    net.mirror("quarantine release --as bob").arg(&ids[1]).exits(0);

    held(&net, "bob", 0);
    let got = bob.prints("unclear").json();
    assert_eq!((got.len(), &got[0]["flags"][0]["reason"]), (2, &"SECRET".into()));
    assert_eq!((&got[1]["id"], &got[1]["was_held"]), (&ids[1].as_str().into(), &true.into()));
    let (log, verdicts) = audit(&net);
    assert_eq!(verdicts, ["hold", "hold", "reject", "flag", "discard", "release"]);
    assert!(!log.contains("SECRET") && !bob.log().contains("SECRET"));
}

#[test]
fn a_full_quarantine_loses_nothing_and_stops_no_other_sender() {
    let net = guarded(&[("bob", "quarantine = { hold_up_to = 'supervisor', max_messages = 1 }")]);
    let mut bob = net.recv("").start();
    net.send("--lines").input("one\ntwo\nthree\n").exits(0);
    bob.says("share of the quarantine is full");
    net.mirror("send --as carol --to bob --wait delivered other").exits(0);
    let approve_until = |bob: &Process, word| {
        until(word, || {
            let all = net.mirror("quarantine list --as bob --json").exits(0).json();
            let next = all.iter().find(|held| held["from"] == "alice" && held["status"] == "held");
            let Some(id) = next.and_then(|held| held["id"].as_str()) else { return false };
            net.mirror("quarantine release --as bob").arg(id).exits(0);
            true
        });
        until(word, || bob.text().contains(word));
    };
    // The second waits in memory, and the third has to come from the relays again.
    approve_until(&bob, "one");
    until("the second to be held", || held(&net, "bob", 2).iter().any(|id| id.ends_with(":1")));
    bob.stop();
    let bob = net.recv("").start();
    approve_until(&bob, "two");
    approve_until(&bob, "three");
    assert_eq!(bob.text(), "two\nthree\n");
}

#[test]
fn a_served_request_waits_for_approval_and_is_then_answered() {
    let net = guarded(&[("bob", &format!("may_send_to = []\n{APPROVAL}"))]);
    let _bob = net.mirror("serve --as bob -- tr a-z A-Z").start();
    let mut asking = net.mirror("request --as alice --to bob --timeout 2m deploy").start();
    let id = held(&net, "bob", 1).remove(0);
    assert!(asking.is_running());
    net.mirror("quarantine release --as bob").arg(&id).exits(0);
    assert_eq!(asking.exits(0).text(), "DEPLOY");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_held_reply_fails_its_request_and_is_released_to_the_default_inbox() {
    let net = guarded(&[("bob", &format!("may_receive_from = []\n{APPROVAL}"))]);
    let _alice = net.mirror("serve --as alice -- cat").start();
    let bob = connect(&net, "bob").await;
    let asked = bob.request_with("alice", "echo", RequestOptions::default().timeout(TIMEOUT)).await;
    let Err(RequestError::Held(id)) = asked else { panic!("{asked:?}") };
    bob.quarantine().release(&id).unwrap();
    // Until it is acknowledged, it comes again.
    assert_eq!(next(&bob.inbox().await.unwrap()).await.id(), id);
    let inbox = bob.inbox().await.unwrap();
    let reply = next(&inbox).await;
    assert_eq!((reply.id(), text(&reply)), (id, "echo"));
    inbox.ack(&reply).await.unwrap();
    assert_eq!(bob.quarantine().list().unwrap(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_release_reaches_a_consumer_that_was_waiting_before_anything_was_held() {
    let net = guarded(&[]);
    let _alice = net.mirror("serve --as alice -- cat").start();
    let mut waiting = net.recv("").start();
    net.send("--wait delivered first").exits(0);
    let bob = connect(&net, "bob").await;
    let options = RequestOptions::default().timeout(TIMEOUT);
    let reply = bob.request_with("alice", "echo", options).await.unwrap();
    bob.hold(&reply, "review", "a person should see this").await.unwrap();
    bob.quarantine().release(reply.id()).unwrap();
    waiting.prints("echo");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_release_that_is_discarded_before_the_application_takes_it_is_not_delivered() {
    let net = guarded(&[("bob", APPROVAL)]);
    let bob = connect(&net, "bob").await;
    let inbox = bob.inbox().await.unwrap();
    let quarantine = bob.quarantine();
    assert!(inbox.try_recv().unwrap().is_none());
    net.send("--wait delivered mistake").exits(0);
    let mistake = held(&net, "bob", 1).remove(0);
    quarantine.release(&mistake).unwrap();
    net.send("--wait delivered wanted").exits(0);
    let wanted = held(&net, "bob", 2).into_iter().find(|id| *id != mistake).unwrap();
    quarantine.discard(&mistake).unwrap();
    quarantine.release(wanted).unwrap();
    assert_eq!(text(&next(&inbox).await), "wanted");
}

#[test]
fn a_release_does_not_override_a_topology_that_has_since_shut_the_sender_out() {
    let net = guarded(&[("bob", APPROVAL)]);
    let bob = net.recv("").start();
    net.send("--wait delivered hello").exits(0);
    drop(bob);
    net.mirror("quarantine release --as bob").arg(&held(&net, "bob", 1)[0]).exits(0);
    net.add_to_entry("bob", "may_receive_from = []");
    assert_eq!(net.recv("").start().says("is held again").text(), "");
    net.mirror("quarantine list --as bob").exits(0).prints("  held  ");
}

#[tokio::test(flavor = "multi_thread")]
async fn cancelling_recv_during_a_slow_check_loses_and_repeats_nothing() {
    let net = guarded(&[]);
    let [began, may_end] = [0, 0].map(|n| Arc::new(Semaphore::new(n)));
    let gates = (began.clone(), may_end.clone());
    let slow = Check::new("slow", move |_| {
        let (began, may_end) = gates.clone();
        async move {
            began.add_permits(1);
            may_end.acquire().await.unwrap().forget();
            Verdict::Pass
        }
    });
    let bob = Agent::builder(net.topology(), "bob").check(slow.timeout(TIMEOUT));
    let bob = bob.timeout(TIMEOUT).connect().await.unwrap();
    let inbox = bob.inbox().await.unwrap();
    net.send("--lines").input("one\ntwo\n").exits(0);
    for word in ["one", "two"] {
        while began.forget_permits(1) == 0 {
            assert!(timeout(Duration::from_millis(1), inbox.recv()).await.is_err());
        }
        may_end.add_permits(1);
        assert_eq!(text(&next(&inbox).await), word);
    }
    assert_eq!(began.available_permits(), 0);
}

#[test]
fn the_mark_of_a_discarded_message_outlasts_a_wrong_clock_and_goes_in_its_time() {
    let Some(clock) = FakeClock::find() else { return };
    let mut net = guarded(&[("bob", APPROVAL)]);
    let settled = net.path("state/bob/quarantine/settled");
    let marks = || fs::read_dir(&settled).unwrap().count();
    let bob = net.recv("").start();
    net.send("--wait delivered unwanted").exits(0);
    drop(bob);
    net.mirror("quarantine discard --as bob").arg(&held(&net, "bob", 1)[0]).exits(0);
    clock.shift(net.recv("--timeout 1s").env("NO_FAKE_STAT", "1"), "+3d").start().wait();
    assert_eq!(marks(), 1);

    net.kill(1..=3);
    net.start_with(1..=3, |net, r| clock.shift(net.relay(r), "+3d"));
    let _bob = clock.shift(net.recv("").env("NO_FAKE_STAT", "1"), "+3d").start();
    clock.shift(net.send("--wait delivered later"), "+3d").exits(0);
    assert_eq!(marks(), 0);
}
