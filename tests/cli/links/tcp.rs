//! Agents whose UDP is blocked.

use std::net::TcpListener;

use mirrornet_harness::{Net, Proxy, numbered, random_bytes, until};

#[test]
fn with_udp_blocked_a_message_of_many_rounds_is_stored_everywhere_and_delivered() {
    let mut net = Net::new(5);
    let file = random_bytes(12 << 20);
    let _paths = net.start_with_udp_blocked();
    let mut alice = net.send("--wait all --verbose").input(&file).exits(0);
    alice.says("r5 is reached over TCP, since over UDP it did not answer at");
    assert!(net.recv("--count 1 --output raw").exits(0).bytes() == file);
    net.assert_no_mail();
}

#[test]
fn nothing_is_lost_repeated_or_reordered_as_udp_comes_and_goes() {
    let mut net = Net::new(3);
    let paths = net.start_with_udp_blocked();
    let mut bob = net.recv("").start();
    let mut alice = net.send("--lines --timeout 100s --verbose").open_input().start();
    alice.write(&numbered(0..1));
    bob.prints("message 0\n");

    let mut sent = 1;
    let mut send_until = |what: &str, done: &dyn Fn(&str) -> bool| {
        until(what, || {
            alice.write(&numbered(sent..sent + 1));
            sent += 1;
            done(&alice.log()) && done(&bob.log())
        });
        // What comes next is sent on the new connections alone.
        alice.write(&numbered(sent..sent + 1));
        bob.prints(&numbered(sent..sent + 1));
        sent += 1;
    };
    send_until("TCP", &|log| log.matches("is reached over TCP").count() == 3);
    paths.iter().for_each(Proxy::unblock_udp);
    send_until("QUIC", &|log| log.matches("is reached over QUIC again").count() == 3);
    paths.iter().for_each(Proxy::block_udp);
    send_until("TCP again", &|_| true);
    alice.exits(0);
    assert_eq!(bob.text(), numbered(0..sent));
}

#[test]
fn relay_that_is_reached_both_ways_is_still_one_vote() {
    let mut net = Net::under("quorum", 3);
    let paths = net.start_with_udp_blocked();
    net.send("--wait all hello").exits(0);
    net.kill(2..=3);

    // r1 offers its vote and takes alice's round over TCP, and then again over QUIC.
    let mut bob = net.recv("").start();
    let mut alice = net.send("--timeout 100s --verbose again").start();
    bob.says("r1 is reached over TCP");
    alice.says("r1 is reached over TCP");
    paths[0].unblock_udp();
    bob.says("r1 is reached over QUIC again");
    alice.says("r1 is reached over QUIC again");
    net.send("--timeout 1s lone").exits(3);
    assert!(bob.text().is_empty() && alice.is_running());

    net.start([2]);
    alice.exits(0);
    bob.prints("hello\n").prints("again\n");
}

#[test]
fn relay_whose_tcp_port_is_taken_warns_and_serves() {
    let mut net = Net::new(3);
    let other = TcpListener::bind(net.address(1)).unwrap();
    net.start(1..=3);
    net.send("--wait all hello").exits(0);
    let mut relay = net.take(1);
    relay.says("cannot be bound");
    drop(other);
    relay.says("is now bound too");
}

#[cfg(target_os = "linux")]
#[test]
fn tcp_connections_cannot_take_a_relays_last_file_descriptors() {
    use std::net::TcpStream;

    use rustix::process::{Resource, Rlimit, prlimit};

    let mut net = Net::new(3).started();
    let mut relay = net.take(1);
    let pid = relay.pid();
    let allow = |files| {
        let limit = Rlimit { current: Some(files), maximum: Some(100) };
        prlimit(Some(pid), Resource::Nofile, limit).unwrap();
    };
    let connect = |_| TcpStream::connect(net.address(1)).unwrap();

    // With no descriptor at all, they wait in the kernel and QUIC goes on.
    net.send("--wait all first").exits(0);
    allow(3);
    let _idle: Vec<_> = (0..120).map(connect).collect();
    net.send("--wait all second").exits(0);
    allow(100);
    relay.says("their share of the limit on open files");
    net.send("--wait all third").exits(0);
}
