//! A path means what its user meant, however it is given and for as long as the process lives.

use std::fs;

use mirrornet_harness::{Command, Net};
use rustix::process::Signal;

#[test]
fn a_tilde_is_the_home_directory_where_no_shell_expands_it() {
    let net = Net::new(1).started();
    let at_home = |words: &str| net.mirror(words).env("HOME", net.dir());
    let flags = "--topology=~/topology.toml --key=~/keys/alice.key --state=~/of-alice";
    net.write("letter", "hello");
    at_home(&format!("send --as alice --to bob {flags} --file=~/letter")).exits(0);
    let bob = at_home("recv --as bob --count 1").env("MIRROR_TOPOLOGY", "~/topology.toml");
    assert_eq!(bob.exits(0).text(), "hello\n");
    at_home("keygen dave --key=~/dave.key").exits(0);
    at_home("init ~/lab").exits(0);
    for made in ["of-alice/sent", "dave.key", "lab/topology.toml"] {
        assert!(net.path(made).exists(), "{made}");
    }
    assert!(!net.path("~").exists());
    at_home("keygen erin --key=~erin/erin.key").exits(2).says("in full");
}

#[test]
fn state_that_version_1_put_under_a_literal_tilde_is_not_abandoned() {
    let net = Net::new(1);
    fs::create_dir_all(net.path("~/bob")).unwrap();
    net.recv("--state=~/bob").env("HOME", net.dir()).exits(2).says("move it to");
}

#[test]
fn an_empty_variable_is_not_set_unless_it_is_the_pin() {
    let net = Net::new(1).started();
    let variables = ["TOPOLOGY", "LOG_FORMAT", "CARD_VERSION", "CARD_ARTIFACT", "CARD_CAPABILITY"];
    let emptied = |command: Command, name| command.env(&format!("MIRROR_{name}"), "");
    variables.into_iter().fold(net.send("hello"), emptied).exits(0);
    net.mirror("keygen operator").exits(0);
    net.mirror("topology sign").env("MIRROR_OPERATOR_KEY", "").exits(0);
    net.send("hello").env("MIRROR_PIN", "").exits(2);
}

#[test]
fn a_topology_and_a_key_can_come_through_pipes() {
    let mut net = Net::new(1);
    net.start_with([1], |net, _| net.shell("exec mirror up --topology <(cat topology.toml)"));
    let script = "
        mirror send --as alice --to bob --topology <(cat topology.toml) one
        cat topology.toml | mirror send --as alice --to bob --topology /dev/stdin two
        mirror send --as alice --to bob --topology /dev/stdin three < topology.toml
        mirror status --as alice --topology <(cat topology.toml) --key <(cat keys/alice.key) >&2
        mirror recv --as bob --count 3 --topology <(cat topology.toml) --key <(cat keys/bob.key)";
    assert_eq!(net.shell(script).exits(0).text(), "one\ntwo\nthree\n");
    net.shell("mirror topology add-agent dave --topology <(cat topology.toml)")
        .exits(2)
        .says("not a pipe");
    net.shell("cat topology.toml | mirror send --as alice --to bob --topology /dev/stdin")
        .exits(2)
        .says("standard input");
}

#[test]
fn a_reload_does_not_read_a_pipe_again() {
    let net = Net::new(1).started();
    let script = "
        mkfifo -m 600 piped.toml piped.key
        cat topology.toml > piped.toml &
        cat keys/bob.key > piped.key &
        exec mirror recv --as bob --topology piped.toml --key piped.key";
    let mut bob = net.shell(script).start();
    net.send("before").exits(0);
    bob.prints("before\n").signal(Signal::HUP);
    bob.says("reloaded the topology");
    net.send("after").exits(0);
    bob.prints("after\n");
}
