//! Several `mirror serve` at one address, all started from one folder.

use std::fs;

use mirrornet_harness::{Net, Process, numbered, until, until_ended};
use rustix::process::{Signal, kill_process};

use super::{HANG, request, serve, take_pids};

/// Waits for the file `go`, and answers with its input.
const WHEN_TOLD: &str = "echo $PPID > pids.new; mv pids.new pids
    until [ -e go ]; do sleep 0.02; done; cat";

/// Starts a worker, which also answers the request `who` with its process id. It returns once that
/// worker has answered.
fn worker(net: &Net, options: &str, script: &str) -> Process {
    let script = format!("[ \"$MIRROR_HEADERS\" = '{{}}' ] || exec echo $PPID; {script}");
    let worker = serve(net, &format!("--shared --concurrency 1 {options}"), &script);
    let pid = worker.pid().as_raw_pid().to_string();
    until("it to join", || request(net, "--header ask=who x").exits(0).text().trim() == pid);
    worker
}

/// Takes out the worker whose command has written its parent's id to `pids`.
fn busy(net: &Net, workers: &mut Vec<Process>) -> Process {
    let pid = take_pids(net, "pids")[0];
    workers.remove(workers.iter().position(|it| it.pid() == pid).unwrap())
}

fn send(net: &Net, words: &str) -> mirrornet_harness::Command {
    net.mirror("send --as alice --to bob/job").args(words)
}

fn dead_letter(net: &Net) -> serde_json::Value {
    let mut letters = Vec::new();
    until("a dead letter", || {
        letters = net.mirror("dead list --as bob --json").exits(0).json();
        !letters.is_empty()
    });
    letters.remove(0)
}

#[test]
fn rolling_deploy_under_load_repeats_nothing() {
    let net = Net::new(3).started();
    let script = "read -r task; echo $task >> begun; sleep 0.05; echo $task >> done";
    let start = || serve(&net, "--shared --concurrency 1", script);
    let workers = [(); 4].map(|()| start());
    let sender =
        send(&net, "--lines --wait delivered --timeout 2m").input(numbered(0..300)).start();
    let lines = |file| fs::read_to_string(net.path(file)).unwrap_or_default().lines().count();
    let _replacements = workers.map(|old| {
        let before = lines("done");
        until("progress", || lines("done") >= (before + 20).min(300));
        old.stop();
        start()
    });
    sender.exits(0);
    assert_eq!((lines("begun"), lines("done")), (300, 300));
}

#[test]
fn of_four_that_do_not_share_one_works_and_three_say_that_they_stand_by() {
    let net = Net::new(3).started();
    let mut servers: Vec<_> = (0..4).map(|_| serve(&net, "", "cat; echo")).collect();
    let stands_by = |server: &Process| server.log().contains("this one stands by");
    until("three standbys", || servers.iter().filter(|it| stands_by(it)).count() == 3);
    send(&net, "--lines --wait delivered").input(numbered(0..20)).exits(0);
    servers.sort_by_key(Process::written);
    assert_eq!(servers.pop().unwrap().stop().text(), numbered(0..20));
    send(&net, "--wait delivered next").exits(0);
    let next = servers.iter_mut().find(|it| it.written() > 0).unwrap();
    assert_eq!(next.says("this consumer has taken over").text(), "next\n");
}

#[test]
fn stopped_worker_finishes_what_it_holds_and_takes_nothing_new() {
    let net = Net::new(3).started();
    let mut worker = serve(&net, "--shared", WHEN_TOLD);
    let held = request(&net, "held").start();
    take_pids(&net, "pids");
    worker.signal(Signal::TERM);
    worker.says("giving 1 attempt up to 20s to finish");
    send(&net, "new").exits(0);
    net.write("go", "");
    assert_eq!(held.exits(0).text().trim(), "held");
    assert_eq!(worker.exits(0).text(), "");
    assert_eq!(net.recv("--inbox job --count 1").exits(0).text(), "new\n");
}

#[test]
fn drain_ends_at_its_limit_or_at_a_second_signal() {
    let net = Net::new(3).started();
    send(&net, "task").exits(0);
    let worker = serve(&net, "--shared --drain 200ms", HANG);
    let pids = take_pids(&net, "pids");
    worker.stop().says("stopping 1 attempt that did not finish in 200ms");
    pids.into_iter().for_each(until_ended);

    let script = format!("echo $MIRROR_ATTEMPT; {HANG}");
    let mut worker = serve(&net, "--shared --drain 1h", &script);
    let pids = take_pids(&net, "pids");
    until("it to exit", || {
        worker.signal(Signal::INT);
        !worker.is_running()
    });
    assert_eq!(worker.exits(1).text(), "1\n");
    pids.into_iter().for_each(until_ended);
}

#[test]
#[cfg(target_os = "linux")]
fn command_that_exits_0_on_a_signal_to_every_process_has_not_finished() {
    let net = Net::new(3).started();
    send(&net, "task").exits(0);
    let worker = serve(&net, "--shared", &format!("trap 'exit 0' TERM; sleep 0.5; {HANG}"));
    take_pids(&net, "pids");
    let pid = worker.pid().as_raw_pid();
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    worker.signal(Signal::TERM);
    for child in children.split_whitespace() {
        let child = rustix::process::Pid::from_raw(child.parse().unwrap()).unwrap();
        kill_process(child, Signal::TERM).unwrap();
    }
    worker.exits(0).says("was interrupted, and is kept");
    assert_eq!(net.recv("--inbox job --count 1").exits(0).text(), "task\n");
}

#[test]
fn command_whose_task_went_to_another_is_ended_and_settles_nothing() {
    let net = Net::new(3).started();
    let script = format!("echo $MIRROR_ATTEMPT; {WHEN_TOLD}");
    let mut workers = vec![worker(&net, "", &script), worker(&net, "", &script)];
    let mut sender = send(&net, "--wait delivered --timeout 2m task").start();
    let mut paused = busy(&net, &mut workers);
    paused.signal(Signal::STOP);
    let mut other = busy(&net, &mut workers);
    paused.signal(Signal::CONT);
    paused.says("was cancelled, and its command has ended");
    assert!(!paused.stop().log().contains("failed"));
    assert!(sender.is_running());
    net.write("go", "");
    sender.exits(0);
    other.prints("task");
}

#[test]
fn failures_are_counted_across_workers_and_a_dead_letter_can_be_retried() {
    let net = Net::new(3).started();
    let script = "echo $MIRROR_ATTEMPT >> attempts; [ -e fixed ]";
    let _workers = [(); 2].map(|()| worker(&net, "--attempts 3", script));
    send(&net, "task").exits(0);
    assert_eq!(dead_letter(&net)["attempts"], 3);
    net.write("fixed", "");
    net.mirror("dead retry --as bob --all").exits(0);
    until("the retry", || net.read("attempts") == "1\n2\n3\n1\n");
}

#[test]
fn task_that_kills_its_workers_becomes_a_dead_letter() {
    let net = Net::new(3).started();
    // The others may not hear that a leader had it, so that can cost one worker more.
    let _workers = [(); 4].map(|()| worker(&net, "--attempts 2", "kill -KILL $PPID"));
    send(&net, "poison").exits(0);
    let letter = dead_letter(&net);
    assert!(letter["reason"].as_str().unwrap().contains("killed or crashed"), "{letter}");
    assert_eq!(letter["attempts"], 2);
}

#[test]
fn stream_that_loses_its_worker_ends_with_an_error() {
    let net = Net::new(3).started();
    let script = format!("echo first; {WHEN_TOLD}");
    let mut workers = vec![worker(&net, "", &script), worker(&net, "", &script)];
    let mut caller = request(&net, "--stream last").start();
    caller.prints("first");
    drop(busy(&net, &mut workers));
    assert!(!caller.wait().success());
    assert_eq!(caller.text(), "first\n");
}

#[test]
fn caller_that_gives_up_ends_the_command_on_any_worker() {
    let net = Net::new(3).started();
    let workers = [(); 2].map(|()| worker(&net, "", HANG));
    let calls = [(); 2].map(|()| (request(&net, "x").start(), take_pids(&net, "pids")));
    for (caller, pids) in calls {
        caller.signal(Signal::INT);
        pids.into_iter().for_each(until_ended);
    }
    for mut worker in workers {
        worker.says("was cancelled");
    }
}

#[test]
fn message_released_from_quarantine_is_delivered_once() {
    for options in ["--shared", ""] {
        let net = Net::new(3);
        net.add_to_entry("bob", "quarantine = { hold_up_to = 'supervisor' }");
        let net = net.started();
        // Each consumer looks for releases several times while a command runs.
        let script = "echo $(cat) >> runs; sleep 0.5";
        let servers = [(); 3].map(|()| serve(&net, options, script));
        let list = || net.mirror("quarantine list --as bob --json").exits(0).json();
        for task in ["one", "two", "three"] {
            let sent = send(&net, "--wait delivered --json").arg(task).exits(0).json().remove(0);
            net.mirror("quarantine release --as bob").arg(sent["id"].as_str().unwrap()).exits(0);
            until("it to be settled", || list().is_empty());
        }
        drop(servers.map(Process::stop));
        assert_eq!(net.read("runs"), "one\ntwo\nthree\n");
    }
}

#[test]
fn receivers_share_the_messages() {
    let net = Net::new(3).started();
    let receivers = [(); 3].map(|()| net.recv("--shared --count 10").start());
    net.send("--lines").input(numbered(0..30)).exits(0);
    let texts = receivers.map(|it| it.exits(0).text()).concat();
    let numbers = texts.lines().map(|line| line.trim_start_matches("message ").parse().unwrap());
    let mut got: Vec<usize> = numbers.collect();
    got.sort_unstable();
    assert!(got.into_iter().eq(0..30));
}
