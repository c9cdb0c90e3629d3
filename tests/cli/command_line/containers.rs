//! What a container gives a command: variables, mounted secrets, a read-only root, and process 1.

use std::fs;

use mirrornet_harness::{Command, Net, report_skipped, until};
use rustix::process::{Pid, Signal, kill_process};

const UNSHARE: &str =
    "unshare --user --map-root-user --mount --pid --fork --kill-child --mount-proc";

/// Whether this user may make namespaces. If not, the test is reported skipped.
fn has_namespaces(net: &Net) -> bool {
    let has_them = net.shell(&format!("{UNSHARE} true")).succeeds();
    if !has_them {
        report_skipped("user namespaces");
    }
    has_them
}

/// Runs a script as process 1, with mounts of its own.
fn contained(net: &Net, script: &str) -> Command {
    net.shell(&format!("exec {UNSHARE} bash -ec \"$0\"")).arg(script)
}

fn children(parent: Pid) -> Vec<Pid> {
    let id = parent.as_raw_pid();
    let listed = fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap();
    listed.split_whitespace().map(|id| Pid::from_raw(id.parse().unwrap()).unwrap()).collect()
}

#[test]
fn variables_stand_for_the_key_and_the_state() {
    let mut net = Net::new(1);
    let [relay, alice, bob] = ["r1", "alice", "bob"].map(|it| net.read(&format!("keys/{it}.key")));
    net.copy("keys/alice.key", "alice.key");
    fs::remove_dir_all(net.path("keys")).unwrap();
    net.start_with([1], |net, r| net.relay(r).env("MIRROR_KEY", &relay).env("MIRROR_STATE", "r"));
    net.send("one").env("MIRROR_KEY", alice.trim()).env("MIRROR_STATE", "a").exits(0);
    net.send("two --key alice.key --state a").env("MIRROR_KEY", &bob).exits(0);
    let as_bob = |command: Command| command.env("MIRROR_KEY", &bob).env("MIRROR_STATE", "b");
    assert_eq!(as_bob(net.recv("--count 2")).exits(0).text(), "one\ntwo\n");
    as_bob(net.mirror("status --as bob --timeout 100s")).exits(0);
    assert!(net.path("r/mailboxes").is_dir() && net.path("b/inboxes").is_dir());
    assert!(!net.path("state").exists());

    as_bob(net.send("three")).exits(2).says("\"MIRROR_KEY\" holds the key");
    let mut cut = net.send("three").env("MIRROR_KEY", &alice[..60]).exits(2);
    assert!(!cut.says("MIRROR_KEY: ").log().contains(&alice[40..60]));
}

#[test]
fn a_key_is_taken_as_kubernetes_and_docker_mount_it() {
    let net = Net::new(1).started();
    if !has_namespaces(&net) {
        return;
    }
    let send = |mounts: &str, key: &str| {
        contained(&net, &format!("{mounts}; mirror send --as alice --to bob --key {key} hello"))
    };
    let volume = |mode: &str| {
        format!(
            "mkdir -p v; mount -t tmpfs tmpfs v; install -D -m {mode} keys/alice.key v/..1/key; \
             ln -s ..1 v/..data; ln -s ..data/key v/key"
        )
    };
    for mode in ["644", "440"] {
        send(&format!("{}; mount -o remount,ro,bind v", volume(mode)), "v/key").exits(0);
    }
    let docker = "install -D -m 444 keys/alice.key d/key; mount -t tmpfs tmpfs /run; \
                  mkdir /run/secrets; mount --bind -o ro d /run/secrets";
    send(docker, "/run/secrets/key").exits(0);

    send(&volume("644"), "v/key").exits(2).says("other users have access");
    // A hardened service sees a disk read-only, and other users still read it.
    if !contained(&net, "test $(stat -f -c %T .) = tmpfs").succeeds() {
        send("mount --bind -o ro d d", "d/key").exits(2).says("other users have access");
    }
}

#[test]
fn as_process_one_on_a_read_only_root_it_reaps_orphans_and_stops_cleanly() {
    let net = Net::new(1).started();
    if !has_namespaces(&net) {
        return;
    }
    let line = net.mirror("invite dave --timeout 100s").exits(0).text();
    let script = "mount -t tmpfs tmpfs /mnt; cd /; mount -o remount,ro,bind /; \
                  exec mirror serve --inbox jobs -- sh -c '(true >/dev/null &); echo done'";
    let server = contained(&net, script).env("MIRROR_CREDENTIALS", line);
    let server = server.env("MIRROR_STATE", "/mnt/dave").start();
    for _ in 0..3 {
        net.mirror("request --as alice --to dave/jobs --timeout 100s x").exits(0).prints("done");
    }
    let first = children(server.pid())[0];
    let is_zombie = |child: &Pid| {
        let stat = fs::read_to_string(format!("/proc/{}/stat", child.as_raw_pid()));
        stat.is_ok_and(|stat| stat.contains(") Z "))
    };
    until("the orphans to be reaped", || !children(first).iter().any(is_zombie));
    kill_process(first, Signal::TERM).unwrap();
    server.exits(0);

    contained(&net, "exec mirror send --as nobody --to bob hello").exits(2).says("nobody");
}
