//! The cluster as one vote of three.

use mirrornet_common::{Body, Digest, Frame, Vote};
use mirrornet_harness::{FakeClock, Net, numbered, random_bytes, until};
use serde_json::json;

use super::{cluster::Cluster, raw_client::header};

#[test]
fn mail_arrives_with_any_one_route_dead() {
    let Some(mut cluster) = Cluster::start(Net::new(3).with("[limits]\ngrace = '100ms'"), 3) else {
        return;
    };
    for alive in [1, 2] {
        cluster.net.start([alive]);
        let net = &cluster.net;
        let large = random_bytes(3 << 20);
        net.send("--lines").input(numbered(0..500)).exits(0);
        net.send("").input(&large).exits(0);
        assert!(!cluster.stores("mail_bob", 0));
        assert_eq!(net.receive(500), numbered(0..500));
        assert!(net.recv("--count 1 --output raw").exits(0).bytes() == large);

        let bob = net.recv("--output json").start();
        net.send("--wait delivered live").exits(0);
        net.send("--wait delivered --volatile fleeting").exits(0);
        assert_eq!(bob.json()[0]["agreed"], json!([format!("r{alive}"), "r3"]));
        // Bob's signals to his earlier consumers stay until they expire.
        let from_alice = r#"{"seq":1,"next_by_subj":"mirror1.put.volatile.bob.alice"}"#;
        until("settled rounds to go", || {
            let volatile = cluster.client("bob").try_ask("mirror1.get.volatile", from_alice);
            cluster.stores("mail_bob", 0)
                && volatile.is_some_and(|it| it.headers.starts_with("NATS/1.0 404"))
        });

        let _server = net.mirror("serve --as bob --inbox job -- cat").start();
        let ask = |word| net.mirror("request --as alice --to bob/job").arg(word).start();
        for (caller, word) in ["one", "two"].map(|word| (ask(word), word)) {
            assert_eq!(caller.exits(0).text(), word);
        }
        // A caller has its reply before its request is settled, and one vote could not settle it.
        until("the requests to go", || cluster.stores("mail_bob", 0));
        cluster.net.kill([alive]);
    }
    cluster.nodes.clear();
    cluster.net.start([1, 2]);
    until("every node to be tried within `grace`", || {
        cluster.net.send("without").exits(0).log().contains("r3 has nothing listening at")
    });
    assert_eq!(cluster.net.receive(1), "without\n");
}

#[test]
fn cluster_keeps_its_vote_through_the_loss_of_a_node_that_leads_mail_and_receipts() {
    let Some(mut cluster) = Cluster::start(Net::new(3).with("[limits]\ngap_wait = '2m'"), 3) else {
        return;
    };
    // With r1 dead, nothing is stored or delivered without the cluster.
    cluster.net.start([2]);
    cluster.net.mirror("send --as alice --to carol before").exits(0);
    let victim = cluster.leader("mail_bob");
    cluster.elect("receipts_carol", |node| node == victim);
    cluster.elect("mail_carol", |node| node != victim);
    let mut bob = cluster.net.recv("").start();
    let mut alice =
        cluster.net.send("-v --lines --wait delivered --timeout 100s").open_input().start();
    alice.write(&numbered(0..100));
    bob.prints("message 99\n");

    alice.write(&numbered(100..200));
    cluster.nodes[victim] = None;
    // She connects while her mail has a leader and her receipts have none.
    let carol = cluster.net.mirror("recv --as carol --count 1").start();
    alice.write(&numbered(200..300));
    alice.exits(0);
    assert_eq!(bob.text(), numbered(0..300));
    assert_eq!(carol.exits(0).text(), "before\n");
}

#[test]
fn any_one_route_that_tampers_is_outvoted_and_named() {
    let Some(mut cluster) = Cluster::start(Net::under("quorum", 3), 3) else { return };
    for (liar, honest) in [(1, 2), (2, 1)] {
        let _liar = cluster.net.start_adversary(&[liar], "tamper");
        cluster.net.start([honest]);
        let mut bob = cluster.net.recv("").start();
        cluster.net.send("--lines --wait all").input(numbered(0..20)).exits(0);
        bob.says(&format!("r{liar} dissented"));
        assert_eq!(bob.prints("message 19\n").text(), numbered(0..20));
        until("settled rounds to go", || cluster.stores("mail_bob", 0));
        cluster.net.kill([honest]);
    }

    cluster.net.start([1, 2]);
    cluster.net.send("--wait all pay-alice").exits(0);
    let mut operator = cluster.client("r3");
    let stored =
        operator.ask("$JS.API.DIRECT.GET.mirror1_mail_bob", r#"{"seq":1,"next_by_subj":">"}"#);
    assert_eq!(operator.ask("$JS.API.STREAM.PURGE.mirror1_mail_bob", "").json()["purged"], 1);
    let body = b"\0\0\0\x10\0\0\0\0\0\0\x09pay-carol";
    let forged = Vote { body_hash: Digest::of(body), body: Body::Stored, ..stored.vote() };
    assert_eq!(forged.header.body_len as usize, body.len());
    operator.put("mirror1.put.mail.bob.alice", &header(&Frame::Vote(forged)), body);
    let mut bob = cluster.net.recv("").start();
    assert_eq!(bob.says("r3 dissented").prints("\n").text(), "pay-alice\n");
}

#[test]
fn full_mailbox_refuses_one_sender_and_keeps_what_it_has() {
    let net = Net::new(3).with("[limits]\nmax_message = 1000\nmailbox_rounds = 2\ngrace = '30s'");
    let Some(mut cluster) = Cluster::start(net, 1) else { return };
    cluster.net.start([1, 2]);
    for words in ["--wait all one", "--wait all two"] {
        cluster.net.send(words).exits(0);
    }
    // One refusal is no majority, so the send fails only if the cluster refuses too.
    cluster.net.kill([2]);
    cluster
        .net
        .send("three")
        .exits(5)
        .says("maximum messages per subject exceeded (mailbox_rounds)");
    cluster.net.start([2]);
    cluster.net.mirror("send --as carol --to bob --wait all other").exits(0);

    cluster.net.edit("mailbox_rounds = 2", "mailbox_rounds = 1");
    cluster.net.mirror("nats setup --as r3").exits(2).says("could cost some of the 3 rounds");
    cluster.net.edit("mailbox_rounds = 1", "mailbox_rounds = 2");

    // A cluster that is killed and started again has it all.
    cluster.nodes[0] = None;
    cluster.start_node(0);
    // A lone server forgets the streams that were in memory, which signals need.
    cluster.set_up();
    cluster.net.kill([2]);
    // Without r2, bob listens for another consumer for all of `grace`.
    cluster.net.edit("grace = '30s'", "grace = '100ms'");
    let bob = cluster.net.recv("").start();
    until("settled rounds to go", || cluster.stores("mail_bob", 0));
    let mut mail: Vec<_> = bob.text().lines().map(str::to_owned).collect();
    mail.sort();
    assert_eq!(mail, ["one", "other", "two"]);
}

#[test]
fn start_with_a_wrong_clock_deletes_no_mail() {
    let Some(clock) = FakeClock::find() else { return };
    let Some(mut cluster) = Cluster::start(Net::new(3), 1) else { return };
    cluster.net.start([1]);
    cluster.net.send("waiting").exits(0);
    cluster.net.kill([1]);
    clock.shift(cluster.net.recv(""), "+2d").start().says("r3 has a clock that is");
    assert!(cluster.stores("mail_bob", 1));
    cluster.net.start([1]);
    assert_eq!(cluster.net.receive(1), "waiting\n");
}

#[test]
fn agent_that_may_send_to_nobody_can_store_mail_for_itself() {
    let net = Net::new(3);
    net.edit("name = \"bob\"", "name = \"bob\"\nmay_send_to = []\nmay_receive_from = []");
    let Some(mut cluster) = Cluster::start(net, 1) else { return };
    cluster.net.start([1]);
    cluster.net.mirror("send --as bob --to bob/dead-letters kept").exits(0);
    assert!(cluster.stores("mail_bob", 1));
}

#[test]
fn cluster_tells_a_consumer_with_no_memory_when_it_has_sent_all_that_it_holds() {
    // The cluster is half of the only majority, and a wait for a gap would outlast the test.
    let net = Net::new(3).with("[limits]\ngap_wait = \"10m\"");
    let Some(mut cluster) = Cluster::start(net, 1) else { return };
    cluster.net.start([1]);
    cluster.net.send("read").exits(0);
    assert_eq!(cluster.net.receive(1), "read\n");
    until("the settled round to go", || cluster.stores("mail_bob", 0));
    cluster.net.send("next").exits(0);
    assert_eq!(cluster.net.recv("--state new --count 1 --timeout 60s").exits(0).text(), "next\n");
}

#[test]
fn a_topics_copies_arrive_with_the_clusters_vote() {
    let net = Net::new(3).with("[limits]\ngrace = '100ms'\n[[topic]]\nname = 'events'");
    let Some(mut cluster) = Cluster::start(net, 1) else { return };
    // With r1 dead, nothing is stored or delivered without the cluster.
    cluster.net.start([2]);
    let net = &cluster.net;
    let bob = net.recv("--inbox events --count 200").start();
    let lines = numbered(0..200);
    net.mirror("send --as alice --to topic:events --lines").input(&lines).exits(0);
    assert_eq!(bob.exits(0).text(), lines);
    assert_eq!(net.mirror("recv --as carol --inbox events --count 200").exits(0).text(), lines);
}
