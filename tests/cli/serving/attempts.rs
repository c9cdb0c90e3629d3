//! Only finished work settles a message: attempts, dead letters and `mirror dead`.

use std::{fs, sync::Mutex, time::Duration};

use mirrornet::{Agent, HandlerError, InboxOptions, Payload, RequestError, ServeOptions};
use mirrornet_common::{Content, Digest, OriginalMessage, Timestamp};
use mirrornet_harness::{Command, Net, numbered, until, until_async, until_ended};
use mirrornet_sender::LaneExt;
use rustix::process::{Signal, kill_process};
use serde_json::Value;

use super::{HANG, serve, take_pids};

const ECHO: &str = r#"echo "$MIRROR_FROM $MIRROR_ATTEMPT $(cat)""#;

#[test]
fn broken_command_destroys_no_mail() {
    let net = Net::new(3).started();
    send(&net, "alice", "--lines").input(numbered(0..50)).exits(0);
    let mut bob = net.mirror("serve --as bob --inbox job -- false").start();
    bob.says("attempt 2 at message");
    bob.stop();
    let dead = dead(&net, "list").len();
    let waiting = net.recv(&format!("--inbox job --count {} --timeout 1m", 50 - dead)).exits(0);
    assert_eq!(waiting.text(), numbered(dead..50));
}

#[test]
fn failing_message_is_tried_again_and_then_kept_without_the_state_directory() {
    let net = Net::new(3).started();
    let script = format!("set -- $({ECHO}); echo $@; test $3 != bad");
    let id = send(&net, "alice", "--json bad").exits(0).json()[0]["id"].clone();
    let mut bob = serve(&net, "--attempts 3", &script);
    send(&net, "alice", "--wait delivered good").exits(0);
    assert_eq!(bob.prints("good").text(), "alice 1 bad\nalice 2 bad\nalice 3 bad\nalice 1 good\n");
    drop(bob);
    fs::remove_dir_all(net.path("state/bob")).unwrap();

    let [letter] = &dead(&net, "list")[..] else { panic!("there is not one letter") };
    assert_eq!([&letter["id"], &letter["from"]], [&id, &"alice".into()]);
    assert_eq!(letter["attempts"], 3);
    assert_eq!(letter["reason"], "the command failed (exit status: 1)");
    assert_eq!(dead(&net, &format!("show {}", id.as_str().unwrap()))[0]["payload"], "bad");
    assert_eq!(dead(&net, "list --inbox other").len(), 0);
}

#[test]
fn retried_letters_keep_their_sender_id_and_order_and_discarded_ones_are_gone() {
    let net = Net::new(3).started();
    let bob = serve(&net, "--attempts 1", "false");
    let sent = send(&net, "alice", "--lines --json --wait delivered").input("a\nb\nc\nd\n");
    let sent = sent.exits(0).json();
    let ids: Vec<&str> = sent.iter().map(|sent| sent["id"].as_str().unwrap()).collect();
    bob.stop();

    net.mirror("dead discard --as bob").exits(2).says("--all");
    net.mirror("dead discard --as bob nonsense").arg(ids[1]).exits(2).says("nonsense");
    net.mirror("dead retry --as bob --all").exits(0).says("sent 3 dead letters back");
    assert_eq!(dead(&net, "list").len(), 0);
    let mut bob = serve(&net, "--allow alice", &format!("echo $MIRROR_ID $({ECHO})"));
    let expected = format!("{} alice 1 a\n{} alice 1 c\n{} alice 1 d\n", ids[0], ids[2], ids[3]);
    assert_eq!(bob.prints("1 d").text(), expected);
}

#[test]
fn retried_letter_meets_the_guard_as_its_first_senders_and_is_no_repeat() {
    let net = Net::new(3);
    net.add_to_entry("alice", "tier = \"untrusted\"");
    let bob = "tier = \"supervisor\"\nmay_send_to = []\nmay_receive_from = [\"alice\"]";
    net.add_to_entry("bob", &format!("{bob}\nquarantine = {{ hold_up_to = \"untrusted\" }}"));
    let net = net.started();
    let mut bob = serve(&net, "--attempts 1", "test -e mended && echo $MIRROR_FROM $MIRROR_TIER");
    let sent = send(&net, "alice", "--json --wait delivered hello").exits(0).json();
    let id = sent[0]["id"].as_str().unwrap();
    net.mirror("quarantine release --as bob").arg(id).exits(0);
    bob.says("is a dead letter");
    net.write("mended", "");

    net.mirror("dead retry --as bob").arg(id).exits(0);
    until("the letter to be held again", || {
        net.mirror("quarantine list --as bob").exits(0).text().contains(&format!("{id}  held"))
    });
    assert_eq!(bob.text(), "");
    net.mirror("quarantine release --as bob").arg(id).exits(0);
    bob.prints("alice untrusted");
}

#[test]
fn letter_that_is_refused_on_its_way_back_is_a_dead_letter_again() {
    let net = Net::new(3).started();
    let bob = serve(&net, "--attempts 1", "false");
    send(&net, "alice", "--wait delivered hello").exits(0);
    bob.stop();
    for (option, why) in [
        ("--min-tier supervisor", "the guard refused it"),
        ("--allow carol", "does not serve alice"),
        ("--scope search", "does not hold search"),
    ] {
        net.mirror("dead retry --as bob --all").exits(0);
        let mut bob = serve(&net, option, "true");
        bob.says("is a dead letter").signal(Signal::TERM);
        bob.exits(0);
        let letters = dead(&net, "show --all");
        assert_eq!((letters.len(), &letters[0]["payload"]), (1, &"hello".into()));
        assert!(letters[0]["reason"].as_str().unwrap().contains(why), "{letters:?}");
    }
}

#[test]
fn retried_letter_takes_no_further_step_of_its_grant() {
    let net = Net::new(3);
    net.add_to_entry("carol", "holds = [\"search\"]");
    net.add_to_entry("alice", "may_hold = [\"search\"]");
    let net = net.started();
    let grant = net.mirror("grant issue --as carol --to alice --scope search --steps 1").exits(0);
    let mut bob = serve(&net, "--attempts 1 --scope search", "test -e mended && cat");
    send(&net, "alice", "--wait delivered hello --grant").arg(grant.text().trim()).exits(0);
    net.write("mended", "");
    net.mirror("dead retry --as bob --all").exits(0);
    bob.prints("hello");
}

#[test]
fn message_that_kills_its_server_takes_no_other_with_it() {
    let net = Net::new(3).started();
    send(&net, "carol", "healthy").exits(0);
    let bob = serve(&net, "--attempts 2", "touch $MIRROR_FROM; sleep 300");
    send(&net, "alice", "poison").exits(0);
    until("both to run", || net.path("alice").exists() && net.path("carol").exists());
    drop(bob);
    // Side by side, alice's would end the server before carol's had finished.
    let script = "test $MIRROR_FROM = alice && kill -9 $PPID; sleep 1; touch finished";
    until("a dead letter, and the healthy message", || {
        let mut bob = serve(&net, "--attempts 2", script);
        let is_done = || net.path("finished").exists() && dead(&net, "list").len() == 1;
        until("an end", || !bob.is_running() || is_done() || dead(&net, "list").len() > 1);
        assert!(dead(&net, "list").iter().all(|letter| letter["from"] == "alice"));
        is_done()
    });
}

#[tokio::test]
async fn no_other_agent_can_pass_its_message_off_as_a_dead_letter() {
    let net = Net::new(3).started();
    let sent = send(&net, "alice", "--json real").exits(0).json();
    let carol = Agent::connect(net.topology(), "carol").await.unwrap();
    let bob = Agent::connect(net.topology(), "bob").await.unwrap();
    let inbox = bob.inbox_with(job()).await.unwrap();
    let id = inbox.recv().await.unwrap().id();
    assert_eq!(sent[0]["id"], id.to_string());
    let original = OriginalMessage {
        id,
        inbox: None,
        sent_at: Timestamp(0),
        digest: Digest([0; 32]),
        attempts: 1,
        reason: "".into(),
    };
    let content = Content { original: Some(original.into()), ..Payload::from("forged").into() };
    for to in ["bob/job", "bob/dead-letters"] {
        let lane = carol.lane(to, Default::default()).unwrap();
        lane.submit_content(content.clone()).await.unwrap().await.unwrap();
    }
    assert_eq!(inbox.recv().await.unwrap().sender(), "carol");
    assert!(bob.dead_letters().await.unwrap().next().await.unwrap().is_none());
}

#[test]
fn original_stays_while_its_senders_dead_letters_are_full() {
    let net = Net::new(3).with("[limits]\nmailbox_rounds = 2\nmax_message = 1000").started();
    let mut bob = serve(&net, "--attempts 1", "false");
    for word in ["a", "b"] {
        send(&net, "alice", "--wait delivered").arg(word).exits(0);
    }
    send(&net, "alice", "c").exits(0);
    bob.says("stays unacknowledged");
    send(&net, "carol", "--wait delivered d").exits(0);
    bob.stop();
    assert_eq!(dead(&net, "list").len(), 3);
    assert_eq!(net.recv("--inbox job --count 1 --timeout 1m").exits(0).text(), "c\n");
}

#[test]
fn signal_to_the_server_and_its_command_together_is_no_attempt() {
    let net = Net::new(3).started();
    send(&net, "alice", "job").exits(0);
    let caller = net.mirror("request --as carol --to bob/job --timeout 2m question").start();
    let script = "echo $$ > $MIRROR_FROM.new; mv $MIRROR_FROM.new $MIRROR_FROM; exec sleep 300";
    for _ in 0..4 {
        let bob = serve(&net, "--attempts 1", script);
        let commands = ["alice", "carol"].map(|sender| take_pids(&net, sender));
        // The commands go first, which is the harder order.
        commands.iter().flatten().for_each(|&pid| kill_process(pid, Signal::TERM).unwrap());
        bob.stop();
    }
    let mut bob = serve(&net, "", ECHO);
    assert_eq!(caller.exits(0).text(), "carol 1 question\n");
    bob.prints("alice 1 job");
}

#[test]
fn killed_server_leaves_no_command_and_the_attempt_counts() {
    let net = Net::new(3).started();
    send(&net, "alice", "job").exits(0);
    let bob = serve(&net, "", HANG);
    let pids = take_pids(&net, "pids");
    drop(bob);
    pids.into_iter().for_each(until_ended);
    serve(&net, "", ECHO).prints("alice 2 job");
}

#[test]
fn server_whose_output_has_lost_its_reader_stops_and_keeps_the_mail() {
    let net = Net::new(3).started();
    let mut bob = net.mirror("serve --as bob --inbox job --attempts 1 -- cat").piped().start();
    drop(bob.pipe());
    send(&net, "alice", "kept").exits(0);
    bob.exits(1).says("nothing reads standard output");
    assert_eq!(net.recv("--inbox job --count 1 --timeout 1m").exits(0).text(), "kept\n");
}

#[test]
fn reply_does_not_wait_for_what_its_command_left_running() {
    let net = Net::new(3).started();
    let _bob = serve(&net, "", "echo done; sleep 300 & exit 0");
    let request = net.mirror("request --as alice --to bob/job --timeout 1m hello");
    assert_eq!(request.exits(0).text(), "done\n");
}

#[test]
fn one_senders_plain_messages_are_served_in_order() {
    let net = Net::new(3).started();
    send(&net, "alice", "--lines").input(numbered(0..200)).exits(0);
    let mut bob = serve(&net, "", "read line; case $line in *7) sleep 0.02;; esac; echo $line");
    assert_eq!(bob.prints("message 199").text(), numbered(0..200));
}

#[test]
fn strict_lane_never_skips_a_failing_message() {
    let net = Net::new(3).started();
    send(&net, "alice", "--strict --lines").input("a\nb\n").exits(0);
    let script = format!("{ECHO}; test $MIRROR_ATTEMPT = 2");
    let mut bob = serve(&net, "--attempts 1", &script);
    assert_eq!(bob.prints("2 b").text(), "alice 1 a\nalice 2 a\nalice 1 b\nalice 2 b\n");
}

#[test]
fn held_request_that_is_released_after_its_expiry_is_not_handled() {
    let net = Net::new(3);
    net.add_to_entry("bob", "quarantine = { hold_up_to = \"supervisor\" }");
    let net = net.started();
    let mut bob = serve(&net, "", ECHO);
    let held = || net.mirror("quarantine list --as bob --json").exits(0).json();
    until("a request to be held", || {
        net.mirror("request --as alice --to bob/job --timeout 1s late").exits(3);
        !held().is_empty()
    });
    send(&net, "alice", "--wait delivered plain").exits(0);
    bob.stop();
    for held in held() {
        net.mirror("quarantine release --as bob").arg(held["id"].as_str().unwrap()).exits(0);
    }
    bob = serve(&net, "", "cat >> handled");
    bob.says("expired undelivered");
    until("all to be settled", || held().is_empty());
    assert_eq!(net.read("handled"), "plain");
}

#[test]
fn dead_letters_cannot_be_listed_without_a_majority() {
    let mut net = Net::new(3).started();
    net.kill(1..=2);
    net.mirror("dead list --as bob --timeout 300ms").exits(3).says("no majority");
}

#[tokio::test]
async fn rust_handler_answers_fails_panics_and_is_tried_again() {
    let net = Net::new(3).started();
    let alice = Agent::connect(net.topology(), "alice").await.unwrap();
    let bob = Agent::connect(net.topology(), "bob").await.unwrap();
    let attempts = Mutex::new(Vec::new());
    let inbox = bob.inbox_with(job().attempts(2)).await.unwrap();
    let serving = inbox.serve(ServeOptions::default(), async |message| {
        match message.payload().as_str().unwrap() {
            "panic" => panic!("on purpose"),
            "again" => {
                attempts.lock().unwrap().push(message.attempt());
                Err(HandlerError::retry_after(Duration::ZERO, "not yet"))
            }
            number => Ok((2 * number.parse::<u32>()?).to_string()),
        }
    });
    let asking = async {
        alice.send("bob/job", "again").await.unwrap();
        assert_eq!(alice.request("bob/job", "21").await.unwrap().payload().as_str(), Some("42"));
        for (payload, why) in [("x", "invalid digit"), ("panic", "panicked")] {
            let failed = alice.request("bob/job", payload).await;
            assert!(matches!(failed, Err(RequestError::Failed(it)) if it.contains(why)));
        }
        until_async("a dead letter", async || dead(&net, "list").len() == 1).await;
        bob.close().await.unwrap();
    };
    tokio::join!(serving, asking).0.unwrap();
    assert_eq!(*attempts.lock().unwrap(), [1, 2]);
}

fn job() -> InboxOptions {
    InboxOptions::default().name("job".parse().unwrap())
}

fn send(net: &Net, from: &str, words: &str) -> Command {
    net.mirror(&format!("send --as {from} --to bob/job --timeout 2m {words}"))
}

fn dead(net: &Net, words: &str) -> Vec<Value> {
    net.mirror(&format!("dead {words} --as bob --json --timeout 2m")).exits(0).json()
}
