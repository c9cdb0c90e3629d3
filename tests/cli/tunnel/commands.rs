//! `tunnel serve -- COMMAND`, which runs a process for each connection.

use std::path::Path;

use mirrornet_harness::{Net, Process, random_bytes, until, until_ended};
use rustix::process::{Pid, Signal};

use crate::support::tunnel::{LONG_TIMEOUT, TunnelListener, past_two_liars, serve_script, stdio};

/// It ignores SIGTERM and its input, and prints its own id and that of a child.
const STUBBORN: &str = "trap '' TERM; sleep 600 & echo $$ $! ready; wait";

fn started(net: &Net) -> (Process, Vec<Pid>) {
    let mut client = stdio(net, "sh").open_input().start();
    let text = client.prints("ready").text();
    let ids = text.split(' ').filter_map(|id| Pid::from_raw(id.parse().ok()?));
    (client, ids.collect())
}

fn is_reaped(pid: Pid) -> bool {
    !Path::new(&format!("/proc/{}", pid.as_raw_pid())).exists()
}

#[test]
fn bytes_cross_unchanged_and_the_end_of_the_input_reaches_the_command() {
    past_two_liars(|net| {
        let _server = serve_script(net, LONG_TIMEOUT, "echo noise >&2; cat; printf end");
        let bytes = random_bytes(1_500_000);
        let client = stdio(net, "sh").arg("--verbose").input(&bytes).exits(0);
        assert!(client.bytes() == [&bytes[..], b"end"].concat());
    });
}

#[test]
fn a_command_is_told_its_caller_and_nothing_stale_or_secret() {
    let net = Net::new(3);
    net.add_to_entry("alice", "tier = 'privileged'");
    let net = net.started();
    let script =
        "echo $MIRROR_FROM $MIRROR_TO $MIRROR_TIER $MIRROR_DERIVED_FROM $MIRROR_ID $MIRROR_KEY";
    let server = net.mirror("tunnel serve --as bob --inbox sh --allow alice -- sh -c").arg(script);
    let server = server.env("MIRROR_ID", "stale").env("MIRROR_KEY", net.read("keys/bob.key"));
    let _server = server.start();
    let told = stdio(&net, "sh").env("MIRROR_FROM", "carol").exits(0).text();
    assert_eq!(told, "alice bob/sh privileged privileged:connection from alice\n");
    let told = stdio(&net, "sh").env("MIRROR_DERIVED_FROM", "untrusted:web").exits(0).text();
    assert_eq!(told, "alice bob/sh untrusted untrusted:connection from alice\n");
}

#[test]
fn the_commands_exit_ends_the_connection_and_says_whether_it_was_clean() {
    let net = Net::new(3).started();
    let script = "read code; sleep 600 & echo bye; exec >&-; exit $code";
    let mut server = serve_script(&net, LONG_TIMEOUT, script);
    for (code, exit) in [(0, 0), (7, 1)] {
        let mut client = stdio(&net, "sh").open_input().start();
        client.write(&format!("{code}\n"));
        until("an exit with the input still open", || !client.is_running());
        let client = client.exits(exit);
        assert_eq!(client.text(), "bye\n");
        assert_eq!(client.log().contains("its command failed"), exit == 1);
    }
    server.says("failed for alice (exit status: 7)");

    let listener = TunnelListener::start(&net, &format!("--as alice --to bob/sh {LONG_TIMEOUT}"));
    assert_eq!(listener.connect().send("0\n").rest(), "bye\n");
    assert_eq!(listener.connect().send("7\n").is_reset(), b"bye\n");
}

#[test]
fn output_is_whole_though_the_command_leaves_its_input_unread() {
    let net = Net::new(3).started();
    let _server = serve_script(&net, LONG_TIMEOUT, "head -c 700000 /dev/zero");
    assert_eq!(stdio(&net, "sh").input(random_bytes(3_000_000)).exits(0).written(), 700_000);
}

#[test]
fn a_reset_never_looks_like_the_end_of_the_input() {
    let net = Net::new(3).started();
    let script = "trap '' TERM; echo $$ ready; cat; touch committed";
    let _server = serve_script(&net, LONG_TIMEOUT, script);
    let (mut client, ids) = started(&net);
    client.signal(Signal::TERM);
    client.says("interrupted");
    client.exits(1);
    until("the command to be reaped", || is_reaped(ids[0]));
    assert!(!net.path("committed").exists());
}

#[test]
fn commands_end_with_their_server_however_it_ends() {
    let net = Net::new(3).started();
    let server = serve_script(&net, LONG_TIMEOUT, STUBBORN);
    let (client, ids) = started(&net);
    server.stop();
    assert!(is_reaped(ids[0]));
    until_ended(ids[1]);
    client.exits(1).says("the other end closed it");

    let server = serve_script(&net, LONG_TIMEOUT, STUBBORN);
    let (_client, ids) = started(&net);
    drop(server);
    ids.into_iter().for_each(until_ended);
}

#[test]
fn each_agent_has_its_own_limit_and_a_killed_caller_frees_its_place() {
    let net = Net::new(3).started();
    let _server = serve_script(&net, "--allow carol --max-connections 1 --timeout 8s", STUBBORN);
    let (client, ids) = started(&net);
    stdio(&net, "sh").exits(5).says("as many open as it allows");
    net.mirror("tunnel stdio --as carol --to bob/sh").args(LONG_TIMEOUT).start().prints("ready");
    drop(client);
    until("the command to be reaped", || is_reaped(ids[0]));
    until_ended(ids[1]);
    started(&net);
}

#[test]
fn a_command_that_cannot_start_is_named_to_its_caller() {
    let net = Net::new(3).started();
    net.shell("echo '#!/no/such/shell' > tool; chmod +x tool").exits(0);
    let mut server = net.mirror("tunnel serve --as bob --inbox sh --allow alice -- ./tool").start();
    stdio(&net, "sh").exits(1).says("bob/sh cannot start its command");
    server.says("cannot run \"./tool\" for alice");
}
