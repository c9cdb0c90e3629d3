//! The frames that carry claims and topologies, byte by byte.

mod golden;

use mirrornet_common::{
    Claim, Digest, Edition, Endorsement, Frame, NetworkId, PublicKey, Timestamp,
    frame::note::{Introduction, Note},
};

use self::golden::golden;

fn introduction(claim: Claim) -> Note {
    Note::Introduction(Introduction { revision: 7, digest: Digest([0xdd; 32]), takes: true, claim })
}

fn offer(len: u32) -> Note {
    Note::Offer(Endorsement {
        network: NetworkId([0x11; 16]),
        revision: 7,
        expires: Timestamp(0x0102),
        len,
        digest: Digest([0xdd; 32]),
        operator: PublicKey([0xaa; 32]),
        signature: [0x55; 64],
    })
}

#[test]
fn each_note_has_its_bytes() {
    let claim = Claim {
        version: Some("1.2".into()),
        artifact: None,
        capabilities: ["ab".into(), "c".into()].into(),
    };
    let piece = Note::Piece("ab".into());
    for (note, name) in
        [(introduction(claim), "introduction"), (offer(300), "offer"), (piece, "piece")]
    {
        let encoded = note.clone().into_frame().encode().to_vec();
        assert_eq!(encoded, golden(name));
        assert_eq!(Note::of(&Frame::decode(encoded[4..].to_vec().into()).unwrap()), Some(note));
    }
}

#[test]
fn a_note_that_is_cut_short_or_past_a_limit_is_skipped() {
    for note in [introduction(Claim::default()), offer(1)] {
        let Frame::Ignorable { kind, payload } = note.into_frame() else { panic!() };
        for len in 0..payload.len() {
            assert_eq!(Note::of(&Frame::Ignorable { kind, payload: payload.slice(..len) }), None);
        }
    }
    let escape = Claim { version: Some("\x1b[2J".into()), ..Claim::default() };
    for note in [offer(0), offer(Edition::MAX_TEXT as u32 + 1), introduction(escape)] {
        assert_eq!(Note::of(&note.into_frame()), None);
    }
}

#[test]
fn the_largest_claim_fits_a_greeting() {
    let capability = |n| format!("{n:0>width$}", width = Claim::MAX_CAPABILITY);
    let claim = Claim {
        version: Some("v".repeat(Claim::MAX_TEXT)),
        artifact: Some(format!("h:{}", "0".repeat(Claim::MAX_TEXT - 2))),
        capabilities: (0..Claim::MAX_CAPABILITIES).map(capability).collect(),
    };
    assert!(introduction(claim.checked().unwrap()).into_frame().encode().to_vec().len() <= 4096);
}
