//! The cluster as one vote of three.

use mirrornet_common::{Body, Digest, Frame, Vote};
use serde_json::json;

use super::{
    raw::header,
    rig::{Rig, edit},
};
use crate::harness::{FakeClock, Net, noise, numbered, until};

#[test]
fn mail_arrives_with_any_one_route_dead() {
    let Some(mut rig) = Rig::start(Net::new(3).with("[limits]\ngrace = '100ms'"), 3) else {
        return;
    };
    for alive in [1, 2] {
        rig.net.start([alive]);
        let net = &rig.net;
        let large = noise(3 << 20);
        net.send("--lines").input(numbered(0..500)).exits(0);
        net.send("").input(&large).exits(0);
        assert!(!rig.holds("mail_bob", 0));
        assert_eq!(net.receive(500), numbered(0..500));
        assert!(net.recv("--count 1 --output raw").exits(0).bytes() == large);

        let bob = net.recv("--output json").start();
        net.send("--wait delivered live").exits(0);
        net.send("--wait delivered --volatile fleeting").exits(0);
        assert_eq!(bob.json()[0]["agreed"], json!([format!("r{alive}"), "r3"]));
        until("settled rounds to go", || rig.holds("mail_bob", 0) && rig.holds("volatile_bob", 0));

        let _server = net.mirror("serve --as bob --inbox job -- cat").start();
        let ask = |word| net.mirror("request --as alice --to bob/job").arg(word).start();
        for (caller, word) in ["one", "two"].map(|word| (ask(word), word)) {
            assert_eq!(caller.exits(0).text(), word);
        }
        rig.net.kill([alive]);
    }
    rig.nodes.clear();
    rig.net.start([1, 2]);
    rig.net.send("without").exits(0).says("r3 has nothing listening at");
    assert_eq!(rig.net.receive(1), "without\n");
}

#[test]
fn cluster_keeps_its_vote_through_the_loss_of_a_node_that_leads_mail_and_receipts() {
    let Some(mut rig) = Rig::start(Net::new(3).with("[limits]\ngap_wait = '2m'"), 3) else {
        return;
    };
    // With r1 dead, nothing is stored or delivered without the cluster.
    rig.net.start([2]);
    rig.net.mirror("send --as alice --to carol before").exits(0);
    let victim = rig.leader("mail_bob");
    rig.elect("receipts_carol", |node| node == victim);
    rig.elect("mail_carol", |node| node != victim);
    let mut bob = rig.net.recv("").start();
    let mut alice = rig.net.send("-v --lines --wait delivered --timeout 100s").open_input().start();
    alice.write(&numbered(0..100));
    bob.prints("message 99\n");

    alice.write(&numbered(100..200));
    rig.nodes[victim] = None;
    // She connects while her mail has a leader and her receipts have none.
    let carol = rig.net.mirror("recv --as carol --count 1").start();
    alice.write(&numbered(200..300));
    alice.exits(0);
    assert_eq!(bob.text(), numbered(0..300));
    assert_eq!(carol.exits(0).text(), "before\n");
}

#[test]
fn any_one_route_that_tampers_is_outvoted_and_named() {
    let Some(mut rig) = Rig::start(Net::under("quorum", 3), 3) else { return };
    for (liar, honest) in [(1, 2), (2, 1)] {
        let mut tamperer =
            rig.net.mirror(&format!("adversary --as r{liar} --attack tamper")).start();
        tamperer.says("is listening on");
        rig.net.start([honest]);
        let mut bob = rig.net.recv("").start();
        rig.net.send("--lines --wait delivered").input(numbered(0..20)).exits(0);
        assert_eq!(bob.says(&format!("r{liar} dissented")).text(), numbered(0..20));
        until("settled rounds to go", || rig.holds("mail_bob", 0));
        rig.net.kill([honest]);
    }

    rig.net.start([1, 2]);
    rig.net.send("--wait all pay-alice").exits(0);
    let mut operator = rig.raw("r3");
    let stored =
        operator.ask("$JS.API.DIRECT.GET.mirror1_mail_bob", r#"{"seq":1,"next_by_subj":">"}"#);
    assert_eq!(operator.ask("$JS.API.STREAM.PURGE.mirror1_mail_bob", "").json()["purged"], 1);
    let body = b"\0\0\0\x10\0\0\0\0\0\0\x09pay-carol";
    let forged = Vote { body_hash: Digest::of(body), body: Body::Stored, ..stored.vote() };
    assert_eq!(forged.header.body_len as usize, body.len());
    operator.put("mirror1.put.mail.bob.alice", &header(&Frame::Vote(forged)), body);
    let mut bob = rig.net.recv("").start();
    assert_eq!(bob.says("r3 dissented").prints("\n").text(), "pay-alice\n");
}

#[test]
fn full_mailbox_refuses_one_sender_and_keeps_what_it_has() {
    let net = Net::new(3).with("[limits]\nmax_message = 1000\nmailbox_rounds = 2\ngrace = '30s'");
    let Some(mut rig) = Rig::start(net, 1) else { return };
    rig.net.start([1, 2]);
    for words in ["--wait all one", "--wait all two"] {
        rig.net.send(words).exits(0);
    }
    // One refusal is no majority, so the send fails only if the cluster refuses too.
    rig.net.kill([2]);
    rig.net.send("three").exits(5).says("maximum messages per subject exceeded (mailbox_rounds)");
    rig.net.start([2]);
    rig.net.mirror("send --as carol --to bob --wait all other").exits(0);

    edit(&rig.net, "mailbox_rounds = 2", "mailbox_rounds = 1");
    rig.net.mirror("nats setup --as r3").exits(2).says("could cost some of the 3 rounds");
    edit(&rig.net, "mailbox_rounds = 1", "mailbox_rounds = 2");

    // A cluster that is killed and started again has it all.
    rig.nodes[0] = None;
    rig.start_node(0);
    rig.net.kill([2]);
    let mut mail: Vec<_> = rig.net.receive(3).lines().map(str::to_owned).collect();
    mail.sort();
    assert_eq!(mail, ["one", "other", "two"]);
    assert!(rig.holds("mail_bob", 0));
}

#[test]
fn start_with_a_wrong_clock_deletes_no_mail() {
    let Some(clock) = FakeClock::find() else { return };
    let Some(mut rig) = Rig::start(Net::new(3), 1) else { return };
    rig.net.start([1]);
    rig.net.send("waiting").exits(0);
    rig.net.kill([1]);
    clock.shift(rig.net.recv(""), "+2d").start().says("r3 has a clock that is");
    assert!(rig.holds("mail_bob", 1));
    rig.net.start([1]);
    assert_eq!(rig.net.receive(1), "waiting\n");
}

#[test]
fn agent_that_may_send_to_nobody_can_store_mail_for_itself() {
    let net = Net::new(3);
    edit(&net, "name = \"bob\"", "name = \"bob\"\nmay_send_to = []\nmay_receive_from = []");
    let Some(mut rig) = Rig::start(net, 1) else { return };
    rig.net.start([1]);
    rig.net.mirror("send --as bob --to bob/dead-letters kept").exits(0);
    assert!(rig.holds("mail_bob", 1));
}

#[test]
fn cluster_tells_a_consumer_with_no_memory_when_it_has_sent_all_that_it_holds() {
    // The cluster is half of the only majority, and a wait for a gap would outlast the test.
    let net = Net::new(3).with("[limits]\ngap_wait = \"10m\"");
    let Some(mut rig) = Rig::start(net, 1) else { return };
    rig.net.start([1]);
    rig.net.send("read").exits(0);
    assert_eq!(rig.net.receive(1), "read\n");
    until("the settled round to go", || rig.holds("mail_bob", 0));
    rig.net.send("next").exits(0);
    assert_eq!(rig.net.recv("--state new --count 1 --timeout 60s").exits(0).text(), "next\n");
}
