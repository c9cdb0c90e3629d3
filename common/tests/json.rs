//! Canonical JSON.

use mirrornet_common::json::canonicalize;
use proptest::{prelude::*, test_runner::RngSeed};

#[track_caller]
fn becomes(text: &str, canonical: &str) {
    assert_eq!(canonicalize(text).as_deref(), Ok(canonical));
    assert_eq!(canonicalize(canonical).as_deref(), Ok(canonical));
}

#[track_caller]
fn refused(text: &str, says: &str) {
    let error = canonicalize(text).unwrap_err().to_string();
    assert!(error.contains(says), "{text:?}: {error}");
}

#[test]
fn spacing_order_and_a_byte_order_mark_make_no_difference() {
    becomes(
        "\u{feff}{\r\n\t\"to\" : [ 2 , { \"z\": null, \"y\": {} }, [ ] ],\r\n \"ok\": true }\r\n",
        r#"{"ok":true,"to":[2,{"y":{},"z":null},[]]}"#,
    );
}

#[test]
fn keys_sort_by_utf16_and_not_by_their_spelling() {
    becomes(
        r##"{"\uff21":0,"🦀":0,"\ud7ff":0,"a!":0,"a":0,"#":0,"\"":0," ":0,"\n":0,"\u0001":0,"":0}"##,
        "{\"\":0,\"\\u0001\":0,\"\\n\":0,\" \":0,\"\\\"\":0,\"#\":0,\"a\":0,\"a!\":0,\
         \"\u{d7ff}\":0,\"🦀\":0,\"\u{ff21}\":0}",
    );
}

#[test]
fn strings_keep_only_the_escapes_they_need() {
    becomes(r#""\u0041\/\u00E9\uD83E\udd80\u007f\u2028""#, "\"A/é🦀\u{7f}\u{2028}\"");
    becomes(r#""\u0008\u0009\u000A\u000c\u000d\u001F\u0022\u005c""#, r#""\b\t\n\f\r\u001f\"\\""#);
}

#[test]
fn numbers_are_written_as_ecmascript_writes_them() {
    becomes("[-0, -0.0, 0e9, 1e-999, 1.50, 12E+2, -7.0]", "[0,0,0,0,1.5,1200,-7]");
    becomes("[1e20, 1e21, 1e-6, 1e-7]", "[100000000000000000000,1e+21,0.000001,1e-7]");
    becomes("[4.9e-324, 1.7976931348623157e308]", "[5e-324,1.7976931348623157e+308]");
    becomes("9007199254740993.0", "9007199254740992");
}

#[test]
fn a_long_integer_keeps_its_digits() {
    for digits in ["9007199254740993", "-9223372036854775808", &"7".repeat(400)] {
        becomes(&format!("{{ \"id\": {digits} }}"), &format!("{{\"id\":{digits}}}"));
    }
}

#[test]
fn what_has_no_canonical_form_is_refused_with_its_place() {
    refused("{\"é\": 1, \"\\u00e9\": 2}", "line 1, column 10: the key \"é\" is repeated");
    refused("[{\"b\": 1,\n \"a\": 2,\n \"b\": 3}]", "line 3, column 2: the key \"b\" is repeated");
    refused("[1,\r\n -1e309]", "line 2, column 2: this number is too large");
    for word in ["NaN", "Infinity", "-Infinity"] {
        refused(&format!("[{word}]"), "column 2: JSON has no NaN");
    }
    for half in [r"\ud83e", r"\udd80", r"\ud83e\u0041", r"\udd80\ud83e", r"\ud83e🦀"] {
        refused(&format!("\"{half}\""), "column 2: this escape is a lone surrogate");
    }
}

#[test]
fn what_is_not_json_is_refused() {
    let numbers = ["01", "-", "1.", ".5", "+1", "1e", "1e+", "0x1", "-é"];
    let strings = ["\"", "\"\n\"", "\"\\", "\"\\é\"", "\"\\u+123\"", "\"\\u000é\"", "'a'"];
    let shapes = ["", "[", "[1,]", "[1 2]", "[1}", "{a:1}", "{\"a\"}", "{\"a\":1,}", "1 1", "nul"];
    for text in numbers.iter().chain(&strings).chain(&shapes) {
        refused(text, "invalid JSON at line 1");
    }
}

#[test]
fn nesting_stops_at_128() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    becomes(&nested(128), &nested(128));
    refused(&nested(129), "column 129: arrays and objects are nested more than 128 deep");
    refused(&"{\"a\":".repeat(1_000_000), "nested more than 128");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(8785),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_double_survives(bits: u64) {
        let number = f64::from_bits(bits);
        prop_assume!(number.is_finite());
        let once = canonicalize(&format!("{number:e}")).unwrap();
        prop_assert_eq!(once.parse::<f64>().unwrap(), number);
        prop_assert_eq!(canonicalize(&once).unwrap(), once);
    }

    #[test]
    fn any_keys_come_out_in_utf16_order(
        keys in prop::collection::btree_set(prop::collection::vec(any::<char>(), 0..3), 0..20),
        shared in 0..10usize,
    ) {
        let units = |key| ("k".repeat(shared) + &String::from_iter(key)).encode_utf16().collect();
        let mut keys: Vec<Vec<u16>> = keys.into_iter().map(units).collect();
        let spelt = |key: &Vec<u16>| {
            format!("\"{}\"", key.iter().map(|unit| format!("\\u{unit:04X}")).collect::<String>())
        };
        let given: Vec<String> = keys.iter().rev().map(|key| spelt(key) + ":0").collect();
        keys.sort();
        let sorted: Vec<String> =
            keys.iter().map(|key| canonicalize(&spelt(key)).unwrap() + ":0").collect();
        becomes(&format!("{{{}}}", given.join(",")), &format!("{{{}}}", sorted.join(",")));
    }
}
