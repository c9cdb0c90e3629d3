//! Delegation: alice holds scopes, bob is lent them, and carol acts.

use mirrornet::{GrantError, GrantOptions};
use mirrornet_harness::Net;

use super::guarded;
use crate::support::agents::{connect, next};

const RULES: [(&str, &str); 2] =
    [("alice", "holds = ['search', 'mail:send']"), ("bob", "may_hold = ['search']")];

#[test]
fn a_served_command_runs_under_a_grant_until_it_is_spent_or_revoked() {
    let net = guarded(&RULES);
    let issue = || net.mirror("grant issue --as alice --to bob --steps 2 --scope search,mail:send");
    let grant = issue().exits(0).says("may not: mail:send").text();
    let ask = |who: &str, grant: &str| {
        net.mirror("request --to carol topic --as").arg(who).arg("--grant").arg(grant)
    };
    let serve = || net.mirror("serve --as carol --scope search -- cat").start();

    let server = serve();
    net.mirror("request --as alice --to carol topic").exits(0);
    net.mirror("request --as bob --to carol topic").exits(5).says("bob does not hold search");
    ask("carol", &grant).exits(5).says("given to bob, so carol cannot use it");
    assert_eq!(ask("bob", &grant).exits(0).text(), "topic");
    drop(server);

    let _server = serve();
    let send = net.mirror("send --as bob --to carol --wait delivered topic --grant");
    send.arg(&grant).exits(0);
    ask("bob", &grant).exits(5).says("no steps left");

    let grant = issue().exits(0).text();
    let shown = net.mirror("grant show --as bob").arg(&grant).exits(0).text();
    let shown: serde_json::Value = shown.parse().unwrap();
    assert_eq!(shown["scopes"], serde_json::json!(["search"]));
    for party in ["alice", "bob"] {
        let revoke = net.mirror("grant revoke --as").arg(party).arg(shown["id"].as_str().unwrap());
        revoke.exits(5).says("the grant still works wherever it is honoured");
    }
    net.mirror("grant revoke --as carol").arg(shown["id"].as_str().unwrap()).exits(0);
    ask("bob", &grant).exits(5).says("revoked");
    ask("bob", &grant[..100]).exits(2).says("--grant: the grant is not valid");
}

#[test]
fn a_grant_is_passed_on_with_no_relay_running_and_only_as_far_as_its_depth() {
    let net = Net::new(3);
    RULES.iter().for_each(|(agent, lines)| net.add_to_entry(agent, lines));
    let issue = |words: &str| net.mirror("grant issue --to bob --scope search").args(words);
    issue("--as bob").exits(5).says("none of those scopes");
    let grant = issue("--as alice --depth 1").exits(0).text();
    let child = issue("--as bob --depth 5 --under").arg(&grant).exits(0).text();
    issue("--as bob --under").arg(&child).exits(5).says("may not pass its grant on");
    net.add_to_entry("carol", "holds = ['mail:*']");
    issue("--as alice").exits(2).says("no wildcards");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grant_is_handed_over_used_and_revoked_by_message() {
    let net = guarded(&RULES);
    let (alice, bob, carol) =
        tokio::join!(connect(&net, "alice"), connect(&net, "bob"), connect(&net, "carol"));
    let tasks = bob.inbox().await.unwrap();
    let calls = carol.inbox().await.unwrap();
    let grant = alice.grant("bob", &["search"], GrantOptions::default()).unwrap();
    alice.send("bob", grant.attach("look this up")).await.unwrap();
    let task = next(&tasks).await;

    bob.send("carol", &task).await.unwrap();
    assert_eq!(carol.grant_in(&next(&calls).await).unwrap_err(), GrantError::Missing);
    bob.send("carol", bob.grant_in(&task).unwrap().attach("a topic")).await.unwrap();
    let call = next(&calls).await;
    assert_eq!(carol.authorize(&call, "search").await, Ok(()));
    assert!(matches!(carol.authorize(&call, "mail:send").await, Err(GrantError::NotAllowed(_))));

    assert!(matches!(carol.accept_revocation(&call).await, Err(GrantError::NotAllowed(_))));
    assert!(matches!(alice.revoke(&grant.id()).await, Err(GrantError::NotHonouredHere(_))));
    alice.send("carol", grant.attach("revoke")).await.unwrap();
    carol.accept_revocation(&next(&calls).await).await.unwrap();
    assert_eq!(carol.authorize(&call, "search").await, Err(GrantError::Revoked));
}
