//! `mirror topology rotate`, and agents that pass from one route set to the next.

use std::{
    fs,
    ops::RangeInclusive,
    time::{Duration, SystemTime},
};

use mirrornet::LaneOptions;
use mirrornet_harness::{Net, Process, TIMEOUT, copy_fixture, mirror, numbered, until};
use rustix::process::Signal;

use crate::support::{
    agents::{connect, next},
    workers::Workers,
};

const ROTATE: &str = "topology rotate";

#[test]
fn a_liar_is_rotated_out_under_load_and_neither_the_stream_nor_the_backlog_suffers() {
    let mut net = with_standbys(5, 2);
    net.start(2..=6);
    let _liar = net.start_adversary(&[1], "tamper");
    net.mirror("send --as alice --to carol --lines").input(numbered(0..500)).exits(0);
    let mut bob = net.recv("--output json").start();
    let mut alice = net.send("--lines --json").open_input().start();
    let mut sent = 0;
    let mut load = |alice: &mut Process| {
        alice.write(&numbered(sent..sent + 5));
        sent += 5;
    };
    // A round can be settled before alice has reached r1.
    until("r1 to dissent", || {
        load(&mut alice);
        bob.log().contains("r1 dissented")
    });
    net.mirror(ROTATE).exits(0).prints("Nothing to rotate");
    net.mirror("send --as carol --to bob --wait all a-second-sender").exits(0);
    // The record is read while bob runs, as soon as it names both senders.
    until("r1 to be retired", || {
        load(&mut alice);
        net.mirror(ROTATE).exits(0).text().contains("Retire r1, and promote r6.")
    });

    alice.signal(Signal::HUP);
    until("alice to store at r6", || {
        load(&mut alice);
        alice.text().contains("\"r6\"")
    });
    bob.signal(Signal::HUP);
    net.kill([2]);
    until("bob to count r6", || {
        load(&mut alice);
        bob.text().contains("\"r6\"")
    });
    load(&mut alice);
    alice.exits(0);
    bob.prints(&format!("\"message {}\"", sent - 1)).prints("a-second-sender");
    let messages = bob.stop().json();
    let streamed = messages.iter().filter(|message| message["from"] == "alice");
    let streamed = streamed.map(|message| format!("{}\n", message["payload"].as_str().unwrap()));
    assert_eq!(streamed.collect::<String>(), numbered(0..sent));
    assert_eq!(messages.len(), sent + 1);
    net.assert_no_mail();

    net.mirror("send --as alice --to carol").arg("message 500").exits(0);
    assert_eq!(net.mirror("recv --as carol --count 501").exits(0).text(), numbered(0..501));
}

#[test]
fn a_pool_under_load_passes_through_a_rotation_and_runs_each_task_once() {
    let mut net = with_standbys(3, 2);
    net.start(1..=4);
    let mut workers = Workers::start(&net, 3);
    let mut alice = net.send("--lines --json --wait delivered").open_input().start();
    workers.load_until_all_work(&mut alice);

    net.mirror(ROTATE).args("--retire r1").exits(0);
    alice.signal(Signal::HUP);
    for at in 0..3 {
        workers.running[at].signal(Signal::HUP);
        workers.load_until_all_work(&mut alice);
    }
    net.mirror(ROTATE).args("--finish").exits(0);
    workers.running.iter().chain([&alice]).for_each(|process| process.signal(Signal::HUP));
    workers.load_until_all_work(&mut alice);
    // The only majority that is left has the new relay in it.
    net.kill([1, 2]);
    workers.load_until_all_work(&mut alice);
    alice.exits(0);
    workers.assert_each_task_ran_once();
}

#[test]
fn old_and_new_nodes_deliver_to_each_other_whichever_relay_lies() {
    for liar in [1, 2] {
        let mut net = with_standbys(3, 2).with("[limits]\ngrace = '5s'");
        net.start((1..=4).filter(|&relay| relay != liar));
        let _liar = net.start_adversary(&[liar], "tamper");
        net.send("backlog").exits(0);
        net.copy("topology.toml", "old.toml");
        net.mirror(ROTATE).args("--retire r1").exits(0);
        assert_eq!(net.receive(1), "backlog\n");
        for (sender, receiver) in [("old", "topology"), ("topology", "old")] {
            let bob = net.recv(&format!("--count 1 --topology {receiver}.toml")).start();
            net.send(&format!("--wait delivered --topology {sender}.toml {sender}")).exits(0);
            assert_eq!(bob.exits(0).text(), format!("{sender}\n"));
        }
    }
}

#[test]
fn the_previous_set_stops_counting_at_its_deadline_without_a_restart() {
    let mut net = with_standbys(3, 2).with("[limits]\ngrace = '0s'");
    net.start([1, 3, 4]);
    net.copy("topology.toml", "old.toml");
    net.mirror(ROTATE).args("--retire r1").exits(0);
    let mut bob = net.recv("").start();
    net.send("--topology old.toml in-time").exits(0);
    bob.prints("in-time");

    let text = net.read("topology.toml");
    let soon = SystemTime::now() + Duration::from_secs(2);
    let deadline = text.lines().find(|line| line.starts_with("until")).unwrap();
    let sooner = format!("until = {}", humantime::format_rfc3339_seconds(soon));
    net.write("topology.toml", text.replace(deadline, &sooner));
    bob.signal(Signal::HUP);
    bob.says("r1 is no longer in a route set");
    net.send("--topology old.toml too-late").exits(0);
    net.mirror("send --as carol --to bob new").exits(0);
    assert_eq!(bob.prints("new").text(), "in-time\nnew\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn one_lane_and_one_inbox_outlast_many_rotations() {
    const EACH: usize = 20;
    let mut net = with_standbys(3, 2);
    net.start(1..=5);
    let alice = connect(&net, "alice").await;
    let bob = connect(&net, "bob").await;
    let lane = alice.lane("bob", LaneOptions::default().timeout(TIMEOUT)).unwrap();
    let inbox = bob.inbox().await.unwrap();
    let mut received = String::new();
    for turn in 0..20 {
        let mut pending = Vec::new();
        for line in numbered(turn * EACH..(turn + 1) * EACH).split_inclusive('\n') {
            pending.push(lane.submit(line.to_owned()).await.unwrap());
        }
        net.mirror(ROTATE).args("--finish").exits(0);
        net.write("topology.toml", net.read("topology.toml").replace("retired =", "standby ="));
        let out = turn % 5 + 1;
        let into = (turn + 3) % 5 + 1;
        net.mirror(ROTATE).args(&format!("--retire r{out} --promote r{into}")).exits(0);
        for agent in if turn % 2 == 0 { [&alice, &bob] } else { [&bob, &alice] } {
            agent.reload().await.unwrap();
            assert!(agent.relays().iter().any(|status| status.relay == *format!("r{into}")));
        }
        for sent in pending {
            sent.await.unwrap();
            let message = next(&inbox).await;
            received += message.payload().as_str().unwrap();
            inbox.ack(&message);
        }
    }
    assert_eq!(received, numbered(0..20 * EACH));
    assert_eq!(inbox.dissent(), []);
}

/// In the fixture, r1 has dissented on alice's traffic to bob and on bob's to carol. r2 has too,
/// but only on alice's, to both.
#[test]
fn evidence_counts_across_receivers_but_not_from_one_sender_or_against_another_key() {
    let dir = copy_fixture("rotation-v1");
    let path = dir.path().join("topology.toml");
    let text = fs::read_to_string(&path).unwrap();
    let says = |flags| mirror(dir.path(), ROTATE).args("--dry-run").args(flags).exits(0).text();

    let said = says("");
    assert!(said.contains("r2 dissented on 2 rounds from alice, last at"), "{said}");
    assert!(said.contains("Retire r1, and promote r7."), "{said}");
    assert_eq!(fs::read_to_string(&path).unwrap(), text);
    assert!(says("--evidence state/bob --evidence state/carol").contains("Retire r1,"));
    for flags in
        ["--evidence state/bob", "--evidence state/bob --evidence state/bob", "--senders 3"]
    {
        assert!(says(flags).contains("Nothing to rotate"), "{flags}");
    }
    let key = text.lines().find(|line| line.starts_with("key")).unwrap();
    let rekeyed = text.replace(key, &format!("key = 'ed25519:{}'", "7".repeat(64)));
    for changed in [rekeyed, text.replace("\"alice\"", "\"alicia\"")] {
        fs::write(&path, changed).unwrap();
        assert!(says("").contains("Nothing to rotate"));
    }
}

#[test]
fn evidence_against_a_majority_retires_nobody() {
    let dir = copy_fixture("rotation-v1");
    let path = dir.path().join("topology.toml");
    let text = fs::read_to_string(&path).unwrap();
    fs::write(&path, on_standby(text, 2..=5)).unwrap();
    mirror(dir.path(), ROTATE).exits(1).says("majority");
}

#[test]
fn a_damaged_record_stops_rotation_on_evidence_and_never_the_mail() {
    let net = with_standbys(1, 2).with("[tolerate]\ngroups = 0").started();
    net.mirror(ROTATE).exits(2).says("--evidence");
    net.assert_no_mail();
    let inbox = fs::read_dir(net.path("state/bob/inboxes")).unwrap().next().unwrap().unwrap();
    fs::write(inbox.path().join("dissent"), b"\x01 not a record").unwrap();
    net.mirror(ROTATE).exits(2).says("it is damaged");
    net.mirror(ROTATE).args("--retire r1 --dry-run").exits(0);
    net.assert_no_mail();
    net.mirror(ROTATE).exits(0).prints("Nothing to rotate");
}

#[test]
fn a_second_rotation_waits_for_the_first_to_be_finished() {
    let net = with_standbys(3, 2);
    net.mirror("keygen operator").exits(0);
    net.mirror(ROTATE).args("--retire r1 --sign").exits(0).says("revision 1");
    net.mirror(ROTATE).args("--retire r2").exits(2).says("--finish");
    net.mirror("topology remove-relay r1").exits(2);
    net.mirror(ROTATE).args("--finish").exits(0).says("revision 2");
    net.mirror(ROTATE).args("--retire r2 --sign").exits(0).says("revision 3");
    let check = net.mirror("topology check --json").exits(0).json().remove(0);
    assert_eq!(check["previous"]["safe"], true);
}

#[test]
fn a_rotation_that_fails_the_check_is_not_written() {
    let net = with_standbys(3, 2).with("[[group]]\nname = 'cloud'\nrelays = ['r3', 'r4', 'r5']");
    let before = fs::read(net.topology()).unwrap();
    net.mirror(ROTATE).args("--retire r1").exits(4);
    net.mirror(ROTATE).args("--retire r3").exits(2).says("r4 shares the group \"cloud\" with r3");
    assert_eq!(fs::read(net.topology()).unwrap(), before);
}

/// A topology of `k` voting relays, and then an even number of standbys.
fn with_standbys(k: u16, standbys: u16) -> Net {
    let net = Net::new(k + standbys);
    let text = net.read("topology.toml");
    net.write("topology.toml", on_standby(text, k + 1..=k + standbys));
    net
}

fn on_standby(text: String, relays: RangeInclusive<u16>) -> String {
    let names = relays.map(|relay| format!("name = \"r{relay}\"\n"));
    names.fold(text, |text, name| text.replace(&name, &format!("{name}standby = true\n")))
}
