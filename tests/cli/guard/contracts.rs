//! Typed contracts.

use mirrornet_harness::Net;

use super::audit;

const SCHEMA: &str = "\u{feff}{\r\n \"properties\": { \"score\": { \"maximum\": 10 } }\r\n}\r\n";

#[test]
fn a_contract_is_pinned_enforced_and_explained_without_leaking() {
    let net = Net::new(3);
    net.write("s.json", SCHEMA);
    let digest = net.mirror("topology digest s.json").exits(0).text();
    let contract = format!("kind = 'summary', version = 2, schema = 's.json', {}", digest.trim());
    net.add_to_entry("bob", &format!("contract = [{{ {contract} }}]"));
    let net = net.started();

    let mut bob = net.recv("").start();
    let send = |words| net.send("--wait delivered --format json").args(words);
    send(r#"{"score":1}"#).exits(5).says("it names no kind");
    send(r#"--kind summary/1 {"score":1}"#).exits(5).says("older version");
    send(r#"--kind summary/2 {"SECRET":1,"score":11}"#).exits(5).says("#/properties/score/maximum");
    send(r#"--kind summary/2 {"score":1}"#).exits(0);
    assert_eq!(bob.says("score/maximum").text(), "{\"score\":1}\n");
    assert!(!bob.log().contains("SECRET") && !audit(&net).0.contains("SECRET"));
    drop(bob);

    let _plain = net.mirror("serve --as carol --inbox plain -- cat").start();
    let _typed = net.mirror("serve --as carol --format json --kind summary/2 -- cat").start();
    net.mirror("request --as bob --to carol/plain {}").exits(5).says("rejected the reply");
    net.mirror("request --as bob --to carol {}").exits(0).prints("{}");
    net.mirror("tunnel serve --as bob --inbox t --allow alice --upstream 1").exits(5);

    net.write("s.json", "true");
    net.recv("").exits(2).says("not the one that the topology pins");
    net.mirror("topology check").exits(0).says("bob cannot receive here");
}
