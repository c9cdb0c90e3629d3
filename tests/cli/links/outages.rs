//! Slow paths, paths that lose everything, and relays that turn an agent away.

use std::time::Duration;

use mirrornet_harness::{Net, numbered, random_bytes, until};

/// Each way, for a round trip of 200 ms.
const FAR: Duration = Duration::from_millis(100);

#[test]
fn thousand_lines_over_a_slow_link_are_all_stored_when_send_exits() {
    let mut net = Net::new(5);
    let lines = numbered(0..1000);
    let _paths = net.start_behind_proxies(FAR);
    net.send("--lines").input(&lines).exits(0);
    net.kill(1..=5);
    net.start(1..=5);
    assert_eq!(net.receive(1000), lines);
}

#[test]
fn send_fails_when_its_last_lines_cannot_be_stored() {
    let mut net = Net::new(5);
    let paths = net.start_behind_proxies(Duration::ZERO);
    paths.iter().for_each(|path| path.block_udp_after(30_000));
    net.send("--lines --timeout 2s").input(numbered(0..20_000)).exits(3);
}

#[test]
fn receipts_leave_before_a_receiver_on_a_slow_link_exits() {
    let mut net = Net::new(5);
    let _paths = net.start_behind_proxies(FAR);
    let alice = net.send("--wait delivered --timeout 100s hello").start();
    assert_eq!(net.receive(1), "hello\n");
    alice.exits(0);
}

#[test]
fn delivery_goes_on_when_two_paths_are_cut_in_the_middle_of_a_write() {
    let mut net = Net::new(5);
    let file = random_bytes(8 << 20);
    let paths = net.start_behind_proxies(Duration::ZERO);
    paths[0].block_udp_after(100_000);
    paths[3].block_udp_after(150_000);

    // A relay that is slow to connect can be left out of a whole transfer.
    until("both paths to be used", || {
        let bob = net.recv("--count 1 --output raw").start();
        net.send("--wait delivered").input(&file).exits(0);
        assert!(bob.exits(0).bytes() == file);
        paths[0].is_udp_blocked() && paths[3].is_udp_blocked()
    });
}

#[test]
fn running_agents_find_relays_again_after_sigkill() {
    let mut net = Net::up();
    let mut bob = net.recv("").start();
    let mut alice = net.send("--lines").open_input().start();
    alice.write("before\n");
    bob.prints("before\n");

    net.kill(1..=5);
    alice.write("during\n");
    net.start(1..=5);
    alice.write("after\n");
    alice.exits(0);
    assert_eq!(bob.prints("after\n").text(), "before\nduring\nafter\n");
}

#[test]
fn agents_may_start_before_the_relays() {
    let mut net = Net::new(5);
    let bob = net.recv("--count 1").start();
    let alice = net.send("early").start();
    net.start(1..=5);
    alice.exits(0);
    assert_eq!(bob.exits(0).text(), "early\n");
}

#[test]
fn key_that_the_relays_do_not_list_is_told_so() {
    // Dave is in the file, but the relays read it before he was added.
    let net = Net::under("quorum", 5).started();
    net.mirror("keygen dave").exits(0);
    let net = net.with("[[agent]]\nname = \"dave\"");
    net.mirror("send --as dave --to bob hello").exits(5).says("does not list");
    net.mirror("recv --as dave").start().says("does not list");
    net.assert_no_mail();
}
