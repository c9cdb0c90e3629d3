//! A contract that cannot be enforced lets nothing through, with the `contracts` feature or without.

use mirrornet_common::{
    Digest, Payload,
    policy::{Contract, Rules},
};
use mirrornet_guard::{Decision, ensure_supported};
use tempfile::TempDir;

use crate::{arrival, guard, name, network, screen};

#[tokio::test]
async fn only_a_build_with_the_feature_lets_a_message_meet_a_contract() {
    let dir = TempDir::new().unwrap();
    std::fs::write(dir.path().join("any.json"), "{}").unwrap();
    let contract = Contract { schema: "any.json".into(), digest: Digest::of(b"{}") };
    let rules = Rules { contracts: [("any/1".parse().unwrap(), contract)].into(), ..Rules::NONE };
    let supported = ensure_supported(&name("bob"), &rules);
    let payload = Payload::json("1").unwrap().with_kind("any/1".parse().unwrap());
    let guard = guard(dir.path(), Vec::new());
    let decision = screen(&guard, &network(rules), arrival("alice", 0, payload)).await;
    if cfg!(feature = "contracts") {
        assert_eq!((supported, decision), (Ok(()), Decision::Deliver));
    } else {
        assert!(supported.unwrap_err().contains("`contracts` feature"));
        assert!(matches!(decision, Decision::Defer(why) if why.contains("`contracts` feature")));
    }
    assert_eq!(ensure_supported(&name("bob"), &Rules::NONE), Ok(()));
}
