//! `mirror recv`: what it takes, what it leaves, and who else may be receiving.

use std::io::{BufRead, BufReader, Read};

use mirrornet_harness::{Net, numbered, until};

#[test]
fn count_1_takes_one_message_and_leaves_the_rest() {
    let net = Net::up();
    net.send("--lines").input(numbered(0..100)).exits(0);
    assert_eq!(net.receive(1), numbered(0..1));
    assert_eq!(net.receive(1), numbered(1..2));
    assert_eq!(net.receive(98), numbered(2..100));
    net.assert_no_mail();
}

#[test]
fn timeout_is_a_failure_only_with_a_count_or_without_a_majority() {
    let mut net = Net::up();
    net.send("--wait all hello").exits(0);
    let mut taken = String::new();
    until("the message", || {
        taken = net.recv("--count 2 --timeout 500ms").exits(3).text();
        !taken.is_empty()
    });
    assert_eq!(taken, "hello\n");
    until("a majority in time", || net.recv("--timeout 1s").succeeds());
    net.kill(1..=3);
    net.recv("--timeout 500ms").exits(3).says("no majority of the relays connected").says("r3 ");
}

#[test]
fn inboxes_keep_their_mail_apart() {
    let net = Net::up();
    net.mirror("send --as alice --to bob/jobs work").exits(0);
    net.mirror("send --as alice --to carol other").exits(0);
    net.assert_no_mail();
    assert_eq!(net.recv("--inbox jobs --count 1").exits(0).text(), "work\n");
}

#[test]
fn second_receiver_stands_by_and_takes_over_with_the_same_state_or_another() {
    for state in ["", "--state other"] {
        let net = Net::up();
        let first = net.recv("").start();
        net.send("--wait delivered one").exits(0);
        let mut second = net.recv(state).start();
        second.says("another consumer is receiving at this address, so this one stands by");
        net.send("--wait delivered two").exits(0);
        assert_eq!(first.text(), "one\ntwo\n");
        drop(first);
        net.send("--wait delivered three").exits(0);
        assert_eq!(second.text(), "three\n");
    }
}

#[test]
fn killed_receiver_has_its_mailbox_again_while_relays_still_hold_its_old_connections() {
    let net = Net::up();
    // More lives than a relay has places for the consumers of one address.
    for life in 0..10 {
        let mut bob = net.recv("").start();
        net.send(&format!("--wait delivered life-{life}")).exits(0);
        assert_eq!(bob.prints("\n").text(), format!("life-{life}\n"));
        assert!(!bob.log().contains("consumer"));
    }
}

#[test]
fn message_that_was_being_written_at_the_kill_comes_again_with_its_id() {
    let net = Net::up();
    let more_than_a_pipe_holds = "x".repeat(2 << 20);
    let sent = net.send("--json").input(&more_than_a_pipe_holds).exits(0).json();
    let mut bob = net.recv("--output json").piped().start();
    let mut pipe = bob.pipe();
    pipe.read_exact(&mut [0; 100]).unwrap();
    drop(bob);

    let again = net.recv("--count 1 --output json").exits(0).json();
    assert_eq!(again[0]["id"], sent[0]["id"]);
    assert!(again[0]["payload"] == more_than_a_pipe_holds);
}

#[test]
fn message_is_not_acknowledged_when_the_reader_has_gone() {
    let net = Net::up();
    let mut bob = net.recv("").piped().start();
    net.send("first").exits(0);
    BufReader::new(bob.pipe()).read_line(&mut String::new()).unwrap();
    net.send("second").exits(0);
    bob.wait();
    assert!(!bob.log().contains("panicked"));
    assert_eq!(net.receive(1), "second\n");
}

#[test]
fn consumer_that_stops_reading_blocks_only_its_own_mail() {
    let limits = "[limits]\nmax_message = \"1MiB\"\nmailbox_bytes = \"4MiB\"";
    let net = Net::new(5).with(limits).started();
    let mut stuck = net.recv("").piped().start();
    let mut carol = net.mirror("recv --as carol").start();
    let flood = ("x".repeat(100_000) + "\n").repeat(100);
    net.send("--lines").input(&flood).exits(5).says("mailbox from alice to bob is full");

    let lines = numbered(0..1000);
    net.mirror("send --as alice --to carol --lines --wait delivered").input(&lines).exits(0);
    assert_eq!(carol.text(), lines);
    assert!(stuck.is_running() && carol.is_running());
}

#[test]
fn server_with_a_new_state_directory_answers_without_waiting_for_what_another_has_read() {
    // A request that waited for a gap would time out first.
    let net = Net::new(5).with("[limits]\ngap_wait = \"10m\"\n").started();
    net.send("read").exits(0);
    assert_eq!(net.receive(1), "read\n");
    let server = net.mirror("serve --as bob --state new -- cat").start();
    let answered = net.mirror("request --as alice --to bob --timeout 60s hello").exits(0);
    assert_eq!(answered.text().trim(), "hello");
    assert!(!server.log().contains("gap"), "{}", server.log());
}
