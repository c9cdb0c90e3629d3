//! What a schema means, and what it may cost.

use mirrornet_common::Payload;
use serde_json::{Map, Value, json};

use crate::contracts::{Bob, digest, kind};

async fn objection(bob: &Bob, value: &Value) -> Option<String> {
    bob.objection(kind(Payload::json(&value.to_string()).unwrap())).await
}

/// `valid` and `invalid` are arrays of payloads.
async fn assert_means(schema: Value, valid: Value, invalid: Value) {
    let bob = Bob::accepting(&schema.to_string());
    for value in valid.as_array().unwrap() {
        assert_eq!(objection(&bob, value).await, None, "{schema} with {value}");
    }
    for value in invalid.as_array().unwrap() {
        let why = objection(&bob, value).await;
        let is_named = why.as_ref().is_some_and(|why| why.contains('#'));
        assert!(is_named, "{schema} with {value}: {why:?}");
    }
}

/// `count` definitions, each made by `link` of a reference to the next, and then `last`.
fn chain(count: usize, link: impl Fn(Value) -> Value, last: Value) -> Value {
    let next = |n: usize| json!({ "$ref": format!("#/$defs/{}", n + 1) });
    let mut defs: Map<_, _> = (0..count).map(|n| (n.to_string(), link(next(n)))).collect();
    defs.insert(count.to_string(), last);
    json!({ "$ref": "#/$defs/0", "$defs": defs })
}

fn nested(depth: usize, leaf: Value) -> Value {
    (0..depth).fold(leaf, |inner, _| json!([inner]))
}

#[tokio::test]
async fn a_multiple_is_judged_in_decimal() {
    let cents = json!([19.99, 0.07, -4.35, 1070468.14, 0, 1e21, u64::MAX]);
    assert_means(json!({ "multipleOf": 0.01 }), cents, json!([19.995, 0.001, 1e-9])).await;
    assert_means(json!({ "multipleOf": 0.1 }), json!([0.3]), json!([0.1 + 0.2])).await;
    assert_means(json!({ "multipleOf": 2 }), json!([u64::MAX - 1]), json!([u64::MAX])).await;
}

#[tokio::test]
async fn a_pattern_has_the_meaning_that_ecma_262_gives_it() {
    for (pattern, valid, invalid) in [
        ("^.$", json!(["a", "😀", "\u{85}"]), json!(["\n", "\r", "\u{2028}", "\u{2029}", "a\n"])),
        (r"^\s$", json!(["\u{3000}", "\u{2028}", "\u{feff}"]), json!(["\u{85}", "\u{200b}"])),
        (r"^\S+$", json!(["\u{85}"]), json!(["a\u{1680}"])),
        (r"^[^\s]$", json!(["\u{85}"]), json!(["\u{202f}"])),
        (r"^\d\w$", json!(["1_"]), json!(["٣a", "1é"])),
        (r"\bcat\b", json!(["écat"]), json!(["scat"])),
        (r"^[^]$", json!(["\n"]), json!([""])),
        (r"^[a&&b]$", json!(["&"]), json!(["c"])),
        (r"^\cJ\u00e9\p{Letter}$", json!(["\néß"]), json!(["\né1"])),
    ] {
        assert_means(json!({ "pattern": pattern }), valid, invalid).await;
    }
    let keys = json!({ "patternProperties": { "^.$": true }, "additionalProperties": false });
    assert_means(keys, json!([{ "a": 1 }]), json!([{ "\r": 1 }])).await;
}

#[tokio::test]
async fn a_schema_can_refer_to_itself_and_to_anchors_and_ids() {
    let children = json!({ "type": "array", "items": { "$ref": "#/$defs/Node" } });
    let node = json!({ "required": ["name"], "properties": { "children": children } });
    let tree = |leaf| (0..60).fold(leaf, |node, _| json!({ "name": "n", "children": [node] }));
    let schema = json!({ "$ref": "#/$defs/Node", "$defs": { "Node": node } });
    assert_means(schema, json!([tree(json!({ "name": "leaf" }))]), json!([tree(json!({}))])).await;
    for (reference, number) in [
        (json!({ "$ref": "#n" }), json!({ "$anchor": "n", "type": "number" })),
        (json!({ "$dynamicRef": "#n" }), json!({ "$dynamicAnchor": "n", "type": "number" })),
        (json!({ "$ref": "urn:example:n" }), json!({ "$id": "urn:example:n", "type": "number" })),
        (json!({ "$ref": "n.json" }), json!({ "$id": "n.json", "type": "number" })),
    ] {
        let schema = json!({ "items": reference, "$defs": { "n": number } });
        assert_means(schema, json!([[1]]), json!([["1"]])).await;
    }
    let any_schema = json!({ "$ref": "https://json-schema.org/draft/2020-12/schema" });
    assert_means(any_schema, json!([{ "type": "null" }]), json!([{ "type": 1 }])).await;
}

#[tokio::test]
async fn a_wide_union_of_recursive_models_takes_a_large_payload() {
    let model = |n: usize| {
        let properties = json!({ "args": { "items": { "$ref": "#" } }, "op": { "const": n } });
        json!({ "type": "object", "required": ["op"], "properties": properties })
    };
    let schema = json!({ "anyOf": (0..20).map(model).collect::<Vec<_>>() });
    let leaves = json!({ "op": 19, "args": vec![json!({ "op": 19 }); 5000] });
    let deep = (0..50).fold(leaves, |inner, _| json!({ "op": 19, "args": [inner] }));
    assert_eq!(objection(&Bob::accepting(&schema.to_string()), &deep).await, None);
}

/// Followed naively, each of these takes 2^40 steps or more, or more stack than a thread has.
#[tokio::test]
async fn no_schema_and_payload_run_away() {
    let again = json!({ "items": { "$ref": "#" }, "type": "array" });
    let closed = |next: Value| json!({ "anyOf": [next, next], "unevaluatedProperties": false });
    let looping = |next: Value| json!({ "oneOf": [next, next, { "$ref": "#" }] });
    for schema in [
        json!({ "$ref": "#" }),
        json!({ "anyOf": [again, again] }),
        json!({ "oneOf": [again, again, { "not": again }], "unevaluatedItems": false }),
        chain(40, |next| json!({ "allOf": [next, next] }), json!({})),
        chain(40, |next| json!({ "anyOf": [next, next] }), json!(false)),
        chain(40, |next| json!({ "anyOf": [next, next] }), again.clone()),
        chain(40, closed, json!({ "properties": { "a": true } })),
        chain(40, looping, json!({ "type": "null" })),
        chain(500, |next| next, again.clone()),
    ] {
        let bob = Bob::accepting(&schema.to_string());
        for value in [nested(127, json!(0)), json!({ "a": 1, "b": 2 })] {
            objection(&bob, &value).await;
        }
    }
}

#[tokio::test]
async fn a_payload_that_cannot_be_judged_is_rejected() {
    let deep = chain(1000, |next| json!({ "allOf": [next] }), json!({ "items": { "$ref": "#" } }));
    let long = json!({ "allOf": vec![json!({ "items": { "pattern": "^a" } }); 100] });
    for (schema, value) in
        [(deep, nested(127, json!(0))), (long, json!(vec!["a".repeat(1 << 20); 16]))]
    {
        let why = objection(&Bob::accepting(&schema.to_string()), &value).await;
        assert!(why.as_ref().is_some_and(|why| why.ends_with("too much work")), "{why:?}");
    }
}

#[tokio::test]
async fn a_schema_that_the_first_release_pinned_keeps_its_digest_and_its_meaning() {
    let schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "properties": {
            "at": { "format": "date" },
            "code": { "pattern": "(?i)^(?P<letters>ab)\\z" },
            "file": { "contentEncoding": "base64", "contentMediaType": "application/json" },
            "size": { "maximum": 1e19, "minimum": -1.5e300 },
        },
    });
    assert_eq!(
        digest(schema.to_string()).unwrap(),
        "5df2423a8a99d84feaac4e13c22bb37ec41224377ab922c1bf82deb010afa611"
    );
    let valid = json!([{ "at": "2027-01-15", "code": "AB", "file": "?", "size": 1 }]);
    assert_means(schema, valid, json!([{ "at": "soon" }, { "code": "abc" }])).await;
}
