//! A secret key that is given in place of something else is never repeated.

use std::fs;

use mirrornet::{Agent, AgentBuilder};
use mirrornet_harness::{Command, Net};

/// Alice's key as its file has it, and the digits of it that must not be seen.
fn secret(net: &Net) -> (String, String) {
    let text = net.read("keys/alice.key").trim().to_owned();
    let digits = text.rsplit(':').next().unwrap()[..16].to_owned();
    (text, digits)
}

#[track_caller]
fn assert_hidden(command: Command, code: i32, digits: &str) {
    let ended = command.exits(code);
    assert!(!(ended.log() + &ended.text()).contains(digits), "{}", ended.log());
}

#[test]
fn no_argument_or_variable_gets_a_secret_key_repeated() {
    let net = Net::new(1);
    let (key, digits) = secret(&net);
    for words in [
        "",
        "send --as alice --to bob hello --key",
        "send --as alice --to bob hello --state",
        "send --as alice --to bob hello --topology",
        "send --as alice --to bob hello --pin",
        "send --as alice --to bob hello --ttl",
        "send --as alice --to bob hello --wait",
        "send --as alice --to bob hello --card-version",
        "send --as alice --to bob hello",
        "send --as alice --to bob --file",
        "send --as alice hello --to",
        "send --to bob hello --log-format json --as",
        "recv --as bob --metrics",
        "serve --as bob --",
        "relay --as r1 --listen",
        "keygen dave --key",
        "init",
        "quarantine show --as bob",
        "topology sign --operator-key",
        "topology add-relay r2",
        "topology add-relay r2 127.0.0.1:9 --group",
    ] {
        assert_hidden(net.mirror(words).arg(&key), 2, &digits);
    }
    for variable in ["TOPOLOGY", "PIN", "LOG_FORMAT", "CARD_ARTIFACT"] {
        let variable = format!("MIRROR_{variable}");
        assert_hidden(net.send("hello").env(&variable, &key), 2, &digits);
        assert_hidden(net.send("--help").env(&variable, &key), 0, &digits);
    }
    assert_hidden(net.send("hello --key").arg(key.rsplit(':').next().unwrap()), 2, &digits);
    assert_hidden(net.send("hello --topology keys/alice.key"), 2, &digits);
    let mut names = fs::read_dir(net.dir()).unwrap().map(|entry| entry.unwrap().file_name());
    assert!(names.all(|name| name == "keys" || name == "topology.toml"));
}

#[test]
fn a_secret_key_can_still_be_a_message() {
    let net = Net::new(1).started();
    let (key, _) = secret(&net);
    net.send("").arg(&key).exits(0);
    assert_eq!(net.receive(1).trim(), key);
}

#[tokio::test]
async fn no_error_of_the_library_repeats_a_secret_key() {
    let net = Net::new(1);
    let (key, digits) = secret(&net);
    let alice = || Agent::builder(net.topology(), "alice");
    let builders: [AgentBuilder; 8] = [
        Agent::builder(&key, "alice"),
        Agent::builder(net.path("keys/alice.key"), "alice"),
        Agent::builder(net.topology(), &key),
        alice().key(&key),
        alice().state(&key),
        alice().pin(&key),
        alice().version(&key),
        alice().metrics(&key),
    ];
    for builder in builders {
        let error = builder.start().map(drop).unwrap_err();
        assert!(!format!("{error} {error:?}").contains(&digits), "{error}");
    }
    let error = alice().start().unwrap().send(key.as_str(), "hello").await.unwrap_err();
    assert!(!format!("{error} {error:?}").contains(&digits), "{error}");
}
