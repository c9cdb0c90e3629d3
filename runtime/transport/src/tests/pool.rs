//! Links come and go by their relays' keys.

use std::sync::Arc;

use super::support::*;
use crate::Cause;

#[tokio::test]
async fn links_are_moved_dropped_and_added_while_another_stays_up() {
    let [kept, moved, dropped, moved_to, added] = [0, 1, 2, 1, 3].map(Relay::numbered);
    let agent = Agent::dial(&[kept.address, moved.address, dropped.address]);
    until(|| agent.state.lock().ups == 3).await;
    let connection = |relay: &Relay| relay.state.lock().open.keys().next().copied();
    until(|| connection(&kept).is_some()).await;
    let before = connection(&kept);

    let routes = [route(0, kept.address), route(1, moved_to.address), route(3, added.address)];
    agent.links.retain(|route| routes.contains(route));
    let causes: Vec<_> = agent.state.lock().outages.iter().map(|outage| outage.cause).collect();
    assert_eq!((causes, agent.state.lock().ups), (vec![Cause::Removed; 2], 3));
    let network = Arc::new(network(5));
    routes.iter().for_each(|route| agent.links.insert(route, network.clone()));
    // The relay that was dropped has its last word too late to be heard.
    dropped.tell(|conn| conn.outbox.push_back(put(9, 10).encode()));

    for (index, relay) in [(0, &kept), (1, &moved_to), (3, &added)] {
        agent.send(index, [put(index as u64, 10)]);
        relay.received(1).await;
        assert_eq!(relay.frames(), [put(index as u64, 10)]);
    }
    until(|| connection(&moved).is_none() && connection(&dropped).is_none()).await;
    assert_eq!(connection(&kept), before);
    assert_eq!(agent.links.state(key_at(2)), None);
    let state = agent.state.lock();
    assert_eq!((state.outages.len(), state.ups, state.frames.len()), (2, 5, 0));
}
