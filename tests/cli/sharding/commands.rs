//! What `mirror topology` says of a file with sets, and the changes that it makes to one.

use std::fs;

use mirrornet_harness::Net;
use mirrornet_topology::Topology;

use super::two_sets;

fn load(net: &Net) -> Topology {
    Topology::load(net.topology()).unwrap()
}

/// Runs a command that must fail and leave the file alone.
#[track_caller]
fn refused(net: &Net, words: &str, code: i32, why: &str) {
    let before = fs::read(net.topology()).unwrap();
    net.mirror("topology").args(words).exits(code).says(why);
    assert_eq!(fs::read(net.topology()).unwrap(), before);
}

fn add_spares(net: &Net, relays: impl IntoIterator<Item = u16>) {
    for r in relays {
        net.mirror(&format!("topology add-relay r{r} {}", net.address(r))).exits(0);
    }
}

#[test]
fn one_unsafe_set_makes_the_topology_unsafe_and_is_the_one_that_the_old_keys_describe() {
    let net = two_sets("quorum").with("[[group]]\nname = 'a'\nrelays = ['r1', 'r4']");
    net.mirror("topology check").exits(0).prints("Set s1 is safe").prints("Set s2 is safe");
    let net = net.with("[[group]]\nname = 'b'\nrelays = ['r5', 'r6']");
    let check = net.mirror("topology check --json").exits(4).json().remove(0);
    assert_eq!((&check["safe"], &check["set"]), (&false.into(), &"s2".into()));
    assert_eq!((&check["k"], &check["worst_case"]), (&3.into(), &2.into()));
    assert_eq!(
        (&check["sets"][0]["safe"], &check["sets"][1]["safe"]),
        (&true.into(), &false.into())
    );
    net.mirror("send --as alice --to carol hello").exits(4).says("Set s2 is unsafe");

    net.mirror("topology add-relay r7 127.0.0.1:7 --allow-unsafe-topology").exits(0);
    net.mirror("topology plan").exits(2).says("--set");
    net.mirror("topology plan --set s2").exits(0).prints("add r7 to the set's `relays`");
    let graph = |flags| net.mirror("topology graph").args(flags).exits(0).text();
    assert!(graph("").contains(">r1<") && graph("").contains(">r4<"));
    assert!(!graph("--set s2").contains(">r1<") && graph("--set s2").contains(">r4<"));
}

#[test]
fn members_join_the_set_that_is_named_or_else_the_emptiest() {
    let net = two_sets("quorum");
    net.mirror("topology add-agent dave").exits(0).says("dave's home is s2");
    net.mirror("topology add-agent erin --home s2").exits(0).says("erin's home is s2");
    refused(&net, "add-agent fay --home s3", 2, "only s1 and s2");
    assert!(!net.path("keys/fay.key").exists());
    refused(&Net::new(3), "add-agent fay --home s1", 2, "add-set");

    net.mirror("topology add-relay r7 127.0.0.1:7 --set s1").exits(0);
    refused(&net, "rotate --retire r4", 2, "the topology has 0");
    refused(&net, "rotate --retire r1,r4", 2, "one set at a time");
    net.mirror("topology rotate --retire r1").exits(0).prints("promote r7");
    add_spares(&net, [8]);
    net.mirror("topology rotate --retire r4").exits(0).prints("promote r8");
    refused(&net, "rotate --finish", 2, "--set");
    refused(&net, "move-agent bob --to s1", 2, "is being rotated");
    net.mirror("topology rotate --finish --set s2").exits(0).says("r4 can be stopped");
    net.mirror("topology remove-relay r4").exits(0);
    let deployment = load(&net).deploy(false).unwrap();
    let relays = |set: usize| deployment.sets()[set].routes().iter().map(|it| it.name.as_str());
    assert!(relays(0).eq(["r2", "r3", "r7", "r1"]) && relays(1).eq(["r5", "r6", "r8"]));
}

#[test]
fn the_first_new_set_leaves_a_rotation_and_the_comments_as_they_were() {
    let net = Net::new(3).with("# the end");
    add_spares(&net, 4..=7);
    net.mirror("topology rotate --retire r1").exits(0);
    refused(&net, "add-set us r2 r5 r6", 2, "r2 is not a spare");
    refused(&net, "add-set us r5 r6", 2, "must be odd");
    refused(&net, "add-set main r5 r6 r7", 2, "already used");
    let before = load(&net).deploy(false).unwrap();
    net.mirror("topology add-set us r5 r6 r7 --existing eu").exits(0);
    let after = load(&net).deploy(false).unwrap();
    let home = after.home_of(&"bob".parse().unwrap());
    assert_eq!((home.name().unwrap().as_str(), home.routes()), ("eu", before.sets()[0].routes()));
    assert_eq!(home.network().previous, before.network().previous);
    assert!(net.read("topology.toml").contains("# the end"));
}

#[test]
fn a_second_move_waits_for_the_first_and_a_set_goes_only_once_nobody_needs_it() {
    let net = two_sets("quorum");
    add_spares(&net, 7..=10);
    net.mirror("topology add-set s3 r7,r8,r9").exits(0);
    refused(&net, "move-agent bob --to s2", 2, "already");
    refused(&net, "move-agent bib --to s1", 2, "the nearest is \"bob\"");
    refused(&net, "remove-set s2", 2, "bob's home");
    net.mirror("topology move-agent bob --to s1").exits(0);
    refused(&net, "move-agent bob --to s3", 2, "--finish");
    refused(&net, "remove-set s2", 2, "may hold mail for bob");
    refused(&net, "rotate --retire r1", 2, "bob is moving");
    net.mirror("topology rotate --retire r1 --overlap 0s").exits(0);
    net.mirror("topology move-agent bob --to s2").exits(0);

    let until = load(&net).agents()[1].previous_home.as_ref().unwrap().until;
    net.edit(&until.to_string(), "2020-01-01");
    net.mirror("topology move-agent bob --to s3 --overlap 0s").exits(0).says("never delivered");
    net.mirror("topology move-agent bob --finish").exits(0).prints("Nothing to finish");
    net.mirror("topology remove-set s2").exits(0);
    assert_eq!(load(&net).relays().iter().filter(|relay| relay.standby).count(), 3);
}
