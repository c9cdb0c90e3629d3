//! `mirror request` and `mirror serve`.

use std::{fs, path::Path};

use rustix::process::Signal;

use crate::harness::{Mirror, Net, Process, noise, until};

/// Runs until it is killed, beside a child of its own, and leaves both their ids in `pids`.
const HANG: &str = "sleep 300 & echo $$ $! > pids.new; mv pids.new pids; wait";

#[test]
fn replies_are_exact_while_two_of_five_relays_tamper() {
    let mut net = Net::new(5);
    let mut liars = net.mirror("adversary --as r2,r4 --attack tamper").start();
    net.start([1, 3, 5]);
    liars.says("r2 is listening on").says("r4 is listening on");
    let mut bob = net.mirror("serve --as bob --inbox job -- cat").start();

    // The largest fills both of the command's pipes.
    let payloads = [0, 1, 2, 3, 1000, 1 << 20].map(noise);
    let callers = payloads.each_ref().map(|payload| request(&net, "").input(payload).start());
    for (caller, payload) in callers.into_iter().zip(payloads) {
        assert!(caller.exits(0).bytes() == payload);
    }
    bob.says("r2 dissented").says("r4 dissented");
    assert!(!net.path("state/alice").exists());
}

#[test]
fn command_is_told_who_asks_and_no_shell_reads_the_payload() {
    let net = small();
    let script = r#"echo "$MIRROR_FROM $MIRROR_TO $MIRROR_FORMAT $MIRROR_ID"; cat"#;
    let _bob = serve(&net, "--format text", script);
    let reply = request(&net, "--json --format text").arg("$(touch hit); `touch hit`").exits(0);
    let reply = &reply.json()[0];
    let id = reply["in_reply_to"].as_str().unwrap();
    assert_eq!(reply["payload"], format!("alice bob/job text {id}\n$(touch hit); `touch hit`"));
    assert_eq!([&reply["from"], &reply["format"]], ["bob", "text"]);
    assert!(!net.path("hit").exists());
}

#[test]
fn command_that_goes_wrong_fails_the_request_and_the_server_goes_on() {
    let net = Net::new(3).with("[limits]\nmax_message = 1000").started();
    let script = "read how; case $how in
        fail) echo partial; echo private >&2; exit 7;;
        crash) kill -9 $$;;
        talk) exec yes;;
        prose) echo not json;;
        *) echo '{ \"b\": 1, \"a\": 2 }';;
    esac";
    let mut bob = serve(&net, "--format json", script);
    for (how, why) in [
        ("fail", "exit status: 7"),
        ("crash", "SIGKILL"),
        ("talk", "more than max_message"),
        ("prose", "is not json"),
    ] {
        let mut caller = request(&net, how).exits(1);
        assert_eq!(caller.says(why).text(), "");
        assert!(!caller.log().contains("private"));
    }
    assert_eq!(request(&net, "well").exits(0).text(), r#"{"a":2,"b":1}"#);
    bob.says("private");
}

#[test]
fn hanging_command_is_ended_with_its_children() {
    let net = small();
    let _bob = serve(&net, "--timeout 1s", HANG);
    until("a command that starts within its timeout", || {
        request(&net, "hello").exits(1).says("did not finish within 1s");
        net.path("pids").exists()
    });
    await_their_end(&net.path("pids"));
}

#[test]
fn signal_ends_the_commands_and_their_request_is_served_after_a_restart() {
    let net = small();
    let caller = request(&net, "hello").start();
    let bob = serve(&net, "", HANG);
    until("the command to start", || net.path("pids").exists());
    bob.signal(Signal::TERM);
    bob.exits(0);
    await_their_end(&net.path("pids"));

    let _bob = serve(&net, "", "tr a-z A-Z");
    assert_eq!(caller.exits(0).text(), "HELLO");
}

#[test]
fn second_signal_leaves_no_command_that_ignored_the_first() {
    let net = small();
    let mut bob = serve(&net, "", &format!("trap '' TERM; {HANG}"));
    net.mirror("send --as alice --to bob/job hello").exits(0);
    until("the command to start", || net.path("pids").exists());
    until("the server to end", || {
        bob.signal(Signal::INT);
        !bob.is_running()
    });
    await_their_end(&net.path("pids"));
}

#[test]
fn request_is_kept_until_its_reply_is_stored() {
    let mut net = small();
    let caller = request(&net, "hello").start();
    let bob = serve(&net, "", "touch began; until [ -e go ]; do sleep 0.02; done; touch ended");
    until("the command to start", || net.path("began").exists());
    // This one's `stored` covers the request, which the relays had first.
    net.mirror("send --as alice --to carol --wait all marker").exits(0);
    drop(caller);
    net.kill(1..=3);
    fs::write(net.path("go"), "").unwrap();
    until("the command to end", || net.path("ended").exists());
    std::thread::sleep(std::time::Duration::from_millis(300));
    drop(bob);

    net.start(1..=3);
    let again = net.recv("--inbox job --count 1 --timeout 60s --output json").exits(0).json();
    assert_eq!(again[0]["payload"], "hello");
    assert!(again[0]["reply_to"].as_str().unwrap().starts_with("alice/replies."));
}

#[test]
fn no_more_commands_run_at_once_than_asked_and_no_fewer() {
    let net = small();
    // Each takes the first free seat, and stays until it is told to go.
    let script = "for seat in a b none; do mkdir $seat 2>&- && break; done
        until [ -e go ]; do sleep 0.02; done; rmdir $seat; echo $seat";
    let _bob = serve(&net, "--concurrency 2", script);
    let sender = net.mirror("send --as alice --to bob/job --lines --wait delivered --timeout 2m");
    let sender = sender.input("1\n2\n3\n4\n5\n").start();
    until("two commands", || net.path("a").exists() && net.path("b").exists());
    net.mirror("send --as alice --to carol marker").exits(0);
    assert!(!net.path("none").exists());
    fs::write(net.path("go"), "").unwrap();
    sender.exits(0);
}

#[test]
fn agent_that_is_not_allowed_is_rejected_and_nothing_runs() {
    let net = small();
    let _bob = serve(&net, "--allow alice", "echo $MIRROR_FROM >> callers");
    let carol = net.mirror("request --as carol --to bob/job --timeout 2m hello");
    carol.exits(5).says("bob/job does not serve carol");
    request(&net, "hello").exits(0);
    assert_eq!(fs::read_to_string(net.path("callers")).unwrap(), "alice\n");
}

#[test]
fn mistakes_in_serve_are_caught_before_any_message_is_taken() {
    let net = Net::new(3);
    net.mirror("serve --as bob -- no-such-program").exits(2).says("no-such-program");
    net.mirror("serve --as bob --").arg("tr a b").exits(2).says("sh -c");
    net.mirror("serve --as bob --allow alise -- cat").exits(2).says("no agent named alise");
    net.mirror("serve --as bob --concurrency 0 -- cat").exits(2);
}

#[test]
fn unanswered_request_exits_3_and_says_what_is_missing() {
    let mut net = Net::new(3);
    let ask = |net: &Net| net.mirror("request --as alice --to bob --timeout 300ms hello").exits(3);
    ask(&net).says("no majority").says("mirror up");
    net.start(1..=3);
    until("a connection in time", || ask(&net).log().contains("nobody is receiving"));
}

fn small() -> Net {
    Net::new(3).started()
}

fn serve(net: &Net, options: &str, script: &str) -> Process {
    net.mirror("serve --as bob --inbox job").args(options).args("-- sh -c").arg(script).start()
}

fn request(net: &Net, words: &str) -> Mirror {
    net.mirror("request --as alice --to bob/job --timeout 2m").args(words)
}

/// A zombie has ended, whether or not anybody is there to collect it.
fn await_their_end(pids: &Path) {
    for pid in fs::read_to_string(pids).unwrap().split_whitespace() {
        let stat = || fs::read_to_string(format!("/proc/{pid}/stat"));
        until("a command to end", || stat().ok().is_none_or(|stat| stat.contains(") Z ")));
    }
}
