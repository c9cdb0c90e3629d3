//! The audit on simulated histories. With `--nocapture` the first two tests print their figures, and
//! `MIRROR_AUDIT_SEEDS` sets how many histories each takes.

mod world;

use mirrornet_status::audit::{Audit, AuditVerdict};
use rand::RngExt;

use self::world::{DAY, HOUR, MINUTE, Watcher, World};

fn seeds(default: u64) -> u64 {
    std::env::var("MIRROR_AUDIT_SEEDS").map_or(default, |seeds| seeds.parse().unwrap())
}

fn groups(audit: &Audit) -> Vec<String> {
    audit.groups.iter().map(|group| group.relays.join(" ")).collect()
}

/// Noon on each of the first `days`, and `late` seconds.
fn noons(days: u64, late: u64) -> impl Iterator<Item = u64> + Clone {
    (0..days).map(move |day| day * DAY + 12 * HOUR + late)
}

fn fail(world: &mut World, relay: usize, starts: impl Iterator<Item = u64>, length: u64) {
    world.outages[relay].extend(starts.map(|at| at..at + length));
}

#[test]
fn at_most_5_percent_of_histories_of_independent_relays_are_flagged() {
    let histories = seeds(200);
    let audits: Vec<_> = (0..histories).map(|seed| World::rough(seed).audit()).collect();
    let flagged = audits.iter().filter(|audit| audit.verdict == AuditVerdict::FailTogether).count();
    let pairs: Vec<_> = audits.iter().flat_map(|audit| &audit.pairs).collect();
    let judged = pairs.iter().filter(|pair| pair.verdict != AuditVerdict::TooLittleData).count();
    println!("flagged {flagged} of {histories}, judging {judged} of {} pairs", pairs.len());
    assert!(flagged as u64 * 20 <= histories);
    // Saying of everything that there is too little data would pass the test above.
    assert!(judged * 3 > pairs.len());
}

#[test]
fn a_planted_group_is_found() {
    let histories = seeds(20);
    for (shared, least_percent) in [(3, 25), (5, 60), (10, 80)] {
        let mut noticed = 0;
        let mut exact = 0;
        for seed in 0..histories {
            let mut world = World::rough(1_000_000 + seed);
            let members = if seed % 2 == 0 { &[3, 4][..] } else { &[1, 3, 4] };
            for _ in 0..shared {
                let at = world.rng.random_range(0..world.length);
                world.fail_together(members, at);
            }
            let found = groups(&world.audit());
            let planted = if seed % 2 == 0 { "r4 r5" } else { "r2 r4 r5" };
            let is_within = |group: &String| group.split(' ').all(|relay| planted.contains(relay));
            noticed += u64::from(found.iter().any(is_within));
            exact += u64::from(found == [planted]);
        }
        println!("{shared} shared outages: found in {noticed} of {histories}, exactly in {exact}");
        assert!(exact * 100 >= histories * least_percent);
    }
}

#[test]
fn a_group_comes_with_a_free_name_and_whether_it_would_be_safe() {
    for (members, is_safe) in [(&[2, 3][..], true), (&[2, 3, 4], false)] {
        let mut world = World::calm(5, 5, 0);
        world.declared.push(vec![0, 1]);
        noons(5, 0).for_each(|at| world.fail_together(members, at));
        let audit = world.audit();
        assert_eq!((audit.groups.len(), audit.groups[0].relays.len()), (1, members.len()));
        assert_eq!((audit.groups[0].name.as_str(), audit.groups[0].safe), ("hidden-2", is_safe));
        assert_eq!(audit.safe, is_safe);

        world.declared.push(members.into());
        assert!(world.audit().groups.is_empty());
    }
}

#[test]
fn relays_that_fail_minutes_apart_are_found() {
    let mut world = World::calm(3, 5, 0);
    fail(&mut world, 0, noons(5, 0), HOUR);
    fail(&mut world, 1, noons(5, 2 * MINUTE), HOUR);
    assert_eq!(groups(&world.audit()), ["r1 r2"]);
}

#[test]
fn the_same_coincidence_means_less_among_more_pairs() {
    let [among_3, among_21] = [3, 7].map(|relays| {
        let mut world = World::calm(relays, 5, 0);
        (0..2).for_each(|relay| fail(&mut world, relay, noons(3, 0), HOUR));
        world.audit().pairs[0].p_value
    });
    assert!((among_21 / among_3 - 7.0).abs() < 1e-9);
}

#[test]
fn three_pairs_are_not_made_into_a_group_of_three() {
    let mut world = World::calm(5, 5, 0);
    for (hour, pair) in [(0, [0, 1]), (3, [1, 2]), (6, [0, 2])] {
        noons(5, hour * HOUR).for_each(|at| world.fail_together(&pair, at));
    }
    assert_eq!(groups(&world.audit()), ["r1 r2", "r1 r3", "r2 r3"]);
}

#[test]
fn one_long_shared_outage_is_one_event_however_many_saw_it_and_however_it_flapped() {
    let mut world = World::calm(3, 5, 0);
    let watcher = world.watchers[0].clone();
    world.watchers.extend([3, 7].map(|phase| Watcher { phase, ..watcher.clone() }));
    for relay in 0..2 {
        fail(&mut world, relay, (0..200).map(|flap| DAY + flap * 4 * MINUTE), MINUTE);
    }
    let audit = world.audit();
    assert_eq!((audit.verdict, audit.pairs[0].together), (AuditVerdict::TooLittleData, 1));
}

#[test]
fn rolling_restarts_are_not_shared_outages() {
    let mut world = World::calm(5, 30, 0);
    noons(30, 0).for_each(|at| world.restart_in_turn(at));
    assert_eq!(world.audit().verdict, AuditVerdict::NothingFound);
}

#[test]
fn the_watchers_own_outages_and_their_edges_are_discounted() {
    for near in [None, Some(4)] {
        let mut world = World::calm(5, 10, 0);
        world.watchers[0].near = near;
        for relay in (0..5).filter(|&relay| Some(relay) != near) {
            // The first two go a minute before the rest.
            let starts = noons(10, if relay < 2 { 0 } else { MINUTE });
            world.watchers[0].blind[relay].extend(starts.map(|at| at..at + 10 * MINUTE));
        }
        let audit = world.audit();
        assert!(audit.relays.iter().all(|relay| relay.outages == 0));
        assert_eq!(
            (audit.verdict, audit.cut_off_seconds),
            (AuditVerdict::TooLittleData, 150 * MINUTE)
        );
    }
}

#[test]
fn a_hiccup_that_one_relay_slips_through_is_the_watchers_too() {
    for (length, found) in [(30, 0), (2 * MINUTE, 1)] {
        let mut world = World::calm(5, 10, 0);
        (0..4).for_each(|relay| fail(&mut world, relay, noons(10, 0), length));
        assert_eq!(world.audit().groups.len(), found);
    }
}

/// Ten days in which each relay fails daily, at an hour of its own.
fn failing_apart(relays: usize) -> World {
    let mut world = World::calm(relays, 10, 0);
    (0..relays).for_each(|at| fail(&mut world, at, noons(10, (1 + at as u64) * HOUR), MINUTE));
    world
}

fn uncleared(audit: &Audit) -> Vec<String> {
    let pairs = audit.pairs.iter().filter(|pair| pair.verdict != AuditVerdict::NothingFound);
    pairs.map(|pair| pair.relays.join(" ")).collect()
}

#[test]
fn relays_whose_shared_outages_were_taken_for_the_watchers_are_not_cleared() {
    // All that are far from the watcher; and most of the relays, for under a minute.
    for (near, length) in [(Some(0), 10 * MINUTE), (None, 40)] {
        let mut world = failing_apart(3);
        world.watchers[0].near = near;
        (1..3).for_each(|relay| fail(&mut world, relay, noons(10, 0), length));
        let audit = world.audit();
        assert_eq!(audit.verdict, AuditVerdict::TooLittleData);
        assert_eq!(uncleared(&audit), ["r2 r3"]);
        assert_eq!(audit.pairs[2].in_doubt, 10);
    }
    let mut world = failing_apart(5);
    world.watchers[0].near = Some(0);
    (1..5).for_each(|relay| fail(&mut world, relay, noons(1, 0), HOUR));
    assert_eq!(uncleared(&world.audit()).len(), 6);
}

#[test]
fn a_watcher_elsewhere_settles_whose_outages_they_were() {
    for is_the_relays in [true, false] {
        let mut world = failing_apart(3);
        world.watchers.push(world.watchers[0].clone());
        world.watchers[0].near = Some(0);
        let lost = if is_the_relays { &mut world.outages } else { &mut world.watchers[0].blind };
        (1..3).for_each(|relay| lost[relay].extend(noons(10, 0).map(|at| at..at + 10 * MINUTE)));
        let verdict =
            if is_the_relays { AuditVerdict::FailTogether } else { AuditVerdict::NothingFound };
        assert_eq!(world.audit().verdict, verdict);
    }
}

#[test]
fn far_relays_whose_outages_merely_overlap_are_cleared() {
    let mut world = failing_apart(3);
    world.watchers[0].near = Some(0);
    fail(&mut world, 1, noons(3, 5 * HOUR), 2 * HOUR);
    fail(&mut world, 2, noons(3, 6 * HOUR), 10 * MINUTE);
    assert_eq!(world.audit().verdict, AuditVerdict::NothingFound);
}

#[test]
fn a_second_watcher_clears_relays_that_only_the_first_lost() {
    let mut world = World::calm(5, 10, 0);
    let clear = world.watchers[0].clone();
    for relay in 0..2 {
        world.watchers[0].blind[relay].extend(noons(10, 0).map(|at| at..at + HOUR));
    }
    assert_eq!(groups(&world.audit()), ["r1 r2"]);
    // Nor does an outage begin whenever the second one stops watching.
    let absent = noons(10, 10 * MINUTE).map(|at| at..at + 10 * MINUTE).collect();
    world.watchers.push(Watcher { absent, ..clear });
    assert!(world.audit().groups.is_empty());
}

#[test]
fn relays_that_are_found_down_when_the_watching_resumes_did_not_fail_together() {
    let mut world = World::calm(3, 10, 0);
    world.watchers[0].absent = noons(10, 0).map(|at| at..at + 2 * HOUR).collect();
    fail(&mut world, 0, noons(10, 10 * MINUTE), 3 * HOUR);
    fail(&mut world, 1, noons(10, HOUR), 3 * HOUR);
    assert!(world.audit().groups.is_empty());
}

#[test]
fn relays_that_fail_often_are_allowed_their_coincidences() {
    let mut world = World::calm(3, 10, 0);
    for relay in 0..2 {
        let starts = world.moments(60.0);
        fail(&mut world, relay, starts.into_iter(), 4 * MINUTE);
    }
    let pair = &world.audit().pairs[0];
    assert!(pair.together >= 3 && pair.verdict == AuditVerdict::NothingFound, "{pair:?}");
}

#[test]
fn two_shared_outages_are_too_few_to_flag_and_too_many_to_clear() {
    let mut world = World::calm(3, 10, 0);
    (0..3).for_each(|relay| fail(&mut world, relay, noons(9, relay as u64 * HOUR), MINUTE));
    (0..2).for_each(|relay| fail(&mut world, relay, noons(2, 6 * HOUR), MINUTE));
    let verdicts: Vec<_> = world.audit().pairs.iter().map(|pair| pair.verdict).collect();
    assert_eq!(
        verdicts,
        [AuditVerdict::TooLittleData, AuditVerdict::NothingFound, AuditVerdict::NothingFound]
    );
}

#[test]
fn few_outages_or_none_are_too_little_data_and_not_independence() {
    for (days, verdict) in [
        (0, AuditVerdict::TooLittleData),
        (4, AuditVerdict::TooLittleData),
        (5, AuditVerdict::NothingFound),
    ] {
        let mut world = World::calm(3, 10, 0);
        (0..3).for_each(|relay| fail(&mut world, relay, noons(days, relay as u64 * HOUR), MINUTE));
        assert_eq!(world.audit().verdict, verdict);
    }
}
