//! Cards and revocation.

use super::PinnedNet;

#[test]
fn an_agent_is_admitted_only_as_its_card_describes_it() {
    let mut pinned = PinnedNet::up();
    pinned.publish("card alice --version 1.2 --artifact sha256:AB12 --capability read,write");
    pinned.spread(2);
    let send = |claim: &str| pinned.mirror(&format!("send --as alice --to bob hello {claim}"));
    send("").exits(5).says("alice's card has version 1.2, and the agent presents none");
    send("--card-version 1.2 --card-artifact sha256:ab13")
        .exits(5)
        .says("has artifact sha256:ab12");
    let right = || send("--card-version 1.2").env("MIRROR_CARD_ARTIFACT", "sha256:ab12");
    right().args("--card-capability read,erase").exits(5).says("the capability erase");
    right().args("--card-capability read").exits(0);
}

#[test]
fn a_card_that_expires_ends_its_connections() {
    let mut pinned = PinnedNet::up();
    let bob = pinned.receiver("bob", "");
    let _carrier = pinned.receiver("alice", "");
    pinned.publish("card bob --expires-in 1s");
    bob.exits(5).says("bob's card expired at");
    pinned.mirror("send --as alice --to carol unaffected").exits(0);
}

#[test]
fn revoking_an_agent_ends_its_connections_and_withholds_its_mail() {
    let mut pinned = PinnedNet::up();
    pinned.mirror("send --as alice --to bob --wait all suspect").exits(0);
    let mut alice = pinned.receiver("alice", "");
    pinned.publish("revoke alice");
    pinned.spread(2);
    alice.says("alice is revoked");
    alice.exits(5);
    pinned.mirror("send --as alice --to bob more").start().wait();

    // Bob was away, and starts on the revision that still lists her.
    pinned.mirror("send --as carol --to bob sound").exits(0);
    assert_eq!(pinned.mirror("recv --as bob --count 1").exits(0).text(), "sound\n");
    pinned.net.mirror("send --as carol --to bob last").exits(0);
    assert_eq!(pinned.net.receive(1), "last\n");
}
