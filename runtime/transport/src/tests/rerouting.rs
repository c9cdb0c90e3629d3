use std::collections::BTreeMap;

use super::support::*;
use crate::Route;

#[tokio::test]
async fn links_are_moved_dropped_and_added_while_another_stays_up() {
    let [kept, moved, dropped, moved_to, added] = [(); 5].map(|()| Relay::start());
    let agent = Agent::dial(&[kept.address, moved.address, dropped.address]);
    until(|| agent.state.lock().ups == 3).await;
    let connection = |relay: &Relay| relay.state.lock().open.keys().next().copied();
    until(|| connection(&kept).is_some()).await;
    let before = connection(&kept);

    let route = |name: &str, relay: &Relay| Route {
        name: name.parse().unwrap(),
        address: relay.address.to_string(),
        key: relay_key().public(),
        driver: None,
    };
    let routes = [route("r1", &kept), route("r2", &moved_to), route("r4", &added)];
    let routes: BTreeMap<_, _> = routes.into_iter().enumerate().collect();
    agent.links.reroute(network(3).into(), routes, || {
        let state = agent.state.lock();
        assert_eq!((state.outages.len(), state.ups), (2, 3));
    });
    // The relay that is dropped has its last word too late to be taken for the new one's.
    dropped.tell(|conn| conn.outbox.push_back(put(9, 10).encode()));

    (0..3).for_each(|index| agent.send(index, [put(index as u64, 10)]));
    for (index, relay) in (0..).zip([&kept, &moved_to, &added]) {
        relay.received(1).await;
        assert_eq!(relay.frames(), [put(index, 10)]);
    }
    until(|| connection(&moved).is_none() && connection(&dropped).is_none()).await;
    assert_eq!(connection(&kept), before);
    let state = agent.state.lock();
    assert_eq!((state.outages.len(), state.ups, state.frames.len()), (2, 5, 0));
}
