//! Frames, headers and bodies: whatever is accepted encodes back to what it was.

#![cfg_attr(not(test), no_main)]

use bytes::Bytes;
use mirrornet_common::{
    Frame, Header, body,
    frame::{LENGTH_LEN, MAX_FRAME, frame_len},
};

#[cfg(not(test))]
libfuzzer_sys::fuzz_target!(|data: &[u8]| check(data));

pub(crate) fn check(data: &[u8]) {
    let input = Bytes::copy_from_slice(data);
    if let Some(Ok(len)) = data.first_chunk().copied().map(frame_len) {
        assert!((1..=MAX_FRAME).contains(&len));
        if let Some(bytes) = input.get(LENGTH_LEN..LENGTH_LEN + len) {
            frame(input.slice_ref(bytes));
        }
    }
    frame(input.clone());
    if let Ok(parsed) = Header::parse(input.clone()) {
        header(&parsed);
    }
    (1..=3).for_each(|count| records(&input, count));
}

fn frame(bytes: Bytes) {
    let Ok(frame) = Frame::decode(bytes.clone()) else { return };
    let again = frame.encode().to_vec();
    assert_eq!(frame_len(*again.first_chunk().unwrap()), Ok(again.len() - LENGTH_LEN));
    // A known frame that is safe to skip may end with bytes from a later release.
    if frame.is_skippable() && !matches!(frame, Frame::Ignorable { .. }) {
        return assert_eq!(Frame::decode(again[LENGTH_LEN..].to_vec().into()), Ok(frame));
    }
    assert_eq!(again[LENGTH_LEN..], bytes);
    if let Frame::Put(vote) | Frame::Vote(vote) = frame {
        header(&vote.header);
        if let Some(body) = vote.body.attached() {
            records(body, vote.header.count);
        }
    }
}

fn header(header: &Header) {
    assert_eq!(&header.fields().clone().encode(), header);
    assert!(!header.numbers().is_empty());
}

/// Padding and unknown message headers are dropped, so it is the messages that must survive.
fn records(bytes: &Bytes, count: u32) {
    let read = |bytes, count| body::records(&body::content(bytes)?, count);
    let Ok(records) = read(bytes, count) else { return };
    assert_eq!(records.len(), count as usize);
    let good: Vec<_> = records.into_iter().filter(Result::is_ok).collect();
    let mut builder = body::Builder::with_capacity(0);
    good.iter().flatten().for_each(|content| builder.push(content));
    let rebuilt = builder.finish();
    assert_eq!(read(&rebuilt, good.len() as u32), Ok(good));
}
