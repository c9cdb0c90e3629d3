use std::fs;

use super::*;

#[test]
fn a_grant_is_what_was_asked_for_and_held_and_may_be_held() {
    let world = World::new();
    let grant = world.grant(("boss", "aide"), &["read", "pay", "delete"], options()).unwrap();
    assert_eq!(grant.scopes(), ["read"]);
    assert_eq!(world.uses("aide", &grant, "read", 0), Ok(()));
    for scope in ["mail", "pay", "delete"] {
        assert!(matches!(world.uses("aide", &grant, scope, 1), Err(GrantError::NotAllowed(_))));
    }
    for (pair, scope) in [(("boss", "aide"), "pay"), (("aide", "aide"), "read")] {
        assert!(matches!(world.grant(pair, &[scope], options()), Err(GrantError::NotAllowed(_))));
    }
}

#[test]
fn with_no_grant_an_agent_has_only_what_it_holds() {
    let world = World::new();
    let asks = |sender| world.authorize(arrival(sender, 0, "do it".into()), "read");
    assert_eq!(asks("boss"), Ok(()));
    assert_eq!(asks("aide").unwrap_err().to_string(), "aide does not hold read, and sent no grant");
}

#[test]
fn a_stolen_grant_can_be_neither_used_nor_passed_on() {
    let world = World::new();
    let grant = world.grant(("boss", "aide"), &["read"], options().depth(2)).unwrap();
    let stolen = GrantError::NotGrantee { grantee: name("aide"), user: name("thief") };
    assert_eq!(world.uses("thief", &grant, "read", 0), Err(stolen.clone()));
    let in_own_name = world.forge(Some(&grant), &delegation("thief", "thief", "read"), "thief");
    assert_eq!(world.read(in_own_name).unwrap_err(), stolen);
    let in_aides_name = world.forge(Some(&grant), &delegation("aide", "thief", "read"), "thief");
    assert!(matches!(world.read(in_aides_name), Err(GrantError::Invalid(_))));
    let from_nothing = world.forge(None, &delegation("boss", "thief", "read"), "thief");
    assert!(matches!(world.read(from_nothing), Err(GrantError::Invalid(_))));
}

#[test]
fn a_grant_ends_at_its_time() {
    let mut world = World::new();
    let grant = world.grant(("boss", "aide"), &["read"], options().ttl(MINUTE)).unwrap();
    world.now = Timestamp((NOW + MINUTE).0 - 1);
    assert_eq!(world.uses("aide", &grant, "read", 0), Ok(()));
    world.now = NOW + MINUTE;
    assert_eq!(world.uses("aide", &grant, "read", 1), Err(GrantError::Expired(world.now.into())));
    let endless = Delegation { until: Timestamp::LATEST, ..delegation("boss", "aide", "read") };
    assert!(matches!(world.read(world.forge(None, &endless, "boss")), Err(GrantError::Invalid(_))));
}

#[test]
fn grants_made_under_one_share_its_steps() {
    let world = World::new();
    let grant = world.grant(("boss", "aide"), &["read"], options().steps(3).depth(1)).unwrap();
    let pass_on = |steps| {
        world.grant(("aide", "temp"), &["read"], options().steps(steps).under(&grant)).unwrap()
    };
    let first = pass_on(1);
    let second = pass_on(100);
    assert_eq!(world.uses("temp", &first, "read", 0), Ok(()));
    assert_eq!(world.uses("temp", &first, "read", 1), Err(GrantError::Spent));
    assert_eq!(world.uses("aide", &grant, "read", 2), Ok(()));
    assert_eq!(world.uses("temp", &second, "read", 3), Ok(()));
    assert_eq!(world.uses("temp", &second, "read", 4), Err(GrantError::Spent));
    assert_eq!(world.uses("aide", &grant, "read", 5), Err(GrantError::Spent));
}

#[test]
fn a_message_that_comes_again_is_the_same_step_and_another_under_its_id_is_not() {
    let world = World::new();
    let grant = world.grant(("boss", "aide"), &["read", "mail"], options().steps(1)).unwrap();
    assert_eq!(world.uses("aide", &grant, "read", 0), Ok(()));
    assert_eq!(world.uses("aide", &grant, "read", 0), Ok(()));
    assert_eq!(world.uses("aide", &grant, "mail", 0), Err(GrantError::Spent));
    let other = arrival_with("aide", 0, grant.attach("more").into(), Digest([8; 32]));
    let verdict = world.authorize(other, "read");
    assert_eq!(verdict, Err(GrantError::Spent));
}

#[test]
fn workers_that_share_a_state_directory_never_overspend() {
    let world = World::new();
    let grant = world.grant(("boss", "aide"), &["read"], options().steps(3)).unwrap();
    let world = &world;
    let grant = &grant;
    let verdicts: Vec<_> = std::thread::scope(|threads| {
        let start = |number| threads.spawn(move || world.uses("aide", grant, "read", number));
        let workers: Vec<_> = (0..8).map(start).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).collect()
    });
    let count = |wanted| verdicts.iter().filter(|&verdict| *verdict == wanted).count();
    assert_eq!((count(Ok(())), count(Err(GrantError::Spent))), (3, 5));
}

#[test]
fn revoking_a_grant_revokes_those_under_it_and_no_other() {
    let world = World::new();
    let issue = || world.grant(("boss", "aide"), &["read"], options().depth(1)).unwrap();
    let grant = issue();
    let twin = issue();
    let child = world.grant(("aide", "temp"), &["read"], options().under(&grant)).unwrap();
    assert_eq!(world.uses("aide", &grant, "read", 0), Ok(()));
    world.authority("tools").revoke(&world.network, &grant.id()).unwrap();
    assert_eq!(world.uses("aide", &grant, "read", 0), Err(GrantError::Revoked));
    assert_eq!(world.uses("temp", &child, "read", 1), Err(GrantError::Revoked));
    assert_eq!(world.uses("aide", &twin, "read", 2), Ok(()));

    let log = fs::read_to_string(world.state.path().join("tools/audit.jsonl")).unwrap();
    let verdicts = log.lines().map(|line| line.parse::<serde_json::Value>().unwrap());
    let verdicts: Vec<_> = verdicts.map(|record| record["verdict"].clone()).collect();
    assert_eq!(verdicts, ["allow", "revoke", "deny", "deny", "allow"]);
    assert!(log.contains(&format!("read under {}", child.id())) && !log.contains("do it"));
}

#[test]
fn a_revocation_that_stops_nothing_is_an_error() {
    let world = World::new();
    let grant = world.grant(("boss", "aide"), &["read"], options().depth(1)).unwrap();
    let child = world.grant(("aide", "temp"), &["read"], options().under(&grant)).unwrap();
    let revoke = |agent, grant: String| world.authority(agent).revoke(&world.network, &grant);
    for agent in ["boss", "aide", "temp"] {
        for named in [child.id(), child.to_string()] {
            assert_eq!(revoke(agent, named), Err(GrantError::NotHonouredHere(name(agent))));
        }
    }
    assert_eq!(world.uses("temp", &child, "read", 0), Ok(()));
    // An agent with scopes of its own can tell from the token that it has no part in the grant.
    assert_eq!(revoke("thief", child.to_string()), Ok(()));
    assert_eq!(revoke("tools", child.to_string()), Ok(()));
    assert_eq!(world.uses("temp", &child, "read", 1), Err(GrantError::Revoked));
    assert!(matches!(revoke("tools", "abc".into()), Err(GrantError::BadArgument(_))));
}

#[test]
fn a_clock_that_is_ahead_brings_no_spent_grant_back() {
    let mut world = World::new();
    let issue = |options| world.grant(("boss", "aide"), &["read"], options).unwrap();
    let spent = issue(options().steps(1));
    let lasting = issue(options().ttl(1000 * MINUTE));
    assert_eq!(world.uses("aide", &spent, "read", 0), Ok(()));
    world.now = NOW + 500 * MINUTE;
    assert_eq!(world.uses("aide", &lasting, "read", 1), Ok(()));
    world.authority("tools").revoke(&world.network, &lasting.id()).unwrap();
    world.now = NOW;
    assert_eq!(world.uses("aide", &spent, "read", 2), Err(GrantError::Spent));
}

#[test]
fn only_an_issuer_in_its_chain_can_have_a_grant_revoked() {
    let world = World::new();
    let grant = world.grant(("boss", "aide"), &["read"], options().depth(1)).unwrap();
    let child = world.grant(("aide", "temp"), &["read"], options().under(&grant)).unwrap();
    let asks = |by, grant: &Grant| {
        let message = arrival(by, 0, grant.attach("revoke it"));
        world.authority("tools").accept_revocation(&world.network, world.now, &message)
    };
    for (by, grant) in [("thief", &child), ("temp", &child), ("aide", &grant)] {
        assert!(matches!(asks(by, grant), Err(GrantError::NotAllowed(_))));
    }
    assert_eq!(world.uses("temp", &child, "read", 0), Ok(()));
    assert_eq!(asks("boss", &child), Ok(()));
    assert_eq!(world.uses("temp", &child, "read", 1), Err(GrantError::Revoked));
    assert_eq!(world.uses("aide", &grant, "read", 2), Ok(()));
}

#[test]
fn the_topology_in_force_has_the_last_word() {
    let mut world = World::new();
    let grant = world.grant(("boss", "aide"), &["read", "mail"], options()).unwrap();
    let fewer = [("boss", scopes("mail"), scopes("")), ("aide", scopes(""), scopes("read mail"))];
    world.network = World::of(&fewer).network;
    assert_eq!(world.read(grant.token.clone()).unwrap().scopes(), ["mail"]);
    std::sync::Arc::make_mut(&mut world.network.keys)
        .insert(name("boss"), key("new").public().into());
    assert!(matches!(world.uses("aide", &grant, "mail", 0), Err(GrantError::Invalid(_))));
    std::sync::Arc::make_mut(&mut world.network.keys)
        .get_mut(&name("boss"))
        .unwrap()
        .previous
        .push(key("boss").public());
    assert_eq!(world.uses("aide", &grant, "mail", 0), Ok(()));
    world.network.id = mirrornet_common::NetworkId::of("another");
    assert!(matches!(world.uses("aide", &grant, "mail", 0), Err(GrantError::Invalid(_))));
}

#[test]
fn a_damaged_record_allows_nothing() {
    let world = World::new();
    let grant = world.grant(("boss", "aide"), &["read"], options()).unwrap();
    assert_eq!(world.uses("aide", &grant, "read", 0), Ok(()));
    fs::write(world.state.path().join("tools/grants.db"), [1; 5000]).unwrap();
    assert!(matches!(world.uses("aide", &grant, "read", 1), Err(GrantError::State { .. })));
}

#[test]
fn an_issuer_that_fills_its_share_of_the_record_waits_for_its_grants_to_expire() {
    let mut world = World::new();
    let mut ledger = UseLedger::new(world.state.path());
    ledger.max_rows = 1;
    let spend = |world: &World| {
        let grant = world.grant(("boss", "aide"), &["read"], options()).unwrap();
        ledger.spend(&grant, &[0; 16], world.now)
    };
    assert_eq!(spend(&world), Ok(()));
    assert!(matches!(spend(&world), Err(GrantError::NotAllowed(_))));
    world.now = NOW + 120 * MINUTE;
    assert_eq!(spend(&world), Ok(()));
}

#[test]
fn limits_that_cannot_be_are_the_callers_fault() {
    let world = World::new();
    let limits = [options().steps(0), options().depth(8), options().ttl(Duration::MAX)];
    let grants = limits.map(|limits| world.grant(("boss", "aide"), &["read"], limits));
    let names =
        [("nobody", &["read"][..]), ("aide", &[]), ("aide", &["*"]), ("aide", &["a\"); b("])];
    let others = names.map(|(to, scopes)| world.grant(("boss", to), scopes, options()));
    for grant in grants.into_iter().chain(others) {
        assert!(matches!(grant, Err(GrantError::BadArgument(_))), "{grant:?}");
    }
}
