//! Signatures, and the editor that writes them.

use std::fs;

use mirrornet_common::{Name, PublicKey, SecretKey, SoftwareClaim, Timestamp};
use mirrornet_topology::{Draft, SignatureStatus, Topology, TopologyError, keyfile};

const JUNE_2030: Timestamp = Timestamp(1_906_502_400_000);

fn key(seed: u8) -> PublicKey {
    SecretKey::from_seed([seed; 32]).public()
}

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn file() -> String {
    let relay = |n| {
        format!("[[relay]]\nname = \"r{n}\"\naddress = \"127.0.0.1:{n}\"\nkey = \"{}\"\n", key(n))
    };
    format!(
        "# The head.\nnetwork = \"lab\" # Its name.\n\n[limits]\nrate = 1000\n\n{}\n{}\n{}\n\
         [[group]]\nname = \"Zürich \\\"1\\\"\"\nrelays = [\"r1\"]\n\n\
         # The agents.\n[[agent]]\nname = \"alice\"\nkey = \"{}\" # Hers.\n\n\
         [[agent]]\nname = \"bob\"\nkey = \"{}\"\n\n[agent.card]\nversion = \"1\"\n\
         expires = 2030-06-01\n# The end.\n",
        relay(1),
        relay(2),
        relay(3),
        key(10),
        key(11)
    )
}

/// The text of the file after a change, which must leave it alone if it fails.
fn edit(
    text: &str,
    change: impl FnOnce(&mut Draft) -> Result<(), TopologyError>,
) -> Result<String, TopologyError> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("topology.toml");
    fs::write(&path, text).unwrap();
    let mut draft = Draft::open(&path)?;
    let saved = change(&mut draft).and_then(|()| draft.save(false));
    let after = fs::read_to_string(&path).unwrap();
    assert!(saved.is_ok() || after == text);
    saved.map(|_| after)
}

fn sign(text: &str) -> String {
    edit(text, |draft| draft.sign(&SecretKey::from_seed([99; 32]), JUNE_2030)).unwrap()
}

fn parse(text: &str) -> Topology {
    Topology::parse(text, "t").unwrap()
}

fn comments(text: &str) -> Vec<&str> {
    text.lines().filter_map(|line| Some(line.split_once('#')?.1)).collect()
}

#[test]
fn signing_raises_the_revision_and_keeps_the_comments() {
    let twice = sign(&sign(&file()));
    let topology = parse(&twice);
    assert_eq!((topology.revision(), topology.expires()), (Some(2), Some(JUNE_2030)));
    assert_eq!(topology.signature(), SignatureStatus::Intact(key(99)));
    assert_eq!(comments(&twice), comments(&file()));
}

#[test]
fn a_signature_survives_every_change_of_layout() {
    let signed = sign(&file());
    for text in [
        format!("\u{feff}{}\r\n\r\n", signed.replace('\n', "\r\n")),
        signed.replace("# The head.", "# Another."),
        signed.replace("\"lab\"", "'lab'").replace(" = ", "="),
        signed.replace("rate = 1000", "rate = 1_000"),
        signed.replace("2030-06-01T00:00:00Z", "2030-06-01 02:00:00+02:00"),
        signed.replace("2030-06-01T00:00:00Z", "'2030-06-01T00:00:00+00:00'"),
        parse(&signed).signed_text().unwrap(),
    ] {
        assert_eq!(
            parse(&text).signed_revision(),
            Some(parse(&signed).signed_revision().unwrap()),
            "{text}"
        );
    }
}

#[test]
fn a_signature_survives_no_change_of_meaning() {
    let signed = sign(&file());
    for (from, to) in [
        ("revision = 1", "revision = 2"),
        ("revision = 1", ""),
        ("2030-06-01T00:00:00Z", "2030-06-01T00:00:01Z"),
        ("\"lab\"", "\"other\""),
        ("rate = 1000", "rate = 1001"),
        ("rate = 1000", ""),
        ("127.0.0.1:2", "127.0.0.2:2"),
        ("Zürich", "Zurich"),
        ("[\"r1\"]", "[\"r2\"]"),
        ("version = \"1\"", "version = \"2\""),
        ("# The end.", "[[agent]]\nname = \"eve\""),
        (&key(10).to_string(), &key(12).to_string()),
    ] {
        let changed = parse(&signed.replace(from, to));
        assert_eq!(changed.signature(), SignatureStatus::Broken(key(99)), "{from} to {to}");
        assert_eq!(changed.signed_revision(), None);
    }
}

#[test]
fn a_file_from_windows_stays_one() {
    let signed = sign(&format!("\u{feff}{}", file().replace('\n', "\r\n")));
    assert_eq!(signed, format!("\u{feff}{}", sign(&file()).replace('\n', "\r\n")));
}

#[test]
fn a_time_without_its_zone_is_refused() {
    let text = file().replace("2030-06-01", "2030-06-01T12:00:00");
    assert!(Topology::parse(&text, "t").unwrap_err().to_string().contains("with its zone"));
}

#[test]
fn entries_come_and_go_and_the_comments_stay() {
    let added = edit(&file(), |draft| {
        draft.add_agent(&name("carol"), key(12));
        draft.add_relay(&name("r4"), "127.0.0.1:4", key(4), &["Zürich \"1\"".into(), "b".into()]);
        Ok(())
    });
    let added = added.unwrap();
    assert!(parse(&added).agent(&name("bob")).unwrap().card.is_some());
    assert_eq!(parse(&added).groups()[0].relays, [name("r1"), name("r4")]);
    let removed = edit(&added, |draft| {
        draft.remove_agent(&name("carol")).and_then(|()| draft.remove_relay(&name("r4")))
    });
    assert_eq!(removed.unwrap(), file());

    let without_alice = edit(&file(), |draft| draft.remove_agent(&name("alice"))).unwrap();
    assert_eq!(comments(&without_alice), [" The head.", " Its name.", " The agents.", " The end."]);
}

#[test]
fn entries_in_a_list_are_edited_too() {
    let text = "relay = [{ name = 'r1' }, { name = 'r2' }, { name = 'r3' }]\n\
                agent = [\n  # First.\n  { name = 'a' },\n  { name = 'b' }, # Second.\n]\n";
    let changed = edit(text, |draft| {
        draft.add_agent(&name("c"), key(12));
        draft.set_card(&name("b"), Some(&SoftwareClaim::default().into_card(Some(JUNE_2030))))?;
        draft.remove_agent(&name("a"))
    });
    let changed = changed.unwrap();
    assert_eq!(comments(&changed), comments(text));
    let agents = parse(&changed).agents().to_vec();
    assert_eq!((&agents[0].name, &agents[1].name), (&name("b"), &name("c")));
    assert_eq!(agents[0].card.as_ref().unwrap().expires, Some(JUNE_2030.into()));
}

#[test]
fn an_invalid_or_unsafe_result_is_not_written() {
    let even = edit(&file(), |draft| draft.remove_relay(&name("r3"))).unwrap_err();
    assert!(even.to_string().contains("must be odd"), "{even}");
    let alone = edit(&file(), |draft| {
        draft.remove_relay(&name("r3")).and_then(|()| draft.remove_relay(&name("r2")))
    });
    assert!(alone.unwrap_err().is_unsafe());
    let stolen = edit(&file(), |draft| {
        draft.replace_key(&name("alice"), key(11), Timestamp(0), JUNE_2030, JUNE_2030)
    });
    assert!(stolen.unwrap_err().to_string().contains("the same key"));
}

#[test]
fn a_replaced_key_is_valid_until_its_deadline() {
    let alice = name("alice");
    let before = Timestamp(JUNE_2030.0 - 1);
    let rotated =
        edit(&file(), |draft| draft.replace_key(&alice, key(12), before, JUNE_2030, JUNE_2030));
    let rotated = rotated.unwrap();
    let keys = |text: &str, now| {
        let deployment = parse(text).deploy_at(false, now).unwrap();
        let keys: Vec<_> = deployment.network().keys[&alice].iter().copied().collect();
        assert_eq!(deployment.agent_keys().contains_key(&key(10)), keys.contains(&key(10)));
        keys
    };
    assert_eq!(keys(&rotated, before), [key(12), key(10)]);
    assert_eq!(keys(&rotated, JUNE_2030), [key(12)]);

    let at_once =
        edit(&rotated, |draft| draft.replace_key(&alice, key(13), before, before, before));
    assert_eq!(keys(&at_once.unwrap(), before), [key(13)]);
}

#[test]
fn a_renewed_key_file_keeps_every_earlier_key() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("alice.key");
    keyfile::create(&path, &SecretKey::from_seed([0; 32])).unwrap();
    for seed in 1..12 {
        keyfile::renew(&path, &SecretKey::from_seed([seed; 32])).unwrap();
    }
    let held: Vec<_> = keyfile::read_all(&path).unwrap().iter().map(SecretKey::public).collect();
    assert_eq!(held, (0..12).rev().map(key).collect::<Vec<_>>());
}

#[test]
fn a_signature_covers_the_topics() {
    let signed = sign(&(file() + "[[topic]]\nname = 'news'\npublishers = ['alice']\n"));
    let topology = parse(&signed);
    assert_eq!(parse(&topology.signed_text().unwrap()).policy(), topology.policy());
    let opened = parse(&signed.replace("publishers = ['alice']", ""));
    assert_eq!(opened.signature(), SignatureStatus::Broken(key(99)));
}

#[test]
fn a_removed_agent_leaves_the_topics_and_opens_none() {
    let topic = |lists| format!("[[topic]]\nname = 'news'\n{lists}\n");
    let before = topic("publishers = ['alice']\nsubscribers = ['alice', 'bob', 'alice'] # All.");
    let after = edit(&(file() + &before), |draft| draft.remove_agent(&name("alice"))).unwrap();
    assert!(after.ends_with(&topic("publishers = []\nsubscribers = ['bob'] # All.")), "{after}");
}
