//! What goes in comes out, in each format, or is refused with the place at fault.

use std::collections::BTreeSet;

use mirrornet_harness::{Net, random_bytes};
use serde_json::json;

#[test]
fn lines_end_at_lf_at_crlf_or_at_the_end_of_the_input() {
    let net = Net::up();
    for input in ["a\nb", "a\nb\n", "a\r\nb\r\n"] {
        net.send("--lines").input(input).exits(0);
        assert_eq!(net.receive(2), "a\nb\n");
    }
    net.assert_no_mail();
}

#[test]
fn no_input_is_no_lines_and_a_blank_line_is_one() {
    let net = Net::up();
    net.send("--lines").input("").exits(0);
    net.send("--lines").input("a\n\nb\n").exits(0);
    assert_eq!(net.receive(3), "a\n\nb\n");
}

#[test]
fn line_of_100_kb_is_one_message() {
    let net = Net::up();
    let line = "0123456789".repeat(10_000) + "\n";
    net.send("--lines").input(&line).exits(0);
    assert!(net.receive(1) == line);
    net.assert_no_mail();
}

#[test]
fn line_is_sent_as_soon_as_it_is_read() {
    let net = Net::up();
    let mut alice = net.send("--lines").open_input().start();
    alice.write("first\nsec");
    assert_eq!(net.receive(1), "first\n");
    alice.write("ond\n");
    assert_eq!(net.receive(1), "second\n");
    alice.exits(0);
}

#[test]
fn any_bytes_are_delivered_exactly() {
    let net = Net::up();
    for payload in [b"", &b"\0a\0\0"[..], b"caf\xe9", b"\x1b[2J\r\n", &random_bytes(600_000)] {
        assert!(round_trip(&net, "", payload) == payload, "{:.40}", payload.escape_ascii());
    }
}

#[test]
fn text_is_not_normalised() {
    let text = "\u{feff}cafe\u{301} caf\u{e9}  \r\n\t\0\n".as_bytes();
    assert_eq!(round_trip(&Net::up(), "--format text", text), text);
}

#[test]
fn text_that_is_not_utf8_is_refused_with_its_offset() {
    let net = Net::up();
    net.send("--format text").input(b"a caf\xe9").exits(2).says("offset 5");
    net.assert_no_mail();
}

#[test]
fn json_arrives_in_canonical_form_with_its_digits() {
    let input = br#"{ "z": 1.50e1, "id": 9007199254740993, "a": "\u00e9" }"#;
    let canonical = r#"{"a":"é","id":9007199254740993,"z":15}"#;
    assert_eq!(round_trip(&Net::up(), "--format json", input), canonical.as_bytes());
}

#[test]
fn json_file_saved_on_windows_is_the_same_as_a_clean_one() {
    let net = Net::up();
    net.write("clean.json", "{\n  \"a\": 1\n}\n");
    net.write("windows.json", "\u{feff}{\r\n  \"a\": 1\r\n}\r\n");
    net.send("--format json --file clean.json").exits(0);
    net.send("--format json --file windows.json").exits(0);
    net.send("--format json --lines").input("\u{feff}{\"a\": 1}\r\n").exits(0);
    assert_eq!(net.receive(3), "{\"a\":1}\n".repeat(3));
}

#[test]
fn json_with_a_repeated_key_or_nan_is_refused_naming_the_place() {
    let net = Net::up();
    let refused = |input: &str| net.send("--format json").input(input).exits(2);
    refused("{\"a\": 1,\n \"a\": 2}").says("line 2").says("column 2");
    refused("[1,\n2,\n  NaN]").says("line 3").says("column 3");
    net.assert_no_mail();
}

#[test]
fn bad_line_stops_the_send_after_the_good_ones_before_it() {
    let net = Net::up();
    net.send("--format json --lines").input("1\n2\nNaN\n4\n").exits(2).says("line 3");
    assert_eq!(net.receive(2), "1\n2\n");
    net.assert_no_mail();
}

#[test]
fn json_output_describes_each_message() {
    let net = Net::up();
    let sent = net.send("--format text --json").arg("two\nlines").exits(0).json();
    net.send("").input(b"\xff\x00").exits(0);
    let [text, bytes] = &net.recv("--count 2 --output json").exits(0).json()[..] else {
        panic!("not two lines")
    };

    assert_eq!(text["id"], sent[0]["id"]);
    assert!(text["id"].as_str().unwrap().starts_with("alice:"));
    assert_eq!([&text["from"], &text["to"], &text["format"]], ["alice", "bob", "text"]);
    assert_eq!(text["payload"], "two\nlines");
    assert_eq!([&text["dissented"], &text["late"]], [&json!([]), &json!(false)]);
    let agreed = text["agreed"].as_array().unwrap().iter().map(|relay| relay.as_str().unwrap());
    assert!(BTreeSet::from_iter(agreed).len() >= 3);
    assert_eq!(text["digest"].as_str().unwrap().len(), 64);
    assert!(!text["sent_at"].is_null());

    assert_eq!([&bytes["format"], &bytes["payload_base64"]], ["bytes", "/wA="]);
    assert!(bytes.get("payload").is_none());
}

fn round_trip(net: &Net, options: &str, input: &[u8]) -> Vec<u8> {
    net.send(options).input(input).exits(0);
    net.recv("--count 1 --output raw").exits(0).bytes()
}
