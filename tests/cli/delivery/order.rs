//! Order across sends, gaps, and senders whose state is lost.

use std::{collections::BTreeSet, fs};

use mirrornet_harness::{Net, copy_dir, numbered};

#[test]
fn one_shot_sends_keep_their_order() {
    let net = Net::up();
    for line in numbered(0..20).lines() {
        net.send("").arg(line).exits(0);
    }
    assert_eq!(net.receive(20), numbered(0..20));
}

#[test]
fn later_send_waits_for_an_earlier_one_whose_relays_are_away() {
    let limits = "[limits]\ngrace = \"0s\"\ngap_wait = \"1h\"";
    let mut net = Net::new(5).with(limits);
    net.start([1, 2, 3]);
    net.send("first").exits(0);
    net.kill([1, 2]);
    net.start([4, 5]);
    net.send("second").exits(0);
    net.mirror("send --as carol --to bob unrelated").exits(0);

    let mut bob = net.recv("--count 3").start();
    bob.prints("unrelated\n");
    net.start([1, 2]);
    assert_eq!(bob.exits(0).text(), "unrelated\nfirst\nsecond\n");
}

#[test]
fn message_lost_on_every_route_is_a_gap_and_is_late_if_it_turns_up() {
    let mut net = Net::new(5).with("[limits]\ngap_wait = \"1s\"").started();
    // The receiver knows the lane, so it knows that no other consumer has had the message.
    net.send("--wait all --lines").input(numbered(1..5) + "fifth\n").exits(0);
    assert_eq!(net.receive(4), numbered(1..5));

    net.kill(1..=5);
    net.start_with(1..=5, |net, r| net.relay(r).args(&format!("--state empty/r{r}")));
    net.send("sixth").exits(0);
    let mut bob = net.recv("--count 1").exits(0);
    assert_eq!(bob.says("gap").says(":4 did not arrive").text(), "sixth\n");

    net.kill(1..=5);
    net.start(1..=5);
    let straggler = net.recv("--count 1 --output json").exits(0).json();
    assert_eq!(straggler[0]["payload"], "fifth");
    assert_eq!(straggler[0]["late"], true);
}

#[test]
fn sender_whose_state_is_deleted_or_restored_repeats_no_id_and_loses_nothing() {
    let net = Net::new(5).with("[limits]\ngap_wait = \"1h\"").started();
    let state = net.path("state/alice");
    let backup = net.path("backup");
    let mut ids = BTreeSet::new();
    let mut pass = || {
        net.send("same").exits(0);
        let message = &net.recv("--count 1 --output json").exits(0).json()[0];
        assert_eq!(message["payload"], "same");
        assert!(ids.insert(message["id"].to_string()));
    };
    pass();
    copy_dir(&state, &backup);
    pass();
    fs::remove_dir_all(&state).unwrap();
    pass();
    fs::remove_dir_all(&state).unwrap();
    copy_dir(&backup, &state);
    pass();
    net.assert_no_mail();
}

#[test]
fn concurrent_sends_from_one_state_each_keep_their_own_order() {
    let net = Net::up();
    let input = |lane: &str| numbered(0..500).replace("message", lane);
    let lanes = ["a", "b", "c", "d"];
    for alice in lanes.map(|lane| net.send("--lines").input(input(lane)).start()) {
        alice.exits(0);
    }
    let all = net.receive(2000);
    for lane in lanes {
        let own: String = all.split_inclusive('\n').filter(|line| line.starts_with(lane)).collect();
        assert_eq!(own, input(lane));
    }
}
