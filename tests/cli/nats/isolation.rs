//! What the printed configuration keeps one agent from doing to another.

use std::fs;

use base64::{Engine, engine::general_purpose::STANDARD};
use mirrornet_common::{Frame, Receipt, Verdict};
use mirrornet_topology::keyfile;
use rcgen::{CertificateParams, DnType, Issuer, KeyPair, SanType};

use super::{
    raw::header,
    rig::{Rig, edit},
};
use crate::harness::{Net, until};

const FIRST: &str = r#"{"seq":1,"next_by_subj":">"}"#;

#[test]
fn agent_cannot_publish_as_another_or_touch_its_mail() {
    let Some(mut rig) = Rig::start(Net::under("quorum", 3), 3) else { return };
    rig.net.start([1, 2]);
    rig.net.send("--wait all secret").exits(0);
    let round = rig.raw("bob").ask("mirror1.get.mail", FIRST);
    let frame = header(&Frame::Vote(round.vote()));

    let mut carol = rig.raw("carol");
    for subject in [
        "mirror1.put.mail.bob.alice",
        "mirror1.put.receipts.alice.bob",
        "mirror1.new.mail.bob.alice",
        "$JS.API.DIRECT.GET.mirror1_mail_bob",
        "$JS.API.STREAM.MSG.DELETE.mirror1_mail_bob",
        "$JS.API.STREAM.PURGE.mirror1_mail_bob",
        "$JS.API.STREAM.CREATE.mine",
        "$JS.API.CONSUMER.CREATE.mirror1_mail_carol",
        "$JS.API.CONSUMER.MSG.NEXT.mirror1_mail_carol.any",
    ] {
        assert!(carol.ask(subject, FIRST).line.contains("Permissions Violation"), "{subject}");
    }
    for subject in ["mirror1.put.>", "mirror1.new.*.bob.*", ">"] {
        carol.subscribe(subject);
        assert!(carol.next().line.contains("Permissions Violation"), "{subject}");
    }
    assert!(carol.ask("mirror1.get.mail", FIRST).headers.contains("404"));

    // The server answers on any subject that it is given, and carol chooses what the answer holds.
    carol.put("mirror1.put.mail.carol.carol", &frame, &round.payload);
    carol.put("mirror1.put.volatile.carol.carol", b"", b"{}");
    for (bin, reply) in [
        ("mail", "mirror1.put.mail.bob.alice"),
        ("mail", "mirror1.put.receipts.alice.bob"),
        ("volatile", "$JS.API.STREAM.PURGE.mirror1_mail_bob"),
    ] {
        carol.publish(&format!("mirror1.get.{bin}"), reply, b"", FIRST.as_bytes());
    }
    let rollup = carol.put("mirror1.put.mail.bob.carol", b"Nats-Rollup: all\r\n", b"");
    assert!(rollup.json()["error"]["description"].as_str().unwrap().contains("rollup"));
    carol.ask("mirror1.get.mail", FIRST);
    assert!(rig.holds("mail_bob", 1) && rig.holds("receipts_alice", 0));
    // From inside the streams' account the same request does go through.
    let get = "$JS.API.DIRECT.GET.mirror1_mail_carol";
    let reply = "mirror1.put.mail.bob.alice";
    let mut operator = rig.raw("r3");
    operator.publish(get, reply, b"", FIRST.as_bytes());
    until("the operator's answer to be stored", || rig.holds("mail_bob", 2));

    // Answers on one subject do not pass between accounts.
    carol.subscribe("mirror1.answer.>");
    rig.raw("bob").ask("mirror1.get.mail", FIRST);
    assert_eq!(carol.ask("mirror1.info.mail", "").json()["config"]["name"], "mirror1_mail_carol");
}

#[test]
fn receiver_believes_only_the_name_that_the_server_enforced() {
    let net = Net::under("quorum", 3).with("[limits]\ngrace = '30s'");
    let Some(mut rig) = Rig::start(net, 1) else { return };
    rig.net.start([1, 2]);
    rig.net.send("--wait all claimed").exits(0);
    rig.net.kill([2]);
    let mut bob = rig.raw("bob");
    let round = bob.ask("mirror1.get.mail", FIRST);
    bob.ask("mirror1.delete.mail", r#"{"seq":1}"#);

    // Only r1 now has alice's round. If carol could vote for it here, it would be delivered.
    let mut carol = rig.raw("carol");
    let frame = header(&Frame::Vote(round.vote()));
    for extra in [
        &b""[..],
        b"Nats-Subject: mirror1.put.mail.bob.alice\r\nNats-Sequence: 1\r\n",
        b"\xff\xfe not a header\r\n",
    ] {
        let headers = [&frame, extra].concat();
        let answer = carol.put("mirror1.put.mail.bob.carol", &headers, &round.payload);
        assert!(answer.json()["error"].is_null());
    }
    let mut bob = rig.net.recv("").start();
    until("the forgeries to be deleted", || rig.holds("mail_bob", 0));
    rig.net.mirror("send --as carol --to bob --wait delivered own").exits(0);
    assert_eq!(bob.prints("own\n").text(), "own\n");
    assert!(!bob.log().contains("r3"), "{}", bob.log());
    drop(bob);

    // Nor can she answer for bob. The cluster's receipt would make a majority with r1's false one.
    rig.net.kill([1]);
    let mut liar = rig.net.mirror("adversary --as r1 --attack lie").start();
    liar.says("is listening on");
    let mut watcher = rig.raw("bob");
    watcher.subscribe("mirror1.new.*.bob.*");
    watcher.ask("mirror1.info.mail", "");
    let alice = rig.net.send("--wait delivered --timeout 3s unread").start();
    let sent = watcher.next().vote().header;
    let receipts = Receipt::covering(&sent.lane, &sent.to, sent.numbers(), &Verdict::Accepted);
    for receipt in receipts {
        carol.put("mirror1.put.receipts.alice.carol", &header(&Frame::Receipt(receipt)), b"");
    }
    alice.exits(3);
}

#[test]
fn login_takes_a_listed_certificate_and_its_key() {
    let Some(rig) = Rig::start(Net::new(3), 1) else { return };
    let listed = fs::read_to_string(rig.net.path("state/r3/logins.pem")).unwrap();
    let bobs: String = listed.split("-----").nth(6).unwrap().split_whitespace().collect();
    let bobs = STANDARD.decode(bobs).unwrap();
    assert!(rig.log_in("bob", Some(bobs.clone())).is_ok());

    let key = |name: &str| keyfile::read(rig.net.path(&format!("keys/{name}.key"))).unwrap();
    let prefix = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
    let carols = KeyPair::try_from([prefix, &key("carol").seed()[..]].concat()).unwrap();
    let mut issuer = CertificateParams::default();
    let mut issued = CertificateParams::default();
    issuer.distinguished_name.push(DnType::CommonName, "mirror");
    let user = format!("{}@mirror", key("bob").public()).replace("ed25519:", "");
    issued.subject_alt_names.push(SanType::Rfc822Name(user.try_into().unwrap()));
    let issued = issued.signed_by(&carols, &Issuer::new(issuer, &carols)).unwrap();
    for certificate in [bobs, issued.der().to_vec()] {
        let refusal = rig.log_in("carol", Some(certificate)).err().unwrap();
        assert!(refusal.contains("refused this key"), "{refusal}");
    }
}

#[test]
fn reload_admits_new_agents_and_keys_and_ends_revoked_ones() {
    let Some(mut rig) = Rig::start(Net::new(3), 3) else { return };
    let revoked = [rig.raw("carol"), rig.raw("bob")];
    for words in [
        "add-agent Dave.eu-1",
        "rotate-key alice",
        "rotate-key bob --overlap 0s",
        "remove-agent carol",
    ] {
        rig.net.mirror("topology").args(words).exits(0);
    }
    rig.net.start([1, 2]);
    let dave = "send --as Dave.eu-1 --to bob --wait all --timeout 2s early";
    rig.net.mirror(dave).exits(3).says("refused this key");
    // Her previous key serves until the cluster has the new one.
    rig.net.send("--wait all old-key").exits(0);

    edit(&rig.net, "name = \"alice\"", "name = \"alice\"\nmay_send_to = ['Dave.eu-1']");
    edit(&rig.net, "name = \"bob\"", "name = \"bob\"\nmay_send_to = []");
    rig.reconfigure();
    for mut connection in revoked {
        let said = connection.next();
        assert!(said.line.is_empty() || said.line.starts_with("-ERR"), "{said:?}");
    }
    assert!(rig.log_in("carol", None).is_err());
    assert!(rig.raw("alice").put("mirror1.put.mail.bob.alice", b"", b"").headers.contains("503"));

    rig.net.kill([1, 2]);
    rig.net.start([1]);
    let _dave = rig.net.mirror("serve --as Dave.eu-1 --inbox a.b -- cat").start();
    let asked = rig.net.mirror("request --as alice --to Dave.eu-1/a.b hello").exits(0);
    assert_eq!(asked.text(), "hello");
}
