//! `mirror invite`, and agents that have nothing but the line that it printed.

use std::fs;

use mirrornet::Agent;
use mirrornet_harness::{Command, Net, mirror, until};
use rustix::process::Signal;
use tempfile::TempDir;

use super::{NEXT, PinnedNet};

/// A busy machine may need longer than the default.
const INVITE: &str = "invite --timeout 100s";

/// An agent with its line, an empty working directory and an empty home.
struct Guest {
    line: String,
    dir: TempDir,
    home: TempDir,
}

impl Guest {
    fn invited(net: &Net, words: &str) -> Self {
        Self::with(&net.mirror(INVITE).args(words).exits(0).text())
    }

    fn with(output: &str) -> Self {
        assert_eq!(output.lines().count(), 1, "{output}");
        let line = output.trim().to_owned();
        Self { line, dir: TempDir::new().unwrap(), home: TempDir::new().unwrap() }
    }

    fn mirror(&self, words: &str) -> Command {
        let command = mirror(self.dir.path(), words).env("MIRROR_CREDENTIALS", &self.line);
        command.env("HOME", self.home.path()).env("XDG_STATE_HOME", "")
    }

    /// Part of the key, as the line writes it.
    fn secret(&self) -> &str {
        &self.line.split_once(':').unwrap().1[..16]
    }
}

#[test]
fn two_commands_reach_a_receiver_that_was_running_on_a_new_network() {
    let net = Net::new(5);
    let mut up = net.mirror("up").start();
    let mut bob = net.recv("").start();
    net.send("first").exits(0);
    bob.prints("first");

    let mut invite = net.mirror(INVITE).arg("dave").exits(0);
    invite.says("operator.key").says("works only on this machine");
    let dave = Guest::with(&invite.text());
    assert_eq!(dave.mirror("send --to bob --wait all second").exits(0).log(), "");
    bob.prints("second");

    dave.mirror("send --to nobody --log-format json hello").exits(2).says(r#""node":"dave""#);

    assert!(!net.path("keys/dave.key").exists());
    assert!(!(invite.log() + &up.log() + &net.read("topology.toml")).contains(dave.secret()));
    assert_eq!(fs::read_dir(&dave.dir).unwrap().count(), 0);
    assert!(dave.home.path().join(".local/state/mirror").is_dir());
    up.says_times("revision 1 is in force", 5);
}

#[test]
fn mail_waits_for_a_receiver_that_has_yet_to_hear_of_its_sender() {
    let net = Net::new(3).started();
    net.copy("topology.toml", "bobs.toml");
    let mut bob = net.recv("--topology bobs.toml").start();
    Guest::invited(&net, "dave").mirror("send --to bob early").exits(0);
    net.send("later").exits(0);
    assert_eq!(bob.prints("later").text(), "later\n");

    // This is how Kubernetes replaces a file.
    net.shell("mkdir new; cp topology.toml new; ln -s new/topology.toml l; mv l bobs.toml")
        .exits(0);
    bob.prints("early");
}

#[test]
fn an_invited_agent_learns_of_later_ones_and_keeps_its_line_from_its_command() {
    let net = Net::new(3).started();
    let dave = Guest::invited(&net, "dave");
    let mut server = dave.mirror("serve --inbox env -- env").env("MIRROR_KEY", "unused").start();
    net.mirror("request --as alice --to dave/env --timeout 100s x").exits(0);
    let erin = Guest::invited(&net, "erin");
    let seen = erin.mirror("request --to dave/env --timeout 100s x").exits(0).text();
    assert!(seen.contains("MIRROR_FROM=erin"), "{seen}");
    assert!(!seen.contains(dave.secret()) && !seen.contains("MIRROR_KEY="), "{seen}");
    server.says("received revision 2 ");

    dave.mirror("status --timeout 100s").exits(0);
    dave.mirror("quarantine list").exits(0);
    dave.mirror("topology show").exits(0).prints("erin");
}

#[test]
fn relays_that_have_only_the_pin_are_handed_the_revision() {
    let mut pinned = PinnedNet::of(Net::new(3));
    let mut bob = pinned.receiver("bob", "");
    pinned.net.copy("next.toml", "operators.toml");
    let dave = Guest::invited(&pinned.net, "dave --topology operators.toml");
    for relay in &mut pinned.relays {
        relay.says("received revision 2 ");
    }
    dave.mirror("send --to bob hello").exits(0);
    bob.prints("hello");
}

#[test]
fn a_topology_that_another_key_signed_is_not_taken() {
    let mut net = Net::new(1).started();
    let dave = Guest::invited(&net, "dave");
    net.stop([1]);
    net.mirror("keygen thief").exits(0);
    net.mirror("topology sign --operator-key keys/thief.key").exits(0);
    net.start([1]);
    until("r1 to admit dave, and be disbelieved", || {
        let send = dave.mirror("send --to bob --timeout 1s hello").exits(3);
        send.log().contains("r1 has no revision from 1 on that the pins allow")
    });
}

#[test]
fn an_agent_starts_after_every_relay_in_its_line_has_been_replaced() {
    let mut net = Net::new(1).started();
    let dave = Guest::invited(&net, "dave");
    let mut receiver = dave.mirror("recv").start();
    net.mirror("send --as alice --to dave first").exits(0);
    receiver.prints("first");
    net.mirror(&format!("topology add-relay r2 {}", net.address(2))).exits(0);
    net.start([2]);
    net.mirror("topology rotate --retire r1 --promote r2 --overlap 0s").exits(0);
    receiver.says("received revision 3 ");
    receiver.stop();
    net.stop([1]);
    dave.mirror("send --to bob second").exits(0);
    assert_eq!(net.receive(1), "second\n");
}

#[test]
fn a_line_outlasts_a_minority_of_its_relays_and_reaches_another_set() {
    let mut net = Net::with_two_sets("sealed", 3).started();
    let dave = Guest::invited(&net, "dave --home s1");
    net.kill([1]);
    dave.mirror("send --to bob hello").exits(0);
    assert_eq!(net.receive(1), "hello\n");
}

#[test]
fn a_line_ends_when_it_expires_or_is_revoked() {
    let net = Net::new(1).started();
    let dave = Guest::invited(&net, "dave");
    dave.mirror("send --to bob hello").exits(0);
    net.mirror("invite dave").exits(2).says("mirror topology revoke dave");
    net.mirror("topology revoke dave").exits(0).says("Signed revision 2");
    until("dave to be refused", || !dave.mirror("send --to bob hello").succeeds());
    dave.mirror("send --to bob hello").exits(5);

    // The new line works with the state that the old one left.
    let again = Guest { home: dave.home, ..Guest::invited(&net, "dave") };
    again.mirror("send --to bob hello").exits(0);

    let mut brief = net.mirror("invite erin --expires-in 1s --timeout 1s").start();
    brief.wait();
    let erin = Guest::with(&brief.text());
    until("erin's card to expire", || {
        let mut send = erin.mirror("send --to bob hello").start();
        send.wait().code() == Some(5) && send.log().contains("erin's card expired")
    });
}

#[test]
fn with_no_relay_running_the_line_is_printed_and_works_later() {
    let mut net = Net::new(3);
    let mut invite = net.mirror("invite dave --timeout 100ms").exits(3);
    let dave = Guest::with(&invite.says("keep the line").text());
    dave.mirror("send --to bob --timeout 100ms hello").exits(3).says("r3 ");
    let mut receiver = dave.mirror("recv").start();
    net.start(1..=3);
    net.mirror("send --as alice --to dave hello").exits(0);
    receiver.prints("hello");
}

#[test]
fn an_edit_by_hand_is_never_signed_unasked() {
    let net = Net::new(1).started();
    Guest::invited(&net, "dave");
    let expiry = || {
        net.read("topology.toml").lines().find(|it| it.starts_with("expires")).unwrap().to_owned()
    };
    let first = expiry();
    net.edit("sealed", "quorum");
    let edited = net.read("topology.toml");
    assert_eq!(net.mirror("invite erin").exits(2).says("mirror topology sign").text(), "");
    assert_eq!(net.read("topology.toml"), edited);
    net.mirror("topology add-agent erin").exits(0).says("signed it again");
    net.processes().for_each(|relay| relay.signal(Signal::HUP));
    until("a refusal", || net.processes().all(|it| it.log().contains("mirror topology sign")));
    net.mirror("topology sign").exits(0);
    assert_eq!(expiry(), first);
}

#[test]
fn without_the_operators_key_nobody_is_invited() {
    let pinned = PinnedNet::up();
    fs::remove_file(pinned.net.path("keys/operator.key")).unwrap();
    pinned.net.mirror("invite dave").args(NEXT).exits(2).says("--operator-key");
    assert!(!pinned.net.path("keys/operator.key").exists());
}

#[test]
fn a_bad_or_misplaced_line_is_refused_and_not_repeated() {
    let net = Net::new(1).started();
    let dave = Guest::invited(&net, "dave");
    let line = dave.line.as_str();
    let send = || dave.mirror("send --to bob hello");
    for (command, problem) in [
        (send().env("MIRROR_CREDENTIALS", &line[..line.len() - 9]), "damaged or cut short"),
        (send().env("MIRROR_CREDENTIALS", &line[9..]), "its start is missing"),
        (send().env("MIRROR_CREDENTIALS", ""), "MIRROR_CREDENTIALS"),
        (send().args("--as alice"), "is for dave"),
        (send().arg("--as").arg(line), "secret key"),
        (send().arg("--key").arg(line), "secret key"),
        (send().env("MIRROR_STATE", line), "secret key"),
        (send().env("MIRROR_STATE", "/dev/null/state"), "set MIRROR_STATE"),
        (net.send("hello").env("MIRROR_KEY", line), "goes in MIRROR_CREDENTIALS"),
    ] {
        let mut refused = command.exits(2);
        assert!(!refused.says(problem).log().contains(dave.secret()), "{problem}");
    }
    assert!(!dave.mirror("send --help").exits(0).text().contains(dave.secret()));
    // Whoever invited dave can still act as the agents whose keys are beside the topology.
    net.recv("--timeout 1ms").env("MIRROR_CREDENTIALS", line).start().wait();
    assert!(net.path("state/bob").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_program_joins_with_the_line() {
    let net = Net::new(3).started();
    let guest = Guest::invited(&net, "dave");
    let builder = Agent::from_credentials(&guest.line).state(guest.home.path());
    assert!(!format!("{builder:?}").contains(guest.secret()));
    let dave = builder.timeout(mirrornet_harness::TIMEOUT).connect().await.unwrap();
    dave.reload().await.unwrap();
    dave.send("bob", "hello").await.unwrap();
    assert_eq!((dave.name().as_str(), dave.revision()), ("dave", Some(1)));
    dave.close().await.unwrap();
    assert_eq!(net.receive(1), "hello\n");
}
