use std::fs;

use bytes::Bytes;
use mirrornet_common::{
    Content, Flags, Payload, body,
    policy::{Contract, Rules},
};
use mirrornet_guard::{Decision, Incoming, Requirements, schema_digest};
use serde_json::json;
use tempfile::TempDir;

use crate::{arrival, arrival_with, guard, network, screen};

const SUMMARY: &str = r##"{
  "type": "object",
  "required": ["score"],
  "properties": { "score": { "$ref": "#/$defs/score" }, "$ref": { "pattern": "^(a+)+$" } },
  "additionalProperties": { "type": "integer" },
  "$defs": { "score": { "type": "number", "maximum": 10 } }
}"##;

#[tokio::test]
async fn the_sender_is_told_which_kinds_and_versions_are_accepted() {
    let bob = Bob::accepting(SUMMARY);
    let valid = || Payload::json(r#"{"score":3}"#).unwrap();
    assert_eq!(bob.objection(kind(valid())).await, None);
    let named = |kind: &str| valid().with_kind(kind.parse().unwrap());
    for (payload, why) in [
        (valid(), "it names no kind; the receiver accepts summary/2"),
        (named("order/2"), "the kind order/2 is unknown; the receiver accepts summary/2"),
        (named("summary/1"), "summary/1 is an older version; the receiver accepts summary/2"),
        (named("summary/3"), "summary/3 is a newer version; the receiver accepts summary/2"),
        (kind(r#"{"score":3}"#.into()), "summary/2 must be sent as json, and this is text"),
    ] {
        assert_eq!(bob.objection(payload).await.as_deref(), Some(why));
    }
}

#[tokio::test]
async fn a_broken_rule_is_named_without_any_of_the_payload() {
    let bob = Bob::accepting(SUMMARY);
    let backtracks = json!({ "score": 1, "$ref": "a".repeat(5000) + "SECRET" }).to_string();
    for (text, why) in [
        (r#"{"score":11}"#, "it breaks #/$defs/score/maximum"),
        (r#"{"SECRET":1}"#, "it lacks score, which # requires"),
        (r#"{"SECRET":"SECRET","score":1}"#, "it breaks #/additionalProperties/type"),
        (&backtracks, "it breaks #/properties/$ref/pattern"),
    ] {
        let objection = bob.objection(kind(Payload::json(text).unwrap())).await.unwrap();
        assert_eq!(objection.replace("%24", "$"), format!("it is no valid summary/2: {why}"));
    }
}

#[tokio::test]
async fn json_that_readers_could_take_two_ways_is_rejected() {
    let bob = Bob::accepting(SUMMARY);
    assert_eq!(bob.objection(unchecked(r#"{"id":9007199254740993,"score":0.1}"#)).await, None);
    for text in [
        r#"{"score":99,"score":1}"#,
        r#"{"score":1,"score":99}"#,
        r#"{"sc\u006fre":99,"score":1}"#,
        r#"{"score":10.0000000000000000001}"#,
        r#"{"id":18446744073709551617,"score":1}"#,
        "\u{feff}{\"score\":1}",
        r#"{"score":1}{"score":99}"#,
        &"[".repeat(10_000),
    ] {
        let objection = bob.objection(unchecked(text)).await;
        assert!(objection.is_some_and(|why| why.contains("not canonical JSON")), "{text:.40}");
    }
}

#[tokio::test]
async fn an_integer_is_never_rounded_into_passing() {
    let bob = Bob::accepting(r#"{ "const": 9007199254740992 }"#);
    assert!(bob.objection(unchecked("9007199254740993")).await.unwrap().ends_with("#/const"));
    assert_eq!(bob.objection(unchecked("9007199254740992")).await, None);
    let bob = Bob::accepting(r#"{ "const": 100000000000000000001 }"#);
    assert!(bob.objection(unchecked("100000000000000000000")).await.unwrap().contains("2^63"));
}

#[tokio::test]
async fn a_payload_of_very_many_values_is_refused_or_judged_briefly() {
    let bob = Bob::accepting(
        &json!({ "items": { "anyOf": vec![json!({ "type": "null" }); 50] } }).to_string(),
    );
    let zeros = |count| unchecked(&json!(vec![0; count]).to_string());
    assert!(bob.objection(zeros(90_000)).await.unwrap().contains("it breaks"));
    assert!(bob.objection(zeros(100_000)).await.unwrap().ends_with("more than 100000 values"));
    assert_eq!(bob.objection(unchecked(&json!("\\\",[".repeat(200_000)).to_string())).await, None);
}

#[tokio::test]
async fn only_a_short_error_that_was_asked_for_needs_no_kind() {
    let bob = Bob::accepting(SUMMARY);
    for (len, asked, passes) in [(255, true, true), (256, true, false), (5, false, false)] {
        let outcome = bob.screen_error("x".repeat(len).into(), asked).await;
        assert_eq!(matches!(outcome, Decision::Deliver), passes, "{len} {asked}");
    }
}

#[tokio::test]
async fn an_error_that_names_a_kind_is_held_to_its_schema() {
    let bob = Bob::accepting(SUMMARY);
    let outcome = bob.screen_error(unchecked("[]"), true).await;
    assert!(matches!(outcome, Decision::Reject(_)));
}

#[tokio::test]
async fn a_schema_that_is_not_the_pinned_one_is_never_used() {
    let bob = Bob::accepting(SUMMARY);
    fs::write(bob.dir.path().join("schema.json"), "true").unwrap();
    let guard = guard(bob.dir.path(), Vec::new());
    let network = network(bob.rules.clone());
    assert!(guard.prepare(network.clone()).await.unwrap_err().contains("its digest is blake3:"));
    let outcome = screen(&guard, &network, arrival("alice", 0, unchecked("1"))).await;
    assert!(matches!(outcome, Decision::Defer(..)), "{outcome:?}");
}

#[test]
fn a_schema_has_one_digest_however_it_was_saved() {
    let windows = format!("\u{feff}{}\r\n\r\n", SUMMARY.replace('\n', "\r\n"));
    assert_eq!(digest(windows).unwrap(), digest(SUMMARY).unwrap());
    assert_ne!(digest(SUMMARY.replace("10", "11")).unwrap(), digest(SUMMARY).unwrap());
    assert_eq!(digest("{ }").unwrap(), mirrornet_common::Digest::of(b"{}").to_string());
    let utf16: Vec<u8> = SUMMARY.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(digest(utf16).unwrap_err().contains("UTF-8"));
}

#[test]
fn a_schema_that_could_fetch_or_run_away_is_refused() {
    let other = tempfile::NamedTempFile::new().unwrap();
    fs::write(&other, "{}").unwrap();
    let other = format!("file://{}", other.path().display());
    let anchor = |n: u32| (format!("d{n}"), json!({ "$dynamicAnchor": format!("a{n}") }));
    let anchors: serde_json::Map<_, _> = (0..40).map(anchor).collect();
    for (schema, why) in [
        (json!({ "$ref": other }), "Nothing is fetched"),
        (json!({ "$ref": "other.json#/a" }), "Nothing is fetched"),
        (json!({ "$schema": other }), "is not valid"),
        (json!({ "$dynamicRef": other }), "Nothing is fetched"),
        (json!({ "$id": other, "$ref": "sibling.json" }), "Nothing is fetched"),
        (json!({ "$defs": anchors }), "too many dynamic anchors"),
        (json!({ "enum": vec![0; 20_000] }), "more than 20000 values"),
        (json!({ "pattern": "(?=a)\\1" }), "is not valid"),
        (json!({ "type": "text" }), "is not valid"),
    ] {
        let error = digest(schema.to_string()).unwrap_err();
        assert!(error.contains(why), "{schema:.60}: {error}");
    }
    assert!(digest(r#"{"type":"null","type":"object"}"#).unwrap_err().contains("repeated"));
}

/// An agent whose one contract is summary/2.
pub(crate) struct Bob {
    pub(crate) dir: TempDir,
    pub(crate) rules: Rules,
}

impl Bob {
    pub(crate) fn accepting(schema: &str) -> Self {
        let dir = TempDir::new().unwrap();
        let path = dir.path().join("schema.json");
        fs::write(&path, schema).unwrap();
        let contract =
            Contract { schema: "schema.json".into(), digest: schema_digest(&path).unwrap() };
        let contracts = [("summary/2".parse().unwrap(), contract)].into();
        Self { dir, rules: Rules { contracts, ..Rules::NONE } }
    }

    async fn screen_error(&self, payload: Payload, asked: bool) -> Decision {
        let error =
            arrival_with("alice", 0, Content { error: true, ..payload.into() }, Flags::default());
        let mut error = if asked { Incoming::awaited_reply(error) } else { Incoming::new(error) };
        let guard = guard(self.dir.path(), Vec::new());
        guard.screen(&network(self.rules.clone()), &Requirements::default(), &mut error).await
    }

    pub(crate) async fn objection(&self, payload: Payload) -> Option<String> {
        let guard = guard(self.dir.path(), Vec::new());
        let network = network(self.rules.clone());
        match screen(&guard, &network, arrival("alice", 0, payload)).await {
            Decision::Deliver => None,
            Decision::Reject(refusal) => Some(refusal.for_sender()),
            other => panic!("{other:?}"),
        }
    }
}

pub(crate) fn kind(payload: Payload) -> Payload {
    payload.with_kind("summary/2".parse().unwrap())
}

/// Any text as JSON, as a sender with a program of its own could write it.
fn unchecked(text: &str) -> Payload {
    let record = [&[2, 0, 0][..], &(text.len() as u32).to_be_bytes(), text.as_bytes()].concat();
    kind(body::records(&Bytes::from(record), 1).unwrap().remove(0).unwrap().payload)
}

pub(crate) fn digest(schema: impl AsRef<[u8]>) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, schema).unwrap();
    schema_digest(file.path()).map(|digest| digest.to_string()).map_err(|error| error.to_string())
}
