//! The frames that carry claims and topologies, byte by byte.

mod golden;

use mirrornet_common::{
    Digest, Frame, Manifest, NetworkId, PublicKey, Revision, SoftwareClaim, Timestamp,
    frame::note::{Introduction, Note},
};

use self::golden::golden;

fn introduction(claim: SoftwareClaim) -> Note {
    Note::Introduction(Introduction { revision: 7, digest: Digest([0xdd; 32]), takes: true, claim })
}

fn offer(len: u32) -> Note {
    Note::Offer(Manifest {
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
    let claim = SoftwareClaim {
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
    for note in [introduction(SoftwareClaim::default()), offer(1)] {
        let Frame::Ignorable { kind, payload } = note.into_frame() else { panic!() };
        for len in 0..payload.len() {
            assert_eq!(Note::of(&Frame::Ignorable { kind, payload: payload.slice(..len) }), None);
        }
    }
    let escape = SoftwareClaim { version: Some("\x1b[2J".into()), ..SoftwareClaim::default() };
    for note in [offer(0), offer(Revision::MAX_TEXT as u32 + 1), introduction(escape)] {
        assert_eq!(Note::of(&note.into_frame()), None);
    }
}

#[test]
fn the_largest_claim_fits_a_greeting() {
    let capability = |n| format!("{n:0>width$}", width = SoftwareClaim::MAX_CAPABILITY);
    let claim = SoftwareClaim {
        version: Some("v".repeat(SoftwareClaim::MAX_TEXT)),
        artifact: Some(format!("h:{}", "0".repeat(SoftwareClaim::MAX_TEXT - 2))),
        capabilities: (0..SoftwareClaim::MAX_CAPABILITIES).map(capability).collect(),
    };
    assert!(introduction(claim.checked().unwrap()).into_frame().encode().to_vec().len() <= 4096);
}
