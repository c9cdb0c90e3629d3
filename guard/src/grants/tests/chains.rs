//! No chain of delegations widens anything, whatever its issuers sign.

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;

const AGENTS: [&str; 4] = ["a", "b", "c", "d"];

/// One delegation as its issuer would like it. Sets of scopes are bit masks.
#[derive(Clone, Debug)]
struct Wish {
    /// Someone other than the last grantee may try to be the issuer.
    outsider: Option<usize>,
    grantee: usize,
    scopes: u8,
    minutes: u32,
    steps: u32,
    depth: u32,
}

/// Most bits are set, so that long chains still have scopes to lose.
fn mask() -> impl Strategy<Value = u8> {
    any::<(u8, u8)>().prop_map(|(some, more)| some | more)
}

fn wish() -> impl Strategy<Value = Wish> {
    let outsider = proptest::option::weighted(0.1, 0..AGENTS.len());
    (outsider, 0..AGENTS.len(), mask(), 1..100_u32, 1..100_u32, 0..8_u32).prop_map(
        |(outsider, grantee, scopes, minutes, steps, depth)| Wish {
            outsider,
            grantee,
            scopes,
            minutes,
            steps,
            depth,
        },
    )
}

fn set(mask: u8) -> BTreeSet<Scope> {
    (0..8)
        .filter(|bit| mask >> bit & 1 == 1)
        .map(|bit| format!("s{bit}").parse().unwrap())
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_chain_of_delegations_widens_a_grant(
        rights in vec((mask(), any::<u8>()), AGENTS.len()),
        wishes in vec(wish(), 1..8),
    ) {
        let agents = AGENTS.iter().zip(&rights).map(|(&a, &(holds, may))| (a, set(holds), set(may)));
        let world = World::of(&agents.collect::<Vec<_>>());
        // What the chain so far should allow, worked out apart from the code under test.
        let mut holder = 0;
        let mut allowed = rights[0].0;
        let mut minutes = u32::MAX;
        let mut steps = u32::MAX;
        let mut delegations_left = u32::MAX;
        let mut parent: Option<Grant> = None;
        for wish in wishes {
            let issuer = wish.outsider.filter(|_| parent.is_some()).unwrap_or(holder);
            let wished = Delegation {
                issuer: name(AGENTS[issuer]),
                grantee: name(AGENTS[wish.grantee]),
                scopes: set(wish.scopes),
                until: NOW + wish.minutes * MINUTE,
                steps: wish.steps,
                depth: wish.depth,
            };
            let forged = world.read(world.forge(parent.as_ref(), &wished, AGENTS[issuer]));
            let limits = options().ttl(wish.minutes * MINUTE).steps(wish.steps).depth(wish.depth);
            let honest = world.grant(
                (AGENTS[issuer], AGENTS[wish.grantee]),
                &wished.scopes.iter().map(Scope::as_str).collect::<Vec<_>>(),
                parent.iter().fold(limits, GrantOptions::under),
            );
            if issuer != holder || delegations_left == 0 {
                prop_assert!(forged.is_err() && honest.is_err());
                continue;
            }
            holder = wish.grantee;
            allowed &= wish.scopes & (rights[holder].0 | rights[holder].1);
            minutes = minutes.min(wish.minutes);
steps = steps.min(wish.steps);
            delegations_left = (delegations_left - 1).min(wish.depth);
            let until = NOW + minutes * MINUTE;
            let expected = Delegation { scopes: set(allowed), until, steps, depth: delegations_left, ..wished };
            let forged = forged.unwrap();
            prop_assert_eq!(forged.last(), &expected);
            let honest = honest.ok().map(|grant| grant.last().clone());
            prop_assert_eq!(honest, (allowed != 0).then_some(expected));
            parent = Some(forged);
        }
    }
}
