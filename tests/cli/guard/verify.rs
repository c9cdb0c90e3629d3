//! Independent verification: alice asks herself, bob and carol.

use futures_util::future::join_all;
use mirrornet::{Agent, Message, Payload, RequestError, Verified, VerifyError, VerifyOptions};
use mirrornet_harness::{Net, TIMEOUT};

use super::guarded;
use crate::support::agents::{connect, next, text};

const ALL: [&str; 3] = ["alice", "bob", "carol"];

/// Each agent gives its answer in JSON, or an error for `"error"`, or nothing for `"silent"`.
async fn verify(
    answers: [&str; 3],
    agree: usize,
    options: VerifyOptions,
) -> (Net, Vec<Agent>, Result<Verified, VerifyError>) {
    let net = guarded(&[]);
    let agents = join_all(ALL.map(|name| connect(&net, name))).await;
    let answer = async |(agent, answer): (&Agent, &str)| {
        let request = next(&agent.inbox().await.unwrap()).await;
        match answer {
            "silent" => {}
            "error" => drop(agent.reply_error(&request, "no idea").await.unwrap()),
            _ => drop(agent.reply(&request, Payload::json(answer).unwrap()).await.unwrap()),
        }
    };
    let answering = join_all(agents.iter().zip(answers).map(answer));
    let verifying = agents[0].verify(&ALL, "how many?", agree, options.timeout(TIMEOUT));
    let verified = tokio::select! {
        verified = verifying => verified,
        never = async { answering.await; std::future::pending().await } => never,
    };
    (net, agents, verified)
}

fn senders(answers: &[Message]) -> Vec<&str> {
    answers.iter().map(|answer| answer.sender().as_str()).collect()
}

fn within_one() -> VerifyOptions {
    let number = |message: &Message| text(message).parse::<i32>().unwrap();
    VerifyOptions::default().compare(move |one, other| number(one) - number(other) <= 1)
}

#[tokio::test(flavor = "multi_thread")]
async fn two_spellings_of_one_answer_outvote_a_liar_and_need_not_wait_for_it() {
    for first in [r#"{"n": 8}"#, "silent"] {
        let answers = [first, r#"{"n": 7, "a": 1}"#, r#"{ "a": 1.0, "n": 7 }"#];
        let (_net, agents, verified) = verify(answers, 2, VerifyOptions::default()).await;
        let verified = verified.unwrap();
        assert_eq!(text(verified.answer()), r#"{"a":1,"n":7}"#);
        assert_eq!(senders(verified.agreed()), ["bob", "carol"]);
        assert!(agents[0].quarantine().list().unwrap().is_empty());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn answers_that_do_not_agree_are_held_for_review() {
    let (net, _agents, verified) = verify(["error", "7", "8"], 2, VerifyOptions::default()).await;
    let Err(VerifyError::NoAgreement { held, failed, .. }) = verified else { panic!() };
    assert!(matches!(&failed[..], [(agent, RequestError::Failed(_))] if *agent == "alice"));
    let listed = super::held(&net, "alice", 2);
    assert!(held.len() == 2 && held.iter().all(|id| listed.contains(&id.to_string())));
}

#[tokio::test(flavor = "multi_thread")]
async fn every_pair_must_pass_the_comparison_both_ways_round() {
    let (_net, _agents, verified) = verify(["7", "8", "7"], 3, within_one()).await;
    assert_eq!(senders(verified.unwrap().agreed()), ALL);
    let (_net, _agents, verified) = verify(["7", "9", "8"], 3, within_one()).await;
    assert!(matches!(verified, Err(VerifyError::NoAgreement { .. })));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_panel_that_could_split_or_that_counts_an_agent_twice_is_refused() {
    let net = guarded(&[]);
    let alice = connect(&net, "alice").await;
    for (to, agree, why) in [
        (&["bob", "carol"][..], 1, "two answers could both win"),
        (&["bob", "carol"], 3, "from 2 to 2 must agree"),
        (&["bob", "bob/other", "carol"], 2, "listed twice"),
        (&["bob", "dave", "carol"], 2, "no agent named dave"),
        (&[], 0, "from 1 to 16"),
    ] {
        let error = alice.verify(to, "?", agree, VerifyOptions::default()).await.unwrap_err();
        assert!(error.to_string().contains(why), "{error}");
    }
}
