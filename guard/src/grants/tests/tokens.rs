use biscuit_auth::{BlockBuilder, UnverifiedBiscuit, format::schema};
use prost::Message;

use super::*;

/// From boss to aide, and on to temp. Every release must read it.
const WRITTEN: &str = include_str!("../../../../tests/fixtures/grants-v1/token.txt");

#[test]
fn a_written_token_keeps_its_meaning_however_it_was_saved() {
    let saved = format!("\u{feff} {}\r\n", WRITTEN.replace('\n', "\r\n"));
    let grant = World::new().parse(&saved).unwrap();
    let until = NOW + MINUTE;
    let steps = 5;
    let depth = 6;
    assert_eq!(
        *grant.last(),
        Delegation { until, steps, depth, ..delegation("aide", "temp", "read") }
    );
    assert_eq!(grant.id(), "f85cbf893368e2f655659e1cea0baafa");
    assert_eq!(grant.to_string(), WRITTEN.replace('\n', ""));
}

/// The file has all five steps of the written token spent, and its second delegation revoked.
#[test]
fn a_record_of_format_1_keeps_its_steps_and_revocations() {
    let world = World::new();
    let step = [0; 16];
    let stored = include_bytes!("../../../../tests/fixtures/grants-v1/grants.db");
    std::fs::write(world.state.path().join("grants.db"), stored).unwrap();
    let ledger = UseLedger::new(world.state.path());
    let mut grant = world.parse(WRITTEN).unwrap();
    assert_eq!(ledger.spend(&grant, &step, NOW), Err(GrantError::Revoked));
    grant.chain.pop();
    assert_eq!(ledger.spend(&grant, &step, NOW), Err(GrantError::Spent));
}

#[test]
fn no_damage_to_a_token_changes_what_it_says() {
    let world = World::new();
    let grant = world.parse(WRITTEN).unwrap();
    for at in 0..grant.token.len() {
        let mut damaged = grant.token.to_vec();
        damaged[at] ^= 1 << (at % 8);
        if let Ok(read) = world.read(damaged.into()) {
            assert_eq!((read.id(), read.last()), (grant.id(), grant.last()));
        }
        assert!(world.read(grant.token.slice(..at)).is_err());
    }
}

#[test]
fn the_last_delegation_cannot_be_cut_off() {
    let world = World::new();
    let grant = world.parse(WRITTEN).unwrap();
    let mut cut = schema::Biscuit::decode(&grant.token[..]).unwrap();
    cut.blocks.clear();
    assert!(world.read(cut.encode_to_vec().into()).is_err());
}

#[test]
fn a_delegation_that_is_attached_again_keeps_its_id() {
    let world = World::new();
    let grant = world.grant(("boss", "aide"), &["read"], options().depth(1)).unwrap();
    let child = world.grant(("aide", "temp"), &["read"], options().under(&grant)).unwrap();
    let delegation = schema::Biscuit::decode(&child.token[..]).unwrap().blocks.remove(0);
    let external_signature = delegation.external_signature.unwrap();
    let lifted = schema::ThirdPartyBlockContents { payload: delegation.block, external_signature };
    let again = UnverifiedBiscuit::from(&grant.token).unwrap();
    let again = again.append_third_party(&lifted.encode_to_vec()).unwrap().to_vec().unwrap();
    assert_ne!(again, child.token);
    assert_eq!(world.read(again.into()).unwrap().id(), child.id());
}

#[test]
fn a_delegation_that_nobody_signed_or_that_holds_datalog_is_refused() {
    let world = World::new();
    let grant = world.grant(("boss", "aide"), &["read"], options().depth(1)).unwrap();
    let parent = UnverifiedBiscuit::from(&grant.token).unwrap();
    let fact = token::to_fact(world.network.id, &delegation("aide", "temp", "read"));
    let block = BlockBuilder::new().fact(fact).unwrap();
    assert!(world.read(parent.append(block.clone()).unwrap().to_vec().unwrap().into()).is_err());

    let aide =
        biscuit_auth::PrivateKey::from_bytes(key("aide").seed(), Default::default()).unwrap();
    for (code, is_read) in [("", true), ("check if false;", false), ("a($x) <- b($x);", false)] {
        let block = block.clone().code(code).unwrap();
        let signed = parent.third_party_request().unwrap().create_block(&aide, block).unwrap();
        let token = parent.append_third_party(&signed.serialize().unwrap()).unwrap();
        assert_eq!(world.read(token.to_vec().unwrap().into()).is_ok(), is_read, "{code}");
    }
}

#[test]
fn a_chain_ends_after_eight_delegations() {
    let world = World::new();
    let mut grant = world.grant(("boss", "aide"), &["read"], options().depth(7)).unwrap();
    for _ in 0..7 {
        grant = world.grant(("aide", "aide"), &["read"], options().depth(7).under(&grant)).unwrap();
    }
    assert_eq!(grant.depth(), 0);
    assert!(
        world.read(world.forge(Some(&grant), &delegation("aide", "aide", "read"), "aide")).is_err()
    );
}

#[test]
fn a_grant_too_large_to_send_is_not_made() {
    let list: Vec<String> = (0..200).map(|n| format!("{n:064}")).collect();
    let world = World::of(&[("boss", scopes(&list.join(" ")), scopes(""))]);
    let list: Vec<&str> = list.iter().map(String::as_str).collect();
    assert!(world.grant(("boss", "boss"), &list[..100], options()).is_ok());
    let error = world.grant(("boss", "boss"), &list, options()).unwrap_err();
    assert_eq!(error.to_string(), "the token would pass 8 KiB: grant fewer scopes");
}
