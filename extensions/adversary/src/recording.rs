//! Keeps every frame that a coalition's members are sent, as the wire has it.

use std::{
    fmt,
    io::{self, Write},
};

use bytes::Bytes;
use mirrornet_common::{
    Frame,
    frame::{LENGTH_LEN, frame_len},
};

#[derive(Default)]
pub(crate) struct Recorder {
    out: Option<Box<dyn Write + Send>>,
    /// The error that ended the recording.
    failure: Option<io::Error>,
}

impl Recorder {
    pub(crate) fn new(out: impl Write + Send + 'static) -> Self {
        Self { out: Some(Box::new(out)), failure: None }
    }

    pub(crate) fn record(&mut self, frame: &Frame) {
        if let Some(out) = &mut self.out
            && let Err(error) = out.write_all(&frame.encode().to_vec())
        {
            *self = Self { out: None, failure: Some(error) };
        }
    }

    pub(crate) fn finish(self) -> io::Result<()> {
        self.failure.map_or(Ok(()), Err)?;
        self.out.map_or(Ok(()), |mut out| out.flush())
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").field("failure", &self.failure).finish_non_exhaustive()
    }
}

/// The frames of a recording, up to the first bytes that are not one.
pub(crate) fn frames(mut recording: Bytes) -> impl Iterator<Item = Frame> {
    std::iter::from_fn(move || {
        let end = LENGTH_LEN + frame_len(*recording.first_chunk()?).ok()?;
        let frame = (end <= recording.len()).then(|| recording.split_to(end))?;
        Frame::decode(frame.slice(LENGTH_LEN..)).ok()
    })
}
