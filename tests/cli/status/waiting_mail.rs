//! What `mirror status` says of mail that waits: relays that lack it, and mailboxes that are full.

use std::fs;

use mirrornet_harness::{Net, copy_dir, numbered, random_bytes, until};
use serde_json::json;

use super::{STATUS, causes, each, report, status};

fn empty(net: &mut Net, relay: u16) {
    net.kill([relay]);
    fs::remove_dir_all(net.path(&format!("state/r{relay}"))).unwrap();
    net.start([relay]);
}

#[test]
fn an_emptied_relay_counts_as_failed_while_older_mail_waits_whoever_it_is_for() {
    let mut net = Net::up();
    net.mirror("send --as carol --to bob --lines --wait all").input(numbered(0..20)).exits(0);
    assert_eq!(report(status(&net), 0)["faults_left"], 2);

    empty(&mut net, 1);
    net.mirror(STATUS).exits(0).prints("can take 1 more fault.").prints("r1 lacks mail");
    empty(&mut net, 2);
    net.mirror("send --as carol --to bob/later --wait all newer").exits(0);
    let found = report(status(&net), 0);
    let states = json!(["incomplete", "incomplete", "healthy", "healthy", "healthy"]);
    assert_eq!((each(&found, "state"), &found["faults_left"]), (states, &json!(0)));
    assert_eq!(causes(&found["relays"][1]), ["missing_mail"]);

    assert_eq!(net.receive(20), numbered(0..20));
    until("the receipts", || report(status(&net), 0)["faults_left"] == 2);
}

#[test]
fn so_does_one_restored_from_a_copy_that_holds_more_than_the_others() {
    let mut net = Net::new(3).started();
    for _ in 0..3 {
        net.send("--wait all old").exits(0);
    }
    net.kill([1]);
    copy_dir(&net.path("state/r1"), &net.path("copy"));
    net.start([1]);
    net.receive(3);
    net.send("--wait all new").exits(0);

    net.kill([1]);
    fs::remove_dir_all(net.path("state/r1")).unwrap();
    copy_dir(&net.path("copy"), &net.path("state/r1"));
    net.start([1]);
    let states = json!(["incomplete", "healthy", "healthy"]);
    until("r1 to be found out", || each(&report(status(&net), 0), "state") == states);
}

#[test]
fn a_full_mailbox_is_named_to_its_two_agents_and_to_no_other() {
    let net = Net::new(3).with("[limits]\nmax_message = 99\nmailbox_rounds = 1").started();
    net.mirror("send --as alice --to bob/jobs --wait all one").exits(0);
    let found_by = |agent| {
        let found =
            report(net.mirror("status --json --timeout 100s --slow 100s --as").arg(agent), 0);
        causes(&found["relays"][0]).join(" ")
    };
    assert_eq!(["alice", "bob", "carol"].map(found_by), ["full", "full", ""]);
    net.mirror(STATUS).exits(0).prints("r3 says that the mailbox from alice to bob/jobs is full");

    net.recv("--inbox jobs --count 1").exits(0);
    until("the receipt", || found_by("alice").is_empty());
}

#[test]
fn a_mailbox_that_has_refused_a_round_for_its_size_is_full_short_of_its_quota() {
    let limits = "[limits]\nmax_message = '64KiB'\nmailbox_bytes = '100KiB'";
    let net = Net::new(1).with(limits).started();
    let send = || net.send("").input(random_bytes(60_000));
    send().exits(0);
    assert!(causes(&report(status(&net), 0)["relays"][0]).is_empty());
    send().exits(5);
    assert_eq!(causes(&report(status(&net), 0)["relays"][0]), ["full"]);
}
