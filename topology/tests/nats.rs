//! A NATS cluster as one of the relays.

use mirrornet_topology::{RouteKind, Topology, keyfile};

fn with_route(route: &str) -> Result<Topology, String> {
    let [a, b, c] = [(); 3].map(|()| keyfile::generate().public());
    let text = format!(
        "network = 'n'\nrelay = [\n{{ name = 'r1', address = 'a.test:1', key = '{a}' }},\n\
         {{ name = 'r2', address = 'b.test:1', key = '{b}' }},\n\
         {{ name = 'n1', key = '{c}', {route} }}]"
    );
    Topology::parse(&text, "t").map_err(|error| error.to_string())
}

#[test]
fn cluster_is_one_vote_however_many_nodes_it_has() {
    let topology = with_route("kind = 'nats', nodes = ['c.test:1', 'd.test:1', '[::1]:2']");
    let deployment = topology.unwrap().deploy(false).unwrap();
    assert_eq!(deployment.network().quorum.members().len(), 3);
    let route = &deployment.sets()[0].routes()[2];
    assert_eq!((route.kind, &*route.address), (RouteKind::Nats, "c.test:1,d.test:1,[::1]:2"));
}

#[test]
fn mistakes_in_a_cluster_are_named() {
    for (route, problem) in [
        ("kind = 'kafka'", r#"must be "mirror" or "nats""#),
        ("nodes = ['c.test:1']", "only a relay with"),
        ("kind = 'nats', address = 'c.test:1'", "and no `address`"),
        ("kind = 'nats', nodes = []", "1 to 9 addresses"),
        ("kind = 'nats', nodes = ['nats://c.test:1']", "write a host and a port"),
        ("kind = 'nats', nodes = ['c.test:1', 'C.test:1']", "the same address as n1"),
        ("kind = 'nats', nodes = ['a.test:1']", "the same address as r1"),
    ] {
        let error = with_route(route).unwrap_err();
        assert!(error.contains(problem), "{route}: {error}");
    }
    let error = with_route("kind = 'nats'").unwrap().deploy(false).unwrap_err().to_string();
    assert!(error.contains("needs `nodes`"), "{error}");
}

#[test]
fn network_with_a_cluster_has_at_most_256_agents() {
    let with_agents = |route: &str, count: usize| {
        let agents: String = (0..count).map(|at| format!("{{ name = 'a{at}' }},")).collect();
        let text = format!(
            "relay = [{{ name = 'r1' }}, {{ name = 'n1', standby = true, {route} }}]\n\
             agent = [{agents}]"
        );
        Topology::parse(&text, "t").map(drop).map_err(|error| error.to_string())
    };
    assert_eq!(with_agents("kind = 'nats'", 256), Ok(()));
    assert_eq!(with_agents("kind = 'mirror'", 257), Ok(()));
    let error = with_agents("kind = 'nats'", 257).unwrap_err();
    assert!(error.contains("n1 is a NATS route, which serves at most 256 agents"), "{error}");
}

#[test]
fn node_that_shares_a_host_with_another_relay_is_warned_of() {
    let warns = |nodes: &str| {
        let topology = with_route(&format!("kind = 'nats', nodes = {nodes}")).unwrap();
        topology.warnings().iter().any(|warning| warning.contains("are on one host"))
    };
    assert!(warns("['c.test:1', 'a.test:2']"));
    assert!(!warns("['c.test:1', 'c.test:2']"));
}

#[test]
fn check_counts_each_voting_cluster_as_a_relay_that_keeps_its_shares() {
    let check = |clusters: usize| {
        let kind = |at| if at <= clusters { "nats" } else { "mirror" };
        let relay = |at| format!("{{ name = 'r{at}', kind = '{}' }},", kind(at));
        let relays: String = (1..=5).map(relay).collect();
        let text = format!("relay = [{relays} {{ name = 's', kind = 'nats', standby = true }}]");
        Topology::parse(&text, "t").unwrap().check().to_string()
    };
    assert!(!check(0).contains("forward"));
    for (clusters, words) in [
        (1, "at r1, so sealed mail is forward secret with up to 1 other relay compromised"),
        (2, "is forward secret only if no other relay is compromised"),
        (3, "so sealed mail has no forward secrecy"),
    ] {
        assert!(check(clusters).contains(words), "{}", check(clusters));
    }
}
