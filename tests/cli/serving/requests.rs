//! Requests to a served command, and how that command is run and ended.

use mirrornet_harness::{Net, random_bytes, until, until_ended};
use rustix::process::Signal;

use super::{HANG, request, serve, take_pids};

#[test]
fn replies_are_exact_while_two_of_five_relays_tamper() {
    let mut net = Net::new(5);
    let _liars = net.start_adversary(&[2, 4], "tamper");
    net.start([1, 3, 5]);
    let mut bob = net.mirror("serve --as bob --inbox job -- cat").start();

    // The largest fills both of the command's pipes.
    let payloads = [0, 1, 2, 3, 1000, 1 << 20].map(random_bytes);
    let callers = payloads.each_ref().map(|payload| request(&net, "").input(payload).start());
    for (caller, payload) in callers.into_iter().zip(payloads) {
        assert!(caller.exits(0).bytes() == payload);
    }
    bob.says("r2 dissented").says("r4 dissented");
    assert!(!net.path("state/alice").exists());
}

#[test]
fn command_is_told_who_asks_and_no_shell_reads_the_payload() {
    let net = Net::new(3).started();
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
    let net = Net::new(3).started();
    let _bob = serve(&net, "--timeout 1s", HANG);
    until("a command that starts within its timeout", || {
        request(&net, "hello").exits(1).says("did not finish within 1s");
        net.path("pids").exists()
    });
    take_pids(&net, "pids").into_iter().for_each(until_ended);
}

#[test]
fn signal_ends_the_commands_and_their_request_is_served_after_a_restart() {
    let net = Net::new(3).started();
    let caller = request(&net, "hello").start();
    let bob = serve(&net, "", HANG);
    until("the command to start", || net.path("pids").exists());
    bob.stop();
    take_pids(&net, "pids").into_iter().for_each(until_ended);

    let _bob = serve(&net, "", "tr a-z A-Z");
    assert_eq!(caller.exits(0).text(), "HELLO");
}

#[test]
fn second_signal_leaves_no_command_that_ignored_the_first() {
    let net = Net::new(3).started();
    let mut bob = serve(&net, "", &format!("trap '' TERM; {HANG}"));
    net.mirror("send --as alice --to bob/job hello").exits(0);
    until("the command to start", || net.path("pids").exists());
    until("the server to end", || {
        bob.signal(Signal::INT);
        !bob.is_running()
    });
    take_pids(&net, "pids").into_iter().for_each(until_ended);
}

#[test]
fn request_is_kept_until_its_reply_is_stored() {
    let mut net = Net::new(3).started();
    let caller = request(&net, "hello").start();
    let bob = serve(&net, "", "touch began; until [ -e go ]; do sleep 0.02; done; touch ended");
    until("the command to start", || net.path("began").exists());
    // The relays had the request before this one, and write it out as they stop.
    net.mirror("send --as alice --to carol --wait all marker").exits(0);
    drop(caller);
    net.stop(1..=3);
    net.write("go", "");
    until("the command to end", || net.path("ended").exists());
    // Nothing shows that bob holds back his acknowledgement, so he gets time to write a wrong one.
    std::thread::sleep(std::time::Duration::from_millis(300));
    drop(bob);

    net.start(1..=3);
    let again = net.recv("--inbox job --count 1 --timeout 60s --output json").exits(0).json();
    assert_eq!(again[0]["payload"], "hello");
    assert!(again[0]["reply_to"].as_str().unwrap().starts_with("alice/replies."));
}

#[test]
fn no_more_commands_run_at_once_than_asked_and_no_fewer() {
    let net = Net::new(3).started();
    // Each takes the first free slot, and stays until it is told to go.
    let script = "for slot in a b none; do mkdir $slot 2>&- && break; done
        until [ -e go ]; do sleep 0.02; done; rmdir $slot; echo $slot";
    let _bob = serve(&net, "--concurrency 2", script);
    let sender = net.mirror("send --as alice --to bob/job --lines --wait delivered --timeout 2m");
    let sender = sender.input("1\n2\n3\n4\n5\n").start();
    until("two commands", || net.path("a").exists() && net.path("b").exists());
    net.mirror("send --as alice --to carol marker").exits(0);
    assert!(!net.path("none").exists());
    net.write("go", "");
    sender.exits(0);
}

#[test]
fn agent_that_is_not_allowed_is_rejected_and_nothing_runs() {
    let net = Net::new(3).started();
    let _bob = serve(&net, "--allow alice", "echo $MIRROR_FROM >> callers");
    let carol = net.mirror("request --as carol --to bob/job --timeout 2m hello");
    carol.exits(5).says("bob/job does not serve carol");
    request(&net, "hello").exits(0);
    assert_eq!(net.read("callers"), "alice\n");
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
