//! Who may publish, and to whom.

use mirrornet::{SendError, TopicError};
use mirrornet_harness::until;

use super::{publish, receive, subscribe, with_topic};
use crate::support::agents::connect;

#[test]
fn a_subscriber_takes_only_publishers_messages_in_the_topics_inbox() {
    let net = with_topic("publishers = ['alice']\nsubscribers = ['bob']").started();
    let why = "carol is not among the publishers of the topic events";
    net.mirror("send --as carol --to topic:events hi").exits(5).says(why);
    let mut bob = subscribe(&net, "bob").start();
    net.mirror("send --as carol --to bob/events --wait delivered direct").exits(5).says(why);
    publish(&net, "published").exits(0);
    assert_eq!(bob.prints("published").text(), "published\n");

    // To an agent that does not subscribe, it is an inbox like any other.
    net.mirror("send --as carol --to dave/events direct").exits(0);
    assert_eq!(receive(&net, "dave", 1), "direct\n");
}

#[test]
fn a_retried_dead_letter_is_judged_by_its_first_sender_and_never_lost() {
    let net = with_topic("publishers = ['alice']\nsubscribers = ['bob']").started();
    let failing = net.mirror("serve --as bob --inbox events --attempts 1 -- false").start();
    publish(&net, "--wait delivered event").exits(0);
    failing.stop();

    net.edit("publishers = ['alice']", "publishers = ['bob']");
    net.mirror("dead retry --as bob --all").exits(0);
    let mut bob = subscribe(&net, "bob").start();
    bob.says("alice is not among the publishers");
    let is_back = || net.mirror("dead list --as bob --json").exits(0).text().contains("publishers");
    until("the letter to return", is_back);
    assert_eq!(bob.stop().text(), "");

    net.edit("publishers = ['bob']", "publishers = ['alice']");
    net.mirror("dead retry --as bob --all").exits(0);
    assert_eq!(receive(&net, "bob", 1), "event\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_never_widens_whom_an_agent_may_send_to() {
    let net = with_topic("").with("[[topic]]\nname = 'listed'\nsubscribers = ['bob', 'carol']");
    net.add_to_entry("alice", "may_send_to = ['bob']");
    net.add_to_entry("dave", "may_send_to = []");
    let net = net.started();
    let alice = connect(&net, "alice").await;
    let open = alice.publish("events", "hi").await.unwrap();
    assert_eq!(Vec::from_iter(open.sent.into_keys()), ["bob"]);
    assert!(open.failed.is_empty());

    let listed = alice.publish("topic:listed", "hi").await.unwrap();
    assert_eq!(Vec::from_iter(listed.sent.into_keys()), ["bob"]);
    let error = listed.failed[&"carol".parse().unwrap()].to_string();
    assert!(error.contains("alice may not send to carol"), "{error}");

    let dave = connect(&net, "dave").await;
    let error = dave.publish("events", "hi").await.unwrap_err();
    assert!(matches!(error, SendError::Topic(TopicError::NoSubscribers(..))), "{error}");
    assert!(matches!(dave.publish("listed", "hi").await, Err(SendError::Refused(_))));
}
