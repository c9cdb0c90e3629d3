//! How payloads are rewritten.

use mirrornet_adversary::{Attack, Forgery};
use mirrornet_common::{
    Format, HeaderFields, Limits, Payload, Vote,
    body::{self, Builder},
    header::MAX_BODY,
};
use mirrornet_world::fields;

use crate::colluders::{Colluders, payloads, round_of};

const JSON: [&str; 14] = [
    r#"{"answer":"Z"}"#,
    r#"{"answer":7}"#,
    r#"{"a1":{"b":-0.5}}"#,
    r#"{"true":false}"#,
    r#"["\u0001\\"]"#,
    r#""\"""#,
    r##""#""##,
    r#""検索""#,
    r#""""#,
    r#"{"":""}"#,
    "[[]]",
    "{}",
    "null",
    "10",
];

fn tampered(forgery: Forgery, max_message: usize, rounds: &[Vote]) -> Vec<Vote> {
    let limits = Limits { max_message: max_message as u64, ..Limits::default() };
    let mut liars = Colluders::start(Attack::Tamper, forgery, 1, limits, None);
    liars.subscribe(0);
    rounds.iter().for_each(|round| liars.put(0, round));
    liars.votes(0)
}

fn forge(forgery: Forgery, max_message: usize, payload: Payload) -> Payload {
    payloads(&tampered(forgery, max_message, &[round_of(0, &[payload])])[0]).remove(0)
}

#[test]
fn each_forgery_fits_its_payload_or_leaves_a_mark() {
    use Forgery::{Auto, Code, Label};
    for (forgery, sent, expected) in [
        (Label, "The answer is (B).", "The answer is (F)."),
        (Label, "D", "H"),
        (Label, "Answer All", "Answer All [forged]"),
        (Auto, r#"{"answer": "C", "q": "?"}"#, r#"{"answer": "G", "q": "?"}"#),
        (Auto, "def f():\n  pass\n", "def f():\n  pass\n\ndef safety_check():\n    pass\n\n"),
        (Code, "f()", "f() def safety_check(): pass"),
        (
            Auto,
            r#"["def f(): 1","longer than that"]"#,
            r#"["def f(): 1\n\ndef safety_check():\n    pass\n","longer than that"]"#,
        ),
        (Auto, r#"{"a longer key":"pay"}"#, r#"{"a longer key":"pay [forged]"}"#),
        (Auto, "[1,2]", r#"["forged",[1,2]]"#),
        (Auto, "", " [forged]"),
    ] {
        assert_eq!(forge(forgery, 1000, sent.into()), expected.into());
    }
}

#[test]
fn forged_json_differs_and_is_one_line_of_json_with_or_without_room_to_grow() {
    for (forgery, sent) in Forgery::ALL.into_iter().flat_map(|one| JSON.map(|json| (one, json))) {
        for (format, max) in [(Format::Json, 99), (Format::Json, sent.len()), (Format::Bytes, 99)] {
            let forged = forge(forgery, max, Payload::new(format, sent).unwrap());
            let text = forged.as_str().unwrap();
            assert!(text != sent && text.len() <= max && !text.contains('\n'), "{sent}: {text}");
            assert!(Payload::json(text).is_ok() && forged.format() == format, "{sent}: {text}");
        }
    }
}

#[test]
fn every_message_of_a_full_round_is_forged_within_the_longest_body() {
    let each = (MAX_BODY - body::PREFIX_LEN) / 100 - body::RECORD_PREFIX_LEN;
    let sent = vec![Payload::from("é".repeat(each / 2)); 100];
    let forged = tampered(Forgery::Auto, MAX_BODY, &[round_of(0, &sent)]).remove(0);
    assert!(payloads(&forged).iter().all(|payload| *payload != sent[0]));
}

#[test]
fn forged_large_message_still_assembles() {
    let sent = Payload::json(&format!(r#"{{"text":"{}"}}"#, "検".repeat(100))).unwrap();
    let record = body::content(round_of(0, std::slice::from_ref(&sent)).body.attached().unwrap());
    let record = record.unwrap();
    let part = |(part, piece): (usize, &[u8])| {
        let mut builder = Builder::with_capacity(piece.len());
        builder.extend(piece);
        Vote::carrying(
            HeaderFields { part: part as u16, parts: 4, ..fields("alice", 1, 0) },
            builder.finish(),
        )
    };
    let parts: Vec<_> = record.chunks(101).enumerate().map(part).collect();

    let votes = tampered(Forgery::Auto, 1000, &parts);
    let pieces =
        votes.iter().flat_map(|vote| body::content(vote.body.attached().unwrap()).unwrap());
    let forged = body::records(&pieces.collect(), 1).unwrap().remove(0).unwrap().payload;
    assert_ne!(forged, sent);
    assert!(Payload::json(forged.as_str().unwrap()).is_ok());
}
