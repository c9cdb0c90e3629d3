//! A served command's output as a stream, and calls that are given up, left and rejoined.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    thread,
    time::Duration,
};

use mirrornet_harness::{Net, random_bytes, until, until_ended};
use rustix::process::Signal;

use super::{HANG, request, serve, take_pids};

const AWAIT_GO: &str = "until [ -e go ]; do sleep 0.02; done";

#[test]
fn output_comes_while_the_command_runs_and_its_failure_ends_the_stream() {
    let net = Net::new(3).started();
    // The first write ends in the middle of a character.
    let script = format!(r"printf 'one \303'; {AWAIT_GO}; printf '\251'; exit 7");
    let _bob = serve(&net, "--format text", &script);
    let mut caller = request(&net, "--stream x").start();
    assert_eq!(caller.prints("one ").text(), "one ");
    net.write("go", "");
    assert_eq!(caller.exits(1).says("exit status: 7").text(), "one é");
}

#[test]
fn json_is_streamed_as_a_value_on_each_line() {
    let net = Net::new(3).started();
    let _bob = serve(&net, "--format json", "cat");
    let stream = |words| request(&net, words).input("1\n\n[ 2 ]\n3").exits(0);
    assert_eq!(stream("--stream").text(), "1\n[2]\n3\n");
    let chunks = stream("--stream --json").json();
    assert_eq!(Vec::from_iter(chunks.iter().map(|chunk| &chunk["payload"])), ["1", "[2]", "3"]);
}

#[test]
fn command_waits_for_a_slow_reader_past_its_timeout_and_max_message() {
    let net = Net::new(3).with("[limits]\nmax_message = 50000").started();
    let output = random_bytes(3 << 20);
    net.write("output", &output);
    let _bob = serve(&net, "--timeout 5s", "cat output; touch ended");
    let mut caller = request(&net, "--stream x").piped().start();
    let mut pipe = caller.pipe();
    let mut read = vec![0];
    pipe.read_exact(&mut read).unwrap();
    // Nothing shows that the command is waiting, so it gets time to finish or to be timed out.
    thread::sleep(Duration::from_millis(5500));
    assert!(!net.path("ended").exists());
    pipe.read_to_end(&mut read).unwrap();
    caller.exits(0);
    assert!(read == output);
}

#[test]
fn silent_command_times_out_in_mid_stream() {
    let net = Net::new(3).started();
    let _bob = serve(&net, "--timeout 1s", "echo one; sleep 300");
    until("a command that starts within its timeout", || {
        let mut caller = request(&net, "--stream x").exits(1);
        caller.says("did not write anything within 1s").text() == "one\n"
    });
}

#[test]
fn caller_that_gives_up_ends_the_command_and_its_children_gently() {
    let net = Net::new(3).started();
    let script = format!("trap 'sleep 0.1; echo >> told; exit 1' TERM; echo one; {HANG}");
    let mut bob = serve(&net, "", &script);
    for (words, signal) in [("x", Signal::INT), ("x --stream", Signal::TERM)] {
        let caller = request(&net, words).start();
        let pids = take_pids(&net, "pids");
        caller.signal(signal);
        caller.exits(1).says("interrupted");
        pids.into_iter().for_each(until_ended);
    }
    // A key does not keep a call running that nobody reads.
    for words in ["x --stream", "x --stream --idempotency-key k"] {
        let mut caller = request(&net, words).piped().start();
        let pids = take_pids(&net, "pids");
        BufReader::new(caller.pipe()).read_line(&mut String::new()).unwrap();
        caller.exits(0);
        pids.into_iter().for_each(until_ended);
    }
    bob.says_times("was cancelled", 4);
    assert_eq!(net.read("told"), "\n".repeat(4));
    assert!(!bob.log().contains("failed"), "{}", bob.log());
}

#[test]
fn callers_timeout_ends_the_command() {
    let net = Net::new(3).started();
    let _bob = serve(&net, "", &format!("echo one; {HANG}"));
    until("a chunk within the timeout", || {
        let caller = net.mirror("request --as alice --to bob/job --stream --timeout 1s x");
        caller.exits(3).text() == "one\n"
    });
    take_pids(&net, "pids").into_iter().for_each(until_ended);
}

#[test]
fn caller_with_a_key_rejoins_its_stream_however_it_ended() {
    const KEYED: &str = "--stream --idempotency-key job-42 x";
    let net = Net::new(3).started();
    let script = "echo >> runs; for word in one two three four; do
        echo $word; until [ -e $word ]; do sleep 0.02; done
    done";
    let _bob = serve(&net, "", script);

    let mut first = request(&net, KEYED).start();
    first.prints("one\n").signal(Signal::TERM);
    first.exits(1).says("rejoin");
    net.write("one", "");
    // A chunk that cannot be written is not finished with.
    let full = File::create("/dev/full").unwrap();
    request(&net, KEYED).stdout(full).exits(1).says("cannot write");
    let impatient = net.mirror("request --as alice --to bob/job --timeout 300ms").args(KEYED);
    let mut output = impatient.exits(3).says("rejoin").text();

    net.write("two", "");
    let mut killed = request(&net, KEYED).start();
    output += &killed.prints("three\n").text();
    assert_eq!(output, "two\nthree\n");
    drop(killed);

    net.write("three", "");
    net.write("four", "");
    // What was written just before a SIGKILL may come again.
    let rest = request(&net, KEYED).exits(0).text();
    assert!(rest.ends_with("four\n") && "two\nthree\nfour\n".ends_with(&rest), "{rest:?}");
    request(&net, KEYED).exits(5).says("already ended");
    assert_eq!(net.read("runs"), "\n");
}
