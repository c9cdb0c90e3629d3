//! `mirror send` with more than one `--to`.

use mirrornet_harness::{Net, numbered};

#[test]
fn every_address_gets_every_line_once() {
    let net = Net::new(3).started();
    let lines = numbered(0..2000);
    let sent = net.send("--to carol/news,bob --lines --json").input(&lines).exits(0).json();
    for to in ["bob", "carol/news"] {
        assert_eq!(sent.iter().filter(|record| record["to"] == to).count(), 2000);
    }
    assert_eq!(net.receive(2000), lines);
    assert_eq!(net.mirror("recv --as carol --inbox news --count 2000").exits(0).text(), lines);
    assert!(net.send("--json alone").exits(0).json()[0].get("to").is_none());
    assert_eq!(net.receive(1), "alone\n");
}

#[test]
fn addresses_that_fail_are_named_and_do_not_stop_the_rest() {
    let net = Net::new(3).with("[limits]\nmax_message = 99\nmailbox_rounds = 1").started();
    net.send("--wait all fills-the-mailbox").exits(0);
    let mut alice = net.send("--to dave --to carol --json hello").exits(5);
    alice.says("bob: a majority of relays refused").says("dave: the topology has no agent");
    alice.says("sent to carol, but failed for bob and dave");
    let records = alice.json();
    let of = |to: &str| records.iter().find(|record| record["to"] == to).unwrap();
    assert_eq!([&of("bob")["exit"], &of("dave")["exit"]], [5, 2]);
    assert!(of("carol")["id"].is_string() && of("bob")["error"].is_string());
    assert_eq!(net.mirror("recv --as carol --count 1").exits(0).text(), "hello\n");
}
