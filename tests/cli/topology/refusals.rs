//! Topologies that a node must not run on, or not take at their word.

use mirrornet_harness::{Net, ReservedAddress, report_skipped};

#[test]
fn an_edited_signed_topology_is_refused_with_no_pins() {
    let net = Net::new(1).started();
    net.shell("mirror keygen operator; mirror topology sign").exits(0);
    net.shell("sed -i s/sealed/quorum/ topology.toml").exits(0);
    for node in ["send --as alice --to bob hello", "relay --as r1", "status --as bob"] {
        net.mirror(node).exits(2).says("sign it again").says("remove the `signature` line");
    }
    net.shell("sed -i -e /^signature/d -e s/quorum/sealed/ topology.toml").exits(0);
    net.send("hello").exits(0);
}

#[test]
fn a_node_that_cannot_read_its_pins_stops() {
    let net = Net::new(1).started();
    net.shell("ln -s loop loop; ln -s unmounted volume; mkdir s; ln -s gone s/registry.toml")
        .exits(0);
    for state in ["loop", "volume/alice", "s"] {
        net.send(&format!("--state {state} hello")).exits(2).says("cannot read the node's pins");
    }
}

#[test]
fn relays_on_one_host_are_one_group_and_loopback_is_for_development() {
    let net = Net::new(5);
    net.mirror("topology check").exits(0).prints("development network");
    assert_eq!(net.mirror("topology check --json").exits(0).json()[0]["development"], true);
    net.relay(1).start().says("development network");

    net.edit(&ReservedAddress::host().to_string(), "Box.example.com.");
    let check = net.mirror("topology check").exits(4).text();
    assert!(check.contains("\"box.example.com\" (r1, r2, r3, r4, r5)"), "{check}");
    assert!(!check.contains("development"), "{check}");
}

#[test]
fn a_file_that_would_fill_the_memory_is_refused_within_200_mb() {
    let net = Net::new(1);
    let deep = ".a".repeat(60);
    let shapes: [&dyn Fn(usize) -> String; 6] = [
        &|n| format!("k{n}{deep}=1\n"),
        &|n| format!("[k{n}{deep}]\n"),
        &|n| format!("k{n}={}1{}\n", "{a=".repeat(30), "}".repeat(30)),
        &|n| format!("k{n}.a=1\n"),
        &|n| format!("k{n}=[{}]\n", "[1],".repeat(100)),
        &|_| "\n".repeat(100),
    ];
    for shape in shapes {
        let mut text = String::new();
        for n in 0.. {
            text += &shape(n);
            if text.len() > 2_500_000 {
                break;
            }
        }
        net.write("large.toml", text);
        net.shell("ulimit -d 200000; mirror topology check --topology large.toml")
            .exits(2)
            .says("too many keys, tables or values");
    }
}

/// systemd gives up on a unit only for an exit status that is listed, or past a limit on starts.
#[test]
fn the_unit_starts_a_relay_again_however_it_ended() {
    let unit = include_str!("../../../packaging/systemd/mirror-relay@.service");
    let has = |start: &str| unit.lines().any(|line| line.starts_with(start));
    assert!(has("Restart=always") && has("StartLimitIntervalSec=0"));
    assert!(!has("RestartPreventExitStatus"));
}

#[test]
fn a_relay_whose_name_means_loopback_on_its_own_machine_is_reachable() {
    let net = Net::new(1);
    if !net.shell("unshare --map-root-user --mount --net ip link").succeeds() {
        return report_skipped("namespaces and the ip command");
    }
    let script = "
        ip link set lo up
        ip address add 192.0.2.1/32 dev lo
        echo 127.0.1.1 box.test > hosts
        mount --bind hosts /etc/hosts
        sed s/$HOST/box.test/ topology.toml > own.toml
        sed s/$HOST/192.0.2.1/ topology.toml > others.toml
        mirror relay --as r1 --topology own.toml &
        mirror send --as alice --to bob --topology others.toml hello";
    net.shell(
        "exec unshare --map-root-user --mount --net --pid --fork --kill-child bash -ec \"$0\"",
    )
    .arg(script)
    .env("HOST", ReservedAddress::host().to_string())
    .exits(0);
}
