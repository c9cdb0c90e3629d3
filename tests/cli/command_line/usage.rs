//! The commands that need no running network, and how every command fails.

use std::{fs, os::unix::fs::PermissionsExt};

use mirrornet_harness::{Command, Net, RECV, SEND, mirror};
use rustix::process::test_kill_process_group;
use tempfile::tempdir;

const ONE_PROVIDER: &str = "[[group]]\nname = \"cloud-a\"\nrelays = [\"r1\", \"r2\", \"r3\"]";

#[test]
fn every_commands_help_has_an_example_of_it() {
    let dir = tempdir().unwrap();
    let mut unvisited = vec![String::from("mirror")];
    let mut seen = Vec::new();
    while let Some(command) = unvisited.pop() {
        let help = mirror(dir.path(), &command["mirror".len()..]).args("--help").exits(0).text();
        let examples = help.split_once("Example").map_or("", |(_, examples)| examples);
        assert!(examples.contains(&command), "`{command}` has no example:\n{help}");

        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        let entries = listed.map_while(|line| line.strip_prefix("  "));
        let names = entries.filter_map(|entry| entry.split(' ').next());
        let names = names.filter(|name| !["", "help"].contains(name));
        unvisited.extend(names.map(|name| format!("{command} {name}")));
        seen.push(command);
    }
    for name in
        ["demo", "init", "keygen", "up", "relay", "adversary", "send", "recv", "topology check"]
    {
        assert!(seen.contains(&format!("mirror {name}")), "the help lists only {seen:?}");
    }
}

#[test]
fn init_writes_a_safe_topology_and_private_keys() {
    let dir = tempdir().unwrap();
    mirror(dir.path(), "init net").exits(0);
    for name in ["r1", "r5", "alice", "bob"] {
        let key = fs::metadata(dir.path().join(format!("net/keys/{name}.key"))).unwrap();
        assert_eq!(key.permissions().mode() & 0o777, 0o600);
    }
    let check =
        mirror(dir.path(), "topology check --json").env("MIRROR_TOPOLOGY", "net/topology.toml");
    let check: serde_json::Value = serde_json::from_slice(&check.exits(0).bytes()).unwrap();
    assert_eq!(check["safe"], true);
    assert_eq!(["k", "t", "worst_case", "groups_to_break"].map(|key| &check[key]), [5, 2, 1, 3]);
}

#[test]
fn init_and_keygen_overwrite_nothing() {
    let net = Net::new(3);
    let files = || ["topology.toml", "keys/bob.key"].map(|file| fs::read(net.path(file)).ok());
    let [topology, key] = files();
    net.mirror("init").exits(2).says("topology.toml");
    net.mirror("keygen bob").exits(2).says("bob.key");
    assert_eq!(files(), [topology, key.clone()]);

    fs::remove_file(net.topology()).unwrap();
    net.mirror("init").exits(2);
    assert_eq!(files(), [None, key]);
}

#[test]
fn agent_added_with_keygen_can_send() {
    let net = Net::new(3);
    let printed = net.mirror("keygen dave").exits(0).text();
    let key = printed.split(['"', '\n']).find(|word| word.starts_with("ed25519:")).unwrap();
    let net = net.with(&format!("[[agent]]\nname = \"dave\"\nkey = \"{key}\"")).started();
    net.mirror("send --as dave --to bob hello").exits(0);
    assert_eq!(net.recv("--count 1 --output json").exits(0).json()[0]["from"], "dave");
}

#[test]
fn key_and_state_lie_beside_the_topology_unless_given() {
    let net = Net::up();
    let elsewhere = tempdir().unwrap();
    let topology = net.topology();
    let run = |words| mirror(elsewhere.path(), words).arg("--topology").arg(&topology);
    run(SEND).args("hello").exits(0);
    assert!(net.path("state/alice").exists());
    assert_eq!(fs::read_dir(&elsewhere).unwrap().count(), 0);

    fs::rename(net.path("keys/bob.key"), elsewhere.path().join("secret")).unwrap();
    assert_eq!(run(RECV).args("--key secret --state mine --count 1").exits(0).text(), "hello\n");
    assert!(elsewhere.path().join("mine").exists() && !net.path("state/bob").exists());
}

#[test]
fn a_relay_takes_its_topology_from_a_pipe() {
    let net = Net::new(1);
    net.shell("mkfifo pipe").exits(0);
    let mut relay = net.mirror("relay --as r1 --topology pipe").start();
    net.write("pipe", fs::read(net.topology()).unwrap());
    relay.says("r1 is listening on");
}

#[test]
fn demo_shows_the_quorum_and_the_single_relay_and_leaves_nothing_behind() {
    let dir = tempdir().unwrap();
    let demo = mirror(dir.path(), "demo").arg("Pay Erin 40 euros.").in_own_group();
    let mut demo = demo.env("TMPDIR", dir.path()).env("HOME", dir.path()).exits(0);
    for words in ["Pay Erin 40 euros.", "r5", "carrier", "witness", "One relay"] {
        demo.prints(words);
    }
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
    assert!(test_kill_process_group(demo.pid()).is_err(), "a process of the demo still runs");
}

#[test]
fn bad_usage_input_or_configuration_exits_2_and_says_what_is_wrong() {
    let net = Net::new(3);
    for (words, complaint) in [
        ("frobnicate", "frobnicate"),
        ("send --as alice hello", "--to"),
        ("send --as alice --to bob --wait forever hello", "forever"),
        ("send --as alice --to bob --timeout soon hello", "soon"),
        ("send --as alice --to bob --ttl 400days hello", "max_ttl"),
        ("send --as alice --to bob --file absent.txt", "absent.txt"),
        ("send --as alice --to nobody hello", "nobody"),
        ("send --as nobody --to bob hello", "nobody"),
        ("send --as alice --to bob --key keys/bob.key hello", "bob.key"),
        ("recv --as bob --topology absent.toml", "absent.toml"),
        ("recv --as bob --key absent.key", "absent.key"),
        ("relay --as alice", "alice"),
        ("adversary --as r1 --attack tickle", "tickle"),
        ("init even --relays 4", "odd"),
    ] {
        assert_eq!(net.mirror(words).exits(2).says(complaint).text(), "", "{words}");
    }
}

#[test]
fn mistake_in_the_topology_is_shown_with_its_line() {
    let net = Net::new(3).with("[limits]\ngap_wiat = \"1s\"");
    for words in ["topology check", "relay --as r1", RECV] {
        net.mirror(words).exits(2).says("gap_wiat = \"1s\"").says("gap_wait");
    }
}

#[test]
fn unsafe_topology_exits_4_unless_it_is_allowed() {
    let mut net = Net::new(5).with(ONE_PROVIDER);
    net.mirror("topology check").exits(4).prints("cloud-a");
    for words in ["up", "relay --as r1", SEND, RECV] {
        net.mirror(words).exits(4).says("cloud-a").says("--allow-unsafe-topology");
    }

    net.start_with(1..=5, |net, r| net.relay(r).args("--allow-unsafe-topology"));
    net.send("--allow-unsafe-topology hello").exits(0);
    assert_eq!(net.recv("--allow-unsafe-topology --count 1").exits(0).text(), "hello\n");
}

#[test]
fn relay_whose_port_is_taken_exits_1() {
    let net = Net::new(1).started();
    net.relay(1).args("--state other").exits(1).says("in use");
}

#[test]
fn bash_completes_subcommands_and_their_flags() {
    let dir = tempdir().unwrap();
    let script = mirror(dir.path(), "completions bash").exits(0).text();
    fs::write(dir.path().join("script"), script).unwrap();
    for (typed, completed) in
        [("mirror topology che", "check"), ("mirror send --vol", "--volatile")]
    {
        let complete = format!(
            "source ./script; COMP_WORDS=({typed}); COMP_CWORD=2
             _mirror mirror ${{COMP_WORDS[2]}} ${{COMP_WORDS[1]}}; echo ${{COMPREPLY[@]}}"
        );
        let bash = Command::new("bash", &dir).arg("-c").arg(complete).exits(0);
        assert_eq!(bash.text().trim(), completed);
    }
}

#[test]
fn nested_commands_have_man_pages_with_their_flags() {
    let dir = tempdir().unwrap();
    mirror(dir.path(), "man-pages man1").exits(0);
    for (page, flag) in [("mirror", "topology"), ("mirror-topology-rotate", "retire")] {
        let text = fs::read_to_string(dir.path().join(format!("man1/{page}.1"))).unwrap();
        assert!(text.contains(&format!(r"\-\-{flag}")), "{text}");
    }
}
