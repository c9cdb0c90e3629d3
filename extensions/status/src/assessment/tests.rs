use std::time::Duration;

use mirrornet_common::{
    SecretKey,
    frame::{Code, backlog},
};
use mirrornet_topology::Topology;
use mirrornet_transport::{self as transport, ConnectionInfo, LinkState, Outage, Via};

use super::{missing::lacking, *};
use crate::{
    history::Recorder, plan::CheckOptions, probe::machine::ProbeResult, report::RelayRole,
};

/// Relays r1 to r`count`. Each of `marks` is a relay's number and a line for its entry.
fn plan(count: u8, marks: &[(u8, &str)], more: &str) -> CheckPlan {
    let relay = |n: u8| {
        let key = SecretKey::from_seed([n; 32]).public();
        let mark = marks.iter().find(|(marked, _)| *marked == n).map_or("", |(_, mark)| mark);
        format!("[[relay]]\nname = 'r{n}'\naddress = '127.0.0.1:{n}'\nkey = '{key}'\n{mark}\n")
    };
    let text = format!("network = 'n'\n{}{more}", (1..=count).map(relay).collect::<String>());
    let topology = Topology::parse(&text, "test").unwrap();
    let deployment = topology.deploy_at(true, Timestamp(0)).unwrap();
    let options =
        CheckOptions { slow: Duration::from_millis(500), timeout: Duration::from_secs(5) };
    CheckPlan::of(&topology, &deployment, &"alice".parse().unwrap(), options, Timestamp(0))
}

fn well() -> Observation {
    let connection = ConnectionInfo {
        via: Via::Quic,
        address: String::new(),
        software: "mirror 1".into(),
        capabilities: mirrornet_common::frame::Hello::KEEPS_SHARES,
        round_trip: Duration::ZERO,
        clock_offset_ms: Some(0),
        revision: Some(0),
        udp: None,
    };
    let result =
        ProbeResult { round_trip: Some(Duration::from_millis(1)), ..ProbeResult::default() };
    Observation { link: LinkState::Up, connection: Some(connection), result }
}

fn with(change: impl FnOnce(&mut ConnectionInfo)) -> Observation {
    let mut observed = well();
    change(observed.connection.as_mut().unwrap());
    observed
}

fn seeing(result: ProbeResult) -> Observation {
    Observation { result, ..well() }
}

fn down(cause: transport::Cause) -> Observation {
    let link = LinkState::Down(Outage::new(cause, "is away"));
    Observation { link, connection: None, result: ProbeResult::default() }
}

fn gone() -> Observation {
    down(transport::Cause::Unreachable)
}

fn assessed(
    liars: &mut KnownLiars,
    plan: &CheckPlan,
    observed: &[Observation],
    recent: &[usize],
) -> StatusReport {
    let dissent = (0..observed.len()).map(|at| {
        let senders = vec!["bob".into(), "carol".into()];
        let last = Timestamp(0);
        recent.get(at).map(|&recent_senders| DissentReport {
            rounds: 2,
            senders,
            last,
            recent_senders,
        })
    });
    let lacks_mail = lacking(plan, observed, observed);
    let results = CheckResults {
        at: Timestamp(0),
        observed: observed.into(),
        lacks_mail,
        dissent: dissent.collect(),
    };
    assess(plan, results, liars)
}

fn report(observed: &[Observation]) -> StatusReport {
    assessed(&mut KnownLiars::default(), &plan(observed.len() as u8, &[], ""), observed, &[])
}

fn states(report: &StatusReport) -> Vec<RelayState> {
    report.relays.iter().map(|relay| relay.state).collect()
}

fn causes(findings: &[Finding]) -> Vec<Cause> {
    findings.iter().map(|finding| finding.cause).collect()
}

fn blamed(report: &StatusReport, cause: Cause) -> Vec<&str> {
    let blamed = report.relays.iter().filter(|relay| causes(&relay.findings).contains(&cause));
    blamed.map(|relay| relay.name.as_str()).collect()
}

#[test]
fn a_slow_relay_counts_and_a_silent_refusing_or_lying_one_does_not() {
    use RelayState::*;
    let failing = backlog::Backlog { failing_disk: true, ..Default::default() };
    let report = report(&[
        well(),
        seeing(ProbeResult {
            round_trip: Some(Duration::from_millis(501)),
            ..ProbeResult::default()
        }),
        seeing(ProbeResult::default()),
        seeing(ProbeResult { backlog: Some(failing), ..well().result }),
        seeing(ProbeResult { lie: Some(Cause::Altered), ..well().result }),
    ]);
    assert_eq!(states(&report), [Healthy, Slow, Silent, Refusing, Lying]);
    assert_eq!((report.healthy, report.faults_left, report.sets[0].working), (false, None, 2));
}

#[test]
fn the_groups_that_would_break_it_are_those_with_too_many_of_the_working_relays() {
    let groups = "[[group]]\nname = 'a'\nrelays = ['r1', 'r2']\n\
                  [[group]]\nname = 'b'\nrelays = ['r3', 'r4']";
    let plan = plan(5, &[], groups);
    let set =
        |observed: &[_]| assessed(&mut KnownLiars::default(), &plan, observed, &[]).sets.remove(0);
    let whole = set(&[well(), well(), well(), well(), well()]);
    assert_eq!((whole.faults_left, whole.breaking_groups.len()), (Some(2), 0));
    let less = set(&[gone(), well(), well(), well(), well()]);
    assert_eq!((less.faults_left, less.breaking_groups), (Some(1), vec!["b".into()]));
}

#[test]
fn standbys_and_the_previous_set_are_shown_and_not_counted() {
    let previous = "[previous]\nrelays = ['r1', 'r2', 'r4']\nuntil = 2100-01-01T00:00:00Z";
    let plan = plan(5, &[(4, "retired = true"), (5, "standby = true")], previous);
    let report =
        assessed(&mut KnownLiars::default(), &plan, &[well(), gone(), gone(), well(), well()], &[]);
    let roles: Vec<_> = report.relays.iter().map(|relay| relay.role).collect();
    assert_eq!(roles[2..], [RelayRole::Voting, RelayRole::Previous, RelayRole::Standby]);
    assert!(!report.healthy && report.sets[1].previous && report.sets[1].healthy);

    let report =
        assessed(&mut KnownLiars::default(), &plan, &[well(), gone(), well(), gone(), gone()], &[]);
    assert!(report.healthy && !report.sets[1].healthy);
}

#[test]
fn each_route_set_is_judged_by_itself() {
    let sets = "[[set]]\nname = 'eu'\nrelays = ['r1', 'r2', 'r3']\n\
                [[set]]\nname = 'us'\nrelays = ['r4', 'r5', 'r6']";
    let observed = [well(), well(), well(), well(), gone(), gone()];
    let report = assessed(&mut KnownLiars::default(), &plan(6, &[], sets), &observed, &[]);
    let left: Vec<_> =
        report.sets.iter().map(|set| (set.name.as_deref(), set.faults_left)).collect();
    assert_eq!(left, [(Some("eu"), Some(1)), (Some("us"), None)]);
    assert!(!report.healthy);
}

#[test]
fn dissent_makes_a_liar_only_when_recent_corroborated_and_of_a_minority() {
    use RelayState::*;
    let plan = plan(3, &[], "");
    let observed = [well(), well(), well()];
    let weighed = |recent: &[usize]| assessed(&mut KnownLiars::default(), &plan, &observed, recent);
    assert_eq!(states(&weighed(&[2, 1, 0])), [Lying, Healthy, Healthy]);
    assert_eq!(blamed(&weighed(&[2, 1, 0]), Cause::Dissent), ["r1", "r2", "r3"]);
    assert_eq!(states(&weighed(&[2, 2])), [Healthy; 3]);
    assert_eq!(causes(&weighed(&[2, 2]).findings), [Cause::Dissent]);
}

fn liar() -> Observation {
    seeing(ProbeResult { lie: Some(Cause::Altered), ..ProbeResult::default() })
}

#[test]
fn a_liar_that_behaves_stays_out_of_the_margin_until_it_has_a_new_key() {
    let mut liars = KnownLiars::default();
    let mut three = plan(3, &[], "");
    let behaving = [well(), well(), well()];
    assessed(&mut liars, &three, &[well(), well(), liar()], &[]);
    let later = assessed(&mut liars, &three, &behaving, &[]);
    assert_eq!((states(&later)[2], later.faults_left), (RelayState::Lying, Some(0)));
    assert_eq!(blamed(&later, Cause::LiedEarlier), ["r3"]);

    // Leaving the topology and coming back clears nothing.
    assessed(&mut liars, &plan(1, &[], ""), &[well()], &[]);
    assert_eq!(states(&assessed(&mut liars, &three, &behaving, &[]))[2], RelayState::Lying);

    three.relays[2].route.key = SecretKey::from_seed([99; 32]).public();
    assert_eq!(assessed(&mut liars, &three, &behaving, &[]).faults_left, Some(1));
}

#[test]
fn a_relay_that_dissent_exposed_stays_a_liar_unless_the_senders_prove_to_be_at_fault() {
    use RelayState::*;
    let mut liars = KnownLiars::default();
    let plan = plan(3, &[], "");
    let mut weighed =
        |recent: &[usize]| states(&assessed(&mut liars, &plan, &[well(), well(), well()], recent));
    assert_eq!(weighed(&[2]), [Lying, Healthy, Healthy]);
    assert_eq!(weighed(&[0]), [Lying, Healthy, Healthy]);
    assert_eq!(weighed(&[]), [Lying, Healthy, Healthy]);
    assert_eq!(weighed(&[2, 2]), [Healthy; 3]);
    assert_eq!(weighed(&[0, 0]), [Healthy; 3]);
}

#[test]
fn a_known_liar_that_is_out_of_reach_is_out_in_the_history() {
    let mut liars = KnownLiars::default();
    let plan = plan(3, &[], "");
    assessed(&mut liars, &plan, &[well(), liar(), well()], &[]);
    let report = assessed(&mut liars, &plan, &[gone(), gone(), gone()], &[2]);
    assert_eq!(causes(&report.findings), [Cause::CutOff]);
    let mut recorder = Recorder::new(Duration::from_secs(10), Duration::from_secs(5));
    recorder.note(&report);
    let recorded: Vec<_> = recorder.finish().unwrap().relays.into_values().collect();
    assert_eq!(recorded, [RelayState::Down; 3]);
    assert_eq!(states(&report), [RelayState::Lying, RelayState::Lying, RelayState::Down]);
    assert!(report.relays[1].findings.iter().all(|it| it.advice.contains("--retire r2")));
}

#[test]
fn a_nats_route_that_stores_and_does_not_deliver_is_not_called_a_liar() {
    let result =
        ProbeResult { withheld: Some(Cause::NotForwarded), stored: true, ..ProbeResult::default() };
    let nats = Observation { result, ..with(|connection| connection.via = Via::Nats) };
    assert_eq!(states(&report(&[nats, well(), well()]))[0], RelayState::Silent);
}

#[test]
fn a_clock_is_wrong_if_it_differs_from_most() {
    let off = |millis| with(|connection| connection.clock_offset_ms = Some(millis));
    let theirs = report(&[off(60_000), off(5), off(-5)]);
    assert_eq!((blamed(&theirs, Cause::Clock), causes(&theirs.findings)), (vec!["r1"], vec![]));

    let ours = report(&[off(0), off(-60_000), off(-60_100)]);
    assert_eq!(blamed(&ours, Cause::Clock), ["r1"]);
    assert!(ours.findings[0].text.contains("60.0 s ahead of most"), "{:?}", ours.findings);

    let mut outage = Outage::refused(Code::CLOCK, "refused");
    outage.cause = transport::Cause::Clock { offset_ms: Some(i64::MIN) };
    let refusing = Observation { link: LinkState::Down(outage), ..gone() };
    let refused = report(&[refusing.clone(), refusing.clone(), refusing]);
    assert_eq!(blamed(&refused, Cause::OwnClock), ["r1", "r2", "r3"]);
}

#[test]
fn udp_is_blocked_here_only_if_it_reaches_no_relay() {
    let tcp = || with(|connection| connection.via = Via::Tcp);
    let one = report(&[tcp(), well(), well()]);
    assert_eq!((blamed(&one, Cause::UdpBlocked), causes(&one.findings)), (vec!["r1"], vec![]));
    let all = report(&[tcp(), tcp(), gone()]);
    assert_eq!((all.healthy, causes(&all.findings)), (true, vec![Cause::UdpBlocked]));
}

#[test]
fn revisions_and_releases_that_differ_are_named_and_stay_text() {
    let plan = CheckPlan { revision: Some(2), ..plan(3, &[], "") };
    let has = |revision| with(|connection| connection.revision = Some(revision));
    let report = assessed(&mut KnownLiars::default(), &plan, &[has(1), has(2), has(3)], &[]);
    assert_eq!(blamed(&report, Cause::RevisionBehind), ["r1"]);
    assert_eq!(blamed(&report, Cause::RevisionAhead), ["r3"]);

    let odd = self::report(&[
        well(),
        with(|connection| connection.software = "\x1b[2J\n".into()),
        well(),
    ]);
    assert_eq!(blamed(&odd, Cause::Version), ["r2"]);
    assert!(!odd.relays[1].findings[0].text.contains(char::is_control));

    let old = || with(|connection| connection.capabilities = 0);
    let upgrading = self::report(&[old(), old(), well()]);
    assert_eq!(blamed(&upgrading, Cause::Version), ["r1", "r2"]);
    assert_eq!(upgrading.sets[0].working, 3);
}

#[test]
fn the_agent_is_suspected_when_nothing_answers_at_all() {
    let unnamed = down(transport::Cause::Lookup);
    assert_eq!(causes(&report(&[gone(), unnamed, gone()]).findings), [Cause::CutOff]);
    let lost = report(&[well(), down(transport::Cause::Lookup), well()]);
    assert_eq!((blamed(&lost, Cause::NameLookup), causes(&lost.findings)), (vec!["r2"], vec![]));
    let stopped = down(transport::Cause::PortClosed);
    assert_eq!(causes(&report(&[gone(), stopped, gone()]).findings), []);
}

#[test]
fn a_relay_that_is_filling_is_noted_while_it_still_works() {
    let filled = |full, rounds| {
        let from = Some(backlog::BacklogSize { rounds, bytes: 0 });
        let backlog = backlog::Backlog { from, full_percent: Some(full), ..Default::default() };
        seeing(ProbeResult { backlog: Some(backlog), ..well().result })
    };
    let report = report(&[filled(70, 0), filled(80, 0), filled(45, 450_000)]);
    assert_eq!((blamed(&report, Cause::Full), report.faults_left), (vec!["r2", "r3"], Some(1)));
}

/// A relay that has `old` rounds from one period, and `new` from another.
fn storing(old: u32, new: u32) -> Observation {
    let mut counts = Box::new([0; backlog::Histogram::LEN]);
    counts[0] = new;
    counts[40] = old;
    let histogram = Some(backlog::Histogram { end: Timestamp(0), counts });
    seeing(ProbeResult {
        backlog: Some(backlog::Backlog { histogram, ..Default::default() }),
        ..well().result
    })
}

#[test]
fn a_relay_that_lacks_waiting_mail_has_failed_however_much_else_it_holds() {
    let whole = || storing(0, 20);
    let report = report(&[storing(0, 0), storing(500, 19), whole(), whole(), storing(7, 21)]);
    assert_eq!(blamed(&report, Cause::MissingMail), ["r1", "r2"]);
    assert_eq!((report.relays[0].state, report.faults_left), (RelayState::Incomplete, Some(0)));
}

#[test]
fn liars_can_neither_invent_waiting_mail_nor_hide_it() {
    let none = || storing(0, 0);
    let invented = report(&[storing(9, 9), storing(u32::MAX, 9), none(), none(), none()]);
    assert_eq!(invented.faults_left, Some(2));
    for liar in [none(), storing(u32::MAX, 0), well(), gone()] {
        let report = report(&[none(), liar, storing(0, 20), storing(0, 20), storing(0, 20)]);
        assert_eq!(report.relays[0].state, RelayState::Incomplete);
    }
}

#[test]
fn mail_whose_last_majority_needs_a_relay_that_is_down_still_counts_as_waiting() {
    let report = report(&[storing(0, 0), storing(0, 0), gone(), storing(0, 20), storing(0, 20)]);
    assert_eq!((report.sets[0].working, report.healthy), (2, false));
}

#[test]
fn a_relay_that_is_only_ahead_with_its_receipts_or_behind_with_its_writes_lacks_nothing() {
    let plan = plan(3, &[], "");
    let seen = |counts: [u32; 3]| counts.map(|count| storing(0, count));
    assert_eq!(lacking(&plan, &seen([90, 99, 99]), &seen([40, 49, 49])), [false; 3]);
    assert_eq!(lacking(&plan, &seen([90, 99, 99]), &seen([99, 99, 99])), [false; 3]);
    assert_eq!(lacking(&plan, &seen([0, 99, 99]), &seen([0, 49, 49])), [true, false, false]);
}
