//! The frames that carry claims and topologies, byte by byte.

mod golden;

use mirrornet_common::{
    Digest, Frame, Manifest, NetworkId, PublicKey, Revision, SoftwareClaim, Timestamp,
    frame::revision::{Introduction, RevisionFrame},
};

use self::golden::golden;

fn introduction(claim: SoftwareClaim) -> Frame {
    let digest = Digest([0xdd; 32]);
    let introduction = Introduction { revision: 7, digest, accepts_newer: true, claim };
    Frame::Revision(RevisionFrame::Introduction(introduction.into()))
}

fn offer(len: u32) -> Frame {
    Frame::Revision(RevisionFrame::Offer(Box::new(Manifest {
        network: NetworkId([0x11; 16]),
        revision: 7,
        expires: Timestamp(0x0102),
        len,
        digest: Digest([0xdd; 32]),
        operator: PublicKey([0xaa; 32]),
        signature: [0x55; 64],
    })))
}

fn is_skipped(bytes: &[u8]) -> bool {
    matches!(Frame::decode(bytes[4..].to_vec().into()), Ok(Frame::Ignorable { .. }))
}

#[test]
fn each_frame_has_its_bytes() {
    let claim = SoftwareClaim {
        version: Some("1.2".into()),
        artifact: None,
        capabilities: ["ab".into(), "c".into()].into(),
    };
    let piece = Frame::Revision(RevisionFrame::Piece("ab".into()));
    for (frame, name) in
        [(introduction(claim), "introduction"), (offer(300), "offer"), (piece, "piece")]
    {
        let encoded = frame.encode().to_vec();
        assert_eq!(encoded, golden(name));
        assert_eq!(Frame::decode(encoded[4..].to_vec().into()), Ok(frame));
    }
}

#[test]
fn a_frame_that_is_cut_short_or_past_a_limit_is_skipped() {
    for frame in [introduction(SoftwareClaim::default()), offer(1)] {
        let bytes = frame.encode().to_vec();
        assert!((5..bytes.len()).all(|len| is_skipped(&bytes[..len])));
    }
    let escape = SoftwareClaim { version: Some("\x1b[2J".into()), ..SoftwareClaim::default() };
    for frame in [offer(0), offer(Revision::MAX_TEXT as u32 + 1), introduction(escape)] {
        assert!(is_skipped(&frame.encode().to_vec()));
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
    assert!(introduction(claim.checked().unwrap()).encode().to_vec().len() <= 4096);
}
