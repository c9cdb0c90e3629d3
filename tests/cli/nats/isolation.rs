//! What the printed configuration keeps one agent from doing to another.

use base64::{Engine, engine::general_purpose::STANDARD};
use mirrornet_common::{Frame, Receipt, Verdict};
use mirrornet_harness::{Net, until};
use mirrornet_topology::keyfile;
use rcgen::{CertificateParams, DnType, Issuer, KeyPair, SanType};

use super::{cluster::Cluster, raw_client::header};

const FIRST: &str = r#"{"seq":1,"next_by_subj":">"}"#;

#[test]
fn agent_cannot_publish_as_another_or_touch_its_mail() {
    let Some(mut cluster) = Cluster::start(Net::under("quorum", 3), 3) else { return };
    cluster.net.start([1, 2]);
    cluster.net.send("--wait all secret").exits(0);
    let round = cluster.client("bob").ask("mirror1.get.mail", FIRST);
    let frame = header(&Frame::Vote(round.vote()));

    let mut carol = cluster.client("carol");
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
    assert!(cluster.stores("mail_bob", 1) && cluster.stores("receipts_alice", 0));
    // From inside the streams' account the same request does go through.
    let get = "$JS.API.DIRECT.GET.mirror1_mail_carol";
    let reply = "mirror1.put.mail.bob.alice";
    let mut operator = cluster.client("r3");
    operator.publish(get, reply, b"", FIRST.as_bytes());
    until("the operator's answer to be stored", || cluster.stores("mail_bob", 2));

    // Answers on one subject do not pass between accounts.
    carol.subscribe("mirror1.answer.>");
    cluster.client("bob").ask("mirror1.get.mail", FIRST);
    assert_eq!(carol.ask("mirror1.info.mail", "").json()["config"]["name"], "mirror1_mail_carol");
}

#[test]
fn receiver_believes_only_the_name_that_the_server_enforced() {
    let net = Net::under("quorum", 3).with("[limits]\ngrace = '30s'");
    let Some(mut cluster) = Cluster::start(net, 1) else { return };
    cluster.net.start([1, 2]);
    cluster.net.send("--wait all claimed").exits(0);
    cluster.net.kill([2]);
    let mut bob = cluster.client("bob");
    let round = bob.ask("mirror1.get.mail", FIRST);
    bob.ask("mirror1.delete.mail", r#"{"seq":1}"#);

    // Only r1 now has alice's round. If carol could vote for it here, it would be delivered.
    let mut carol = cluster.client("carol");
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
    // Without r2, bob listens for another consumer for all of `grace`.
    cluster.net.edit("grace = '30s'", "grace = '1s'");
    let mut bob = cluster.net.recv("").start();
    until("the forgeries to be deleted", || cluster.stores("mail_bob", 0));
    cluster.net.mirror("send --as carol --to bob --wait delivered own").exits(0);
    assert_eq!(bob.prints("own\n").text(), "own\n");
    assert!(!bob.log().contains("r3"), "{}", bob.log());
    drop(bob);

    // Nor can she answer for bob. The cluster's receipt would make a majority with r1's false one.
    cluster.net.kill([1]);
    let _liar = cluster.net.start_adversary(&[1], "lie");
    let mut watcher = cluster.client("bob");
    watcher.subscribe("mirror1.new.*.bob.*");
    watcher.ask("mirror1.info.mail", "");
    let alice = cluster.net.send("--wait delivered --timeout 3s unread").start();
    let sent = watcher.next().vote().header;
    let receipts = Receipt::covering(&sent.lane, &sent.to, sent.numbers(), &Verdict::Accepted);
    for receipt in receipts {
        carol.put("mirror1.put.receipts.alice.carol", &header(&Frame::Receipt(receipt)), b"");
    }
    alice.exits(3);
}

#[test]
fn login_takes_a_listed_certificate_and_its_key() {
    let Some(cluster) = Cluster::start(Net::new(3), 1) else { return };
    let listed = cluster.net.read("state/r3/logins.pem");
    let bobs: String = listed.split("-----").nth(6).unwrap().split_whitespace().collect();
    let bobs = STANDARD.decode(bobs).unwrap();
    assert!(cluster.log_in("bob", Some(bobs.clone())).is_ok());

    let key = |name: &str| keyfile::read(cluster.net.path(&format!("keys/{name}.key"))).unwrap();
    let prefix = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
    let carols = KeyPair::try_from([prefix, &key("carol").seed()[..]].concat()).unwrap();
    let mut issuer = CertificateParams::default();
    let mut issued = CertificateParams::default();
    issuer.distinguished_name.push(DnType::CommonName, "mirror");
    let user = format!("{}@mirror", key("bob").public()).replace("ed25519:", "");
    issued.subject_alt_names.push(SanType::Rfc822Name(user.try_into().unwrap()));
    let issued = issued.signed_by(&carols, &Issuer::new(issuer, &carols)).unwrap();
    for certificate in [bobs, issued.der().to_vec()] {
        let refusal = cluster.log_in("carol", Some(certificate)).err().unwrap();
        assert!(refusal.contains("refused this key"), "{refusal}");
    }
}

#[test]
fn reload_admits_new_agents_and_keys_and_ends_revoked_ones() {
    let Some(mut cluster) = Cluster::start(Net::new(3), 3) else { return };
    let revoked = [cluster.client("carol"), cluster.client("bob")];
    for words in [
        "add-agent Dave.eu-1",
        "rotate-key alice",
        "rotate-key bob --overlap 0s",
        "remove-agent carol",
    ] {
        cluster.net.mirror("topology").args(words).exits(0);
    }
    cluster.net.start([1, 2]);
    let dave = "send --as Dave.eu-1 --to bob --wait all --timeout 2s early";
    until("a refusal in time", || {
        cluster.net.mirror(dave).exits(3).log().contains("refused this key")
    });
    // Her previous key serves until the cluster has the new one.
    cluster.net.send("--wait all old-key").exits(0);

    cluster.net.edit("name = \"alice\"", "name = \"alice\"\nmay_send_to = ['Dave.eu-1']");
    cluster.net.edit("name = \"bob\"", "name = \"bob\"\nmay_send_to = []");
    cluster.reconfigure();
    for mut connection in revoked {
        let said = connection.next();
        assert!(said.line.is_empty() || said.line.starts_with("-ERR"), "{said:?}");
    }
    assert!(cluster.log_in("carol", None).is_err());
    assert!(
        cluster.client("alice").put("mirror1.put.mail.bob.alice", b"", b"").headers.contains("503")
    );

    cluster.net.kill([1, 2]);
    cluster.net.start([1]);
    let _dave = cluster.net.mirror("serve --as Dave.eu-1 --inbox a.b -- cat").start();
    let asked = cluster.net.mirror("request --as alice --to Dave.eu-1/a.b hello").exits(0);
    assert_eq!(asked.text(), "hello");
}
