//! Standard streams as shells, supervisors and runtimes hand them over: pipes and sockets that are
//! read in part or never, streams that are closed or non-blocking, and files.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, PipeReader, PipeWriter, Read, Write, pipe},
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::Path,
};

use mirrornet_harness::{
    Command, Net, find_tool, mirror_binary, numbered, random_bytes, report_skipped, until,
};
use rustix::{
    io::{ioctl_fionbio, ioctl_fionread},
    process::Signal,
};

fn with_waiting(messages: usize) -> Net {
    let net = Net::new(1).started();
    net.send("--lines").input(numbered(0..messages)).exits(0);
    net
}

/// Bob's next message, which is missing if all have been acknowledged.
#[track_caller]
fn next_message(net: &Net) -> String {
    net.send("none-was-left").exits(0);
    net.receive(1)
}

/// A pipe that takes nothing more until it is read.
fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = pipe().unwrap();
    ioctl_fionbio(&writer, true).unwrap();
    while writer.write(&[b'\n'; 4096]).is_ok() {}
    ioctl_fionbio(&writer, false).unwrap();
    (reader, writer)
}

#[test]
fn head_takes_the_messages_that_it_prints_and_no_more() {
    let net = with_waiting(50);
    let head = |lines| net.shell(&format!("mirror recv --as bob | head -{lines}"));
    assert_eq!(head(1).exits(0).text(), numbered(0..1));
    assert_eq!(head(3).exits(0).text(), numbered(1..4));
    assert_eq!(next_message(&net), numbered(4..5));
    // It also ends when its reader leaves with the last message.
    assert_eq!(head(46).exits(0).text(), numbered(5..50) + "none-was-left\n");
}

#[test]
fn a_pipe_or_a_socket_that_is_read_in_part_costs_only_the_whole_messages_that_were_read() {
    let sockets = || UnixStream::pair().map(|(ours, theirs)| (ours.into(), theirs.into()));
    let pipes = || pipe().map(|(ours, theirs)| (ours.into(), theirs.into()));
    let line = numbered(0..1).len();
    for bytes in [0, 3, 2 * line + 3] {
        for ends in [pipes(), sockets()] {
            let (ours, theirs): (OwnedFd, OwnedFd) = ends.unwrap();
            let net = with_waiting(50);
            let bob = net.recv("").stdout(theirs).start();
            let mut ours = File::from(ours);
            ours.read_exact(&mut vec![0; bytes]).unwrap();
            until("the next message", || ioctl_fionread(&ours).unwrap() > 0);
            drop(ours);
            bob.exits(0);
            assert_eq!(next_message(&net), numbered(bytes / line..bytes / line + 1));
        }
    }
}

#[test]
fn a_reader_that_takes_nothing_outlasts_neither_a_signal_nor_the_timeout() {
    let net = with_waiting(2);
    let (reader, writer) = pipe().unwrap();
    let bob = net.recv("").stdout(writer).start();
    until("the first message", || ioctl_fionread(&reader).unwrap() > 0);
    bob.stop().says("will come again");

    let (_reader, writer) = full_pipe();
    net.recv("--count 1 --timeout 1s").stdout(writer).exits(3).says("after 0 of 1");
    assert_eq!(next_message(&net), numbered(0..1));
}

#[test]
fn a_file_is_synced_before_its_messages_are_acknowledged() {
    let Some(strace) = find_tool("strace") else { return };
    if !Command::new(&strace, ".").args("-o /dev/null true").succeeds() {
        return report_skipped("leave to trace a process");
    }
    let net = with_waiting(3);
    let failing = "-f -o trace -P out -e trace=fsync,fdatasync -e inject=fsync,fdatasync:error=EIO";
    Command::new(strace, net.dir())
        .args(failing)
        .arg(mirror_binary())
        .args("recv --as bob --count 3")
        .stdout(File::create(net.path("out")).unwrap())
        .exits(1)
        .says("cannot write to standard output");
    assert!(net.read("out").starts_with(&numbered(0..1)));
    assert_eq!(next_message(&net), numbered(0..1));
}

#[test]
fn a_closed_or_full_output_loses_nothing_and_dev_null_discards() {
    let net = with_waiting(2);
    let recv = |to| net.shell(&format!("mirror recv --as bob --count 1 {to}"));
    recv(">&-").exits(2).says("standard output is closed");
    if Path::new("/dev/full").exists() {
        recv(">/dev/full").exits(1).says("cannot write to standard output");
    }
    recv("1<>/dev/null 2>&- <&-").exits(0);
    assert_eq!(next_message(&net), numbered(1..2));
}

#[test]
fn a_closed_input_is_no_empty_message() {
    let net = Net::new(1).started();
    net.shell("mirror send --as alice --to bob <&-").exits(2).says("is closed");
    net.assert_no_mail();
}

#[test]
fn non_blocking_streams_are_waited_for() {
    let net = Net::new(1).started();
    let (input, mut feed) = pipe().unwrap();
    ioctl_fionbio(&input, true).unwrap();
    let mut alice = net.send("--lines --json").stdin(input).start();
    feed.write_all(b"first\n").unwrap();
    alice.prints("stored");
    feed.write_all(b"second\n").unwrap();
    drop(feed);
    alice.exits(0);

    let large = random_bytes(1 << 20);
    net.send("").input(&large).exits(0);
    let (mut reader, output) = pipe().unwrap();
    ioctl_fionbio(&output, true).unwrap();
    let bob = net.recv("--count 3 --output raw").stdout(output).start();
    let bytes: Vec<u8> = BufReader::with_capacity(64, &mut reader).bytes().flatten().collect();
    bob.exits(0);
    assert!(bytes == [b"firstsecond", &large[..]].concat());
}

#[test]
fn commands_work_and_stop_while_nobody_reads_their_log() {
    for format in ["text", "json"] {
        let net = Net::new(1);
        let (_reader, log) = full_pipe();
        let stuck = |words| {
            net.mirror(words).env("MIRROR_LOG_FORMAT", format).stderr(log.try_clone().unwrap())
        };
        let relay = stuck("relay --as r1").start();
        let bob = stuck("serve --as bob -- sh -c").arg("seq 300000 >&2; cat").start();
        let misused = stuck("send --no-such-flag").start();
        let failed = stuck("send --as alice --to nobody hi").start();
        assert_eq!(
            net.mirror("request --as alice --to bob --timeout 100s hi").exits(0).text(),
            "hi"
        );
        misused.exits(2);
        failed.exits(2);
        [&bob, &relay].iter().for_each(|process| process.signal(Signal::TERM));
        bob.exits(0);
        relay.exits(0);
    }
}

#[test]
fn every_line_of_a_log_that_is_read_late_is_there_or_is_counted() {
    let net = Net::new(1).started();
    let (reader, log) = full_pipe();
    let bob = net.mirror("serve -q --as bob -- sh -c").arg("seq 500000 >&2").stderr(log).start();
    net.mirror("request --as alice --to bob --timeout 100s hi").exits(0);
    let mut lines = BufReader::new(reader).lines().map(Result::unwrap);
    let mut seen = 0;
    let dropped: usize = loop {
        let line = lines.next().unwrap();
        match line.strip_prefix("warning: dropped ") {
            Some(rest) => break rest.split(' ').next().unwrap().parse().unwrap(),
            None => seen += usize::from(!line.is_empty()),
        }
    };
    bob.signal(Signal::TERM);
    seen += lines.filter(|line| !line.is_empty()).count();
    // A line that was cut where the gap begins is in both counts.
    assert!(dropped > 0 && (500_000..500_100).contains(&(seen + dropped)), "{seen} + {dropped}");
}

#[test]
fn a_served_command_survives_a_log_whose_reader_has_gone() {
    let net = Net::new(1).started();
    let (_, log) = pipe().unwrap();
    let _bob = net.mirror("serve --as bob -- sh -c").arg("echo note >&2; cat").stderr(log).start();
    assert_eq!(net.mirror("request --as alice --to bob hi").exits(0).text(), "hi");
}

#[test]
fn a_watch_that_is_stopped_short_of_its_count_does_not_claim_success() {
    let net = Net::new(1).started();
    let mut watch = net.mirror("status --as alice --watch --count 2 --interval 1h").start();
    watch.prints("relays are working").signal(Signal::TERM);
    watch.exits(1);
}

#[test]
fn a_command_that_is_being_stopped_never_takes_part_of_its_payload_for_the_whole() {
    let net = Net::new(1).started();
    net.send("").input(random_bytes(1 << 20)).exits(0);
    let script = "trap 'wc -c > size; exit' TERM; echo began >&2; while :; do sleep 1; done";
    let mut bob = net.mirror("serve --as bob -- sh -c").arg(script).start();
    bob.says("began").signal(Signal::TERM);
    bob.exits(0);
    assert_eq!(fs::read_to_string(net.path("size")).unwrap_or_default(), "");
}
