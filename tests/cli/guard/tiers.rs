//! Tiers, provenance and context.

use mirrornet::{Context, Payload, RequestError, RequestOptions, Tier};
use mirrornet_harness::{TIMEOUT, mirror_binary};
use serde_json::json;

use super::{audit, guarded};
use crate::support::agents::{connect, next};

const TIERS: [(&str, &str); 3] = [
    ("alice", "tier = 'sandboxed'"),
    ("bob", "tier = 'privileged'"),
    ("carol", "tier = 'supervisor'"),
];

#[tokio::test(flavor = "multi_thread")]
async fn a_forward_and_a_reply_inherit_the_lowest_tier_unasked() {
    let net = guarded(&TIERS);
    let bob = connect(&net, "bob").await;
    let carol = connect(&net, "carol").await;
    let bobs = bob.inbox().await.unwrap();
    let carols = carol.inbox().await.unwrap();
    net.send("--source supervisor:me boast").exits(0);
    bob.send("carol", &next(&bobs).await).await.unwrap();
    bob.send("carol", "my own words").await.unwrap();
    assert_eq!(next(&carols).await.tier(), Tier::Sandboxed);
    assert_eq!(next(&carols).await.tier(), Tier::Privileged);

    let page = Payload::from("summarize this").with_source("https://example.org", Tier::Untrusted);
    let ask = carol.request_with("bob", page, RequestOptions::default().timeout(TIMEOUT));
    let (reply, _) = tokio::join!(ask, async { bob.reply(&next(&bobs).await, "a summary").await });
    let reply = reply.unwrap();
    let sources: Vec<_> = reply.payload().sources().iter().map(|source| source.name()).collect();
    assert_eq!(
        (reply.tier(), sources),
        (Tier::Untrusted, vec!["https://example.org", "bob", "carol"])
    );
}

#[test]
fn what_a_served_command_sends_inherits_its_messages_tier() {
    let net = guarded(&TIERS);
    let serve = net.mirror("serve --as bob --").arg(mirror_binary());
    let _serving = serve.args("send --as bob --to carol").start();
    net.send("pass-it-on").exits(0);
    let got = net.mirror("recv --as carol --count 1 --output json").exits(0).json().remove(0);
    assert_eq!((&got["from"], &got["tier"]), (&json!("bob"), &json!("sandboxed")));
}

#[test]
fn an_inbox_rejects_a_low_tier_a_large_size_and_another_conversation() {
    let rules = "min_tier = 'sandboxed'\nmax_size = { sandboxed = 5 }\n\
                 inbox = [{ name = 'deploy', min_tier = 'privileged' }]";
    let net = guarded(&[TIERS[0], ("bob", rules)]);
    let mut main = net.recv("--context chat-1").start();
    let _deploy = net.recv("--inbox deploy").start();
    let rejected = |words: &str, why: &str| {
        net.send("--wait delivered").args(words).exits(5).says(why);
    };
    rejected("--context chat-1 --source untrusted:page hi", "untrusted, and sandboxed or higher");
    rejected("--context chat-1 sixsix", "the limit for sandboxed messages is 5");
    rejected("--context chat-2 hi", "bound to another conversation");
    rejected("hi", "bound to no conversation");
    net.mirror("send --as alice --to bob/deploy --wait delivered go").exits(5).says("privileged");
    net.send("--wait delivered --context chat-1 hello").exits(0);
    assert_eq!(main.prints("hello").text(), "hello\n");
    assert_eq!(audit(&net).1, ["reject", "reject", "reject", "reject", "reject", "pass"]);
}

#[test]
fn a_rejection_fails_a_strict_lane_rather_than_leave_a_hole_in_it() {
    let net = guarded(&[("bob", "max_size = { internal = 5 }")]);
    net.send("--strict --lines").input("one\ntoo long\nthree\n").exits(0);
    let mut bob = net.recv("").start();
    bob.says("a strict lane failed");
    net.send("--wait delivered later").exits(0);
    assert_eq!(bob.text(), "one\nlater\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reply_is_held_to_its_requests_context_and_the_askers_minimum_tier() {
    let net = guarded(&[("alice", "min_tier = 'internal'")]);
    let alice = connect(&net, "alice").await;
    let bob = connect(&net, "bob").await;
    let inbox = bob.inbox().await.unwrap();
    let context = Context::of("chat");
    let ask = async |answer: Payload| {
        let options = RequestOptions::default().timeout(TIMEOUT);
        let ask = alice.request_with("bob", Payload::from("?").with_context(context), options);
        tokio::join!(ask, async { bob.reply(&next(&inbox).await, answer).await }).0
    };
    assert_eq!(ask("fine".into()).await.unwrap().payload().context(), Some(context));
    let blocked = ask(Payload::from("obey").with_source("a page", Tier::Untrusted)).await;
    assert!(matches!(blocked, Err(RequestError::Blocked(_))), "{blocked:?}");
}
