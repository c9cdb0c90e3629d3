//! What each attack looks like.

use std::thread;

use mirrornet_harness::{Net, until};
use serde_json::{Value, json};

use super::{causes, each, report, status};

/// One relay, which is enough: no verdict rests on a majority.
fn alone(protection: &str, attack: &str) -> Net {
    let mut net = Net::under(protection, 1);
    net.start_with([1], |net, r| net.adversary(&[r], attack));
    net
}

/// Checks with a short timeout, until the machine is quick enough for that to give a verdict.
fn seen_as(net: &Net, state: &str) -> Value {
    let mut relay = Value::Null;
    until(&format!("r1 to be {state}"), || {
        let mut check = net.mirror("status --as alice --json --timeout 700ms --slow 150ms").start();
        check.wait();
        relay = check.json()[0]["relays"][0].take();
        assert!(relay["state"] != "lying" || state == "lying", "{relay}");
        relay["state"] == state
    });
    relay
}

#[test]
fn each_attack_shows_as_its_state_and_cause() {
    let attacks = [
        ("quorum", "tamper", "lying", "altered"),
        ("signed", "tamper", "lying", "altered"),
        ("sealed", "tamper", "lying", "altered"),
        ("sealed", "split", "lying", "altered"),
        ("sealed", "stuff", "lying", "altered"),
        ("quorum", "respell", "lying", "altered"),
        ("sealed", "forge", "lying", "invented"),
        ("sealed", "flood", "lying", "invented"),
        ("sealed", "lie", "lying", ""),
        ("sealed", "adaptive", "lying", ""),
        ("sealed", "confirm", "lying", "false_receipt"),
        ("sealed", "drop", "lying", "not_forwarded"),
        ("sealed", "withhold", "lying", "withheld"),
        ("sealed", "stall", "silent", "stalled"),
        ("sealed", "garble", "down", "protocol"),
        ("sealed", "delay", "slow", "slow"),
        ("sealed", "replay", "healthy", ""),
        ("sealed", "reorder", "healthy", ""),
        ("sealed", "spoil", "healthy", ""),
    ];
    thread::scope(|scope| {
        for attacks in attacks.chunks(3) {
            scope.spawn(move || {
                for (protection, attack, state, cause) in attacks {
                    let net = alone(protection, attack);
                    until(&format!("{attack} to be {cause}"), || match *attack {
                        // A delay that outlasts a short timeout is a failure to forward.
                        "delay" | "reorder" | "replay" | "spoil" => {
                            let slow = if *attack == "delay" { "150ms" } else { "100s" };
                            let status = "status --as alice --json --timeout 100s --slow";
                            report(net.mirror(status).arg(slow), 0)["relays"][0]["state"] == *state
                        }
                        _ => causes(&seen_as(&net, state)).contains(cause) || cause.is_empty(),
                    });
                }
            });
        }
    });
}

#[test]
fn a_liar_that_spares_the_canaries_is_exposed_by_two_senders_and_not_by_one() {
    let mut net = Net::under("quorum", 3);
    net.start([2, 3]);
    net.start_with([1], |net, r| net.adversary(&[r], "tamper --victim bob"));
    assert_eq!(report(status(&net), 0)["relays"][0]["state"], "healthy");

    // Bob's record, read by an agent whose canaries r1 leaves alone.
    let with_record = || report(status(&net).args("--state state/bob"), 0);
    let _bob = net.recv("").start();
    for (sender, senders, state) in [("alice", 1, "healthy"), ("carol", 2, "lying")] {
        until("the dissent to be on record", || {
            net.mirror(&format!("send --as {sender} --to bob hello")).exits(0);
            with_record()["relays"][0]["dissent"]["senders"].as_array().map(Vec::len)
                == Some(senders)
        });
        let report = with_record();
        assert_eq!(each(&report, "state"), json!([state, "healthy", "healthy"]));
        assert_eq!(causes(&report["relays"][0]), ["dissent"]);
    }
}
