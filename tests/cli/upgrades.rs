//! What an earlier release left behind, opened by this one from end to end.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use serde_json::{Value, json};

use crate::harness::{FakeClock, Net, copy_dir};

#[test]
fn sealed_and_compressed_mail_of_version_1_is_delivered() {
    let Some(clock) = FakeClock::find() else { return };
    let mut net = Net::new(1);
    let topology = || fs::read_to_string(net.path("topology.toml")).unwrap();
    let address = topology().lines().find(|line| line.starts_with("address")).unwrap().to_owned();
    copy_dir(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/mail-v1"), net.dir());
    let moved = topology().replace("address = \"127.0.0.1:29111\"", &address);
    fs::write(net.path("topology.toml"), moved).unwrap();
    for key in ["keys/r1.key", "keys/bob.key"] {
        fs::set_permissions(net.path(key), fs::Permissions::from_mode(0o600)).unwrap();
    }

    let an_hour_later = |command| clock.shift(command, "@2027-01-01 01:00:00").env("TZ", "UTC");
    net.start_with([1], |net, relay| an_hour_later(net.relay(relay)));
    let output = an_hour_later(net.recv("--count 5 --output json")).exits(0).text();
    let mail: Vec<Value> = output.lines().map(|line| line.parse().unwrap()).collect();
    let payloads: Vec<_> = mail.iter().map(|message| message["payload"].clone()).collect();
    let (canonical, long) = (r#"{"a":9007199254740993,"b":1}"#, "0123456789".repeat(60_000));
    assert!(payloads == ["plain words", canonical, &long, "one", "two"], "{output:.2000}");
    assert_eq!((&mail[1]["kind"], &mail[1]["tier"]), (&json!("note/2"), &json!("untrusted")));
}
