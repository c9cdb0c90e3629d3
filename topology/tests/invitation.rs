//! The line of credentials: what it holds, and what becomes of it when it is mishandled.

use std::collections::BTreeSet;

use mirrornet_common::{Name, Timestamp, secret};
use mirrornet_topology::{Draft, Invitation, InvitationError, keyfile, scaffold};

/// An invitation to a network of `k` relays and so many other agents.
fn invitation(k: usize, agents: usize) -> Invitation {
    let dir = tempfile::tempdir().unwrap();
    let name = |text: String| text.parse::<Name>().unwrap();
    let relays: Vec<_> =
        (0..k).map(|n| (name(format!("r{n}")), format!("127.0.0.1:{}", 5000 + n))).collect();
    let agents: Vec<_> = (0..agents).map(|n| name(format!("a{n}"))).collect();
    scaffold(dir.path(), "test", &relays, 1, &agents, "").unwrap();
    let mut draft = Draft::open(dir.path().join("topology.toml")).unwrap();
    let key = keyfile::generate();
    draft.add_agent(&name("carol".into()), key.public());
    draft.sign(&keyfile::generate(), Timestamp(4_000_000_000_000)).unwrap();
    let topology = draft.save(false).unwrap();
    Invitation::new(&topology, name("carol".into()), key, BTreeSet::new()).unwrap()
}

#[test]
fn the_line_does_not_grow_with_the_network() {
    let short = invitation(5, 1).to_line().len();
    assert_eq!(invitation(15, 20).to_line().len(), short);
    assert!(short < 700, "{short}");
}

#[test]
fn quotes_and_wrapping_change_nothing() {
    let made = invitation(3, 1);
    let line = made.to_line().to_string();
    let rows: Vec<_> = line.as_bytes().chunks(20).map(|row| str::from_utf8(row).unwrap()).collect();
    let quoted = [format!("\"{line}\"\n"), format!(" '{line}'"), format!("“{line}”")];
    for text in quoted.into_iter().chain([rows.join("\r\n  "), rows.join("\\\n"), line.clone()]) {
        let read: Invitation = text.parse().unwrap();
        assert_eq!(format!("{read:?}"), format!("{made:?}"));
    }
}

#[test]
fn every_cut_and_every_changed_character_is_refused() {
    let line = invitation(3, 1).to_line().to_string();
    for at in 0..line.len() {
        let other = if &line[at..=at] == "A" { "B" } else { "A" };
        let changed = format!("{}{other}{}", &line[..at], &line[at + 1..]);
        for text in [&line[..at], &line[at + 1..], &changed] {
            assert!(text.parse::<Invitation>().is_err(), "{at}");
        }
    }
    let error = |text: &str| text.parse::<Invitation>().unwrap_err();
    assert_eq!(error(&line.replace("invite1:", "invite2:")), InvitationError::Version);
    assert_eq!(error(&keyfile::generate().to_file_text()), InvitationError::KeyAlone);
}

#[test]
fn the_line_is_hidden_as_a_secret_key_is() {
    let line = invitation(5, 1).to_line();
    assert_eq!(secret::redact(&format!("'{}'", *line)), "'<a secret key>'");
}
