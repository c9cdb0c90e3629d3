//! The cluster's shares of sealed rounds.

use std::{fs, path::Path};

use mirrornet_harness::{Net, until};
use rustix::process::Signal;

use super::cluster::Cluster;

const FIRST: &str = r#"{"seq":1,"next_by_subj":">"}"#;

#[test]
fn settled_rounds_share_is_overwritten_in_a_lone_nodes_files() {
    let Some(mut cluster) = Cluster::start(Net::new(3), 1) else { return };
    cluster.net.start([1]);
    cluster.net.send("secret").exits(0);
    // Other mail keeps the file from being removed whole.
    cluster.net.mirror("send --as alice --to bob/other unread").exits(0);
    let headers = cluster.client("bob").ask("mirror1.get.mail", FIRST).headers;
    let frame = headers.lines().find_map(|line| line.strip_prefix("Mirror-Frame-With-Shares: "));
    // The share is at the start of the frame.
    let share = &frame.unwrap().as_bytes()[16..56];
    let store = cluster.net.path("state/r3");
    until("the share to be written", || is_in_files(&store, share));

    assert_eq!(cluster.net.receive(1), "secret\n");
    until("the share to be overwritten", || !is_in_files(&store, share));
    assert!(cluster.stores("mail_bob", 1));
}

#[test]
fn round_that_waits_through_a_rotation_opens_with_the_clusters_later_share() {
    let net = Net::new(5);
    for name in ["name = \"r4\"\n", "name = \"r5\"\n"] {
        net.edit(name, &format!("{name}standby = true\n"));
    }
    let Some(mut cluster) = Cluster::start(net, 1) else { return };
    cluster.net.start([1, 4]);
    let net = &cluster.net;
    let alice = net.send("--wait delivered --timeout 100s waiting").start();
    until("the first copy", || cluster.stores("mail_bob", 1));
    net.mirror("topology rotate --retire r1 --overlap 0s").exits(0);
    alice.signal(Signal::HUP);
    until("the second copy", || cluster.stores("mail_bob", 2));

    // r4 has a share of the second polynomial only, and r2 is dead.
    assert_eq!(net.receive(1), "waiting\n");
    alice.exits(0);
    until("both copies to go", || cluster.stores("mail_bob", 0));
}

fn is_in_files(path: &Path, needle: &[u8]) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| is_in_files(&entry.path(), needle)),
        Err(_) => fs::read(path).is_ok_and(|it| it.windows(needle.len()).any(|it| it == needle)),
    }
}
