//! Connections: two ordered streams of frames, each with a window.

use std::{collections::VecDeque, mem};

use bytes::Bytes;
use mirrornet_common::{
    Frame,
    frame::{Code, DecodeError, Encoded, LENGTH_LEN, frame_len},
};
use mirrornet_transport::ConnId;

use crate::output::{AgentId, RelayId, Side};

/// One connection to a relay.
pub struct Connection {
    /// The agent that dialled, or `None` if a test speaks on it frame by frame.
    pub agent: Option<AgentId>,
    /// The relay that accepted.
    pub relay: RelayId,
    /// Whether it has died, so that no frame that is written from now on arrives.
    pub is_broken: bool,
    /// Why the relay turned the agent away, if it did.
    pub(crate) refusal: Option<Code>,
    ends: [End; 2],
}

#[derive(Default)]
struct End {
    /// The frames that have been written to this end and not read, and how many have arrived.
    incoming: VecDeque<Result<Frame, DecodeError>>,
    arrived: usize,
    is_closed: bool,
    /// Whether its machine may have a frame to write.
    is_woken: bool,
    is_ready: bool,
}

impl Connection {
    /// Whether this end still believes in the connection.
    pub fn is_open(&self, side: Side) -> bool {
        !self.ends[side as usize].is_closed
    }

    /// How many frames have been written to this end and not read.
    pub fn unread(&self, side: Side) -> usize {
        self.ends[side as usize].incoming.len()
    }
}

/// Every connection that there has been, and the ends that have something to do.
pub(crate) struct Connections {
    all: Vec<Connection>,
    window: usize,
    ready: VecDeque<(ConnId, Side)>,
}

impl Connections {
    /// Each connection holds `window` unread frames in each direction.
    pub(crate) fn new(window: usize) -> Self {
        Self { all: Vec::new(), window, ready: VecDeque::new() }
    }

    pub(crate) fn open(&mut self, agent: Option<AgentId>, relay: RelayId) -> ConnId {
        let ends = Default::default();
        self.all.push(Connection { agent, relay, is_broken: false, refusal: None, ends });
        self.all.len() as ConnId - 1
    }

    pub(crate) fn get(&self, conn: ConnId) -> &Connection {
        &self.all[conn as usize]
    }

    pub(crate) fn get_mut(&mut self, conn: ConnId) -> &mut Connection {
        &mut self.all[conn as usize]
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (ConnId, &Connection)> {
        (0..).zip(&self.all)
    }

    pub(crate) fn close(&mut self, conn: ConnId, side: Side) {
        *self.end(conn, side) = End { is_closed: true, ..End::default() };
    }

    /// Notes that an end's machine may have a frame to write.
    pub(crate) fn wake(&mut self, conn: ConnId, side: Side) {
        self.end(conn, side).is_woken = true;
        self.make_ready(conn, side);
    }

    /// Notes that an end's machine has no frame to write.
    pub(crate) fn sleep(&mut self, conn: ConnId, side: Side) {
        self.end(conn, side).is_woken = false;
    }

    /// Gives an end a turn at reading and writing, unless a test does those for it.
    pub(crate) fn make_ready(&mut self, conn: ConnId, side: Side) {
        let has_agent = self.get(conn).agent.is_some();
        if has_agent && !mem::replace(&mut self.end(conn, side).is_ready, true) {
            self.ready.push_back((conn, side));
        }
    }

    pub(crate) fn next_ready(&mut self) -> Option<(ConnId, Side)> {
        let (conn, side) = self.ready.pop_front()?;
        self.end(conn, side).is_ready = false;
        Some((conn, side))
    }

    /// Whether an end's machine should be asked for a frame.
    pub(crate) fn wants_frame(&self, conn: ConnId, side: Side) -> bool {
        let connection = self.get(conn);
        let end = &connection.ends[side as usize];
        end.is_woken && !end.is_closed && connection.unread(side.other()) < self.window
    }

    /// Writes a frame from `side`, and says whether it can arrive.
    pub(crate) fn write(
        &mut self,
        conn: ConnId,
        side: Side,
        frame: Result<Frame, DecodeError>,
    ) -> bool {
        self.end(conn, side.other()).incoming.push_back(frame);
        self.make_ready(conn, side);
        !self.get(conn).is_broken && self.get(conn).is_open(side.other())
    }

    pub(crate) fn arrive(&mut self, conn: ConnId, side: Side) {
        if self.get(conn).is_open(side) {
            self.end(conn, side).arrived += 1;
            self.make_ready(conn, side);
        }
    }

    /// Takes the next frame that has arrived at an end, which makes room for the other end.
    pub(crate) fn read(&mut self, conn: ConnId, side: Side) -> Option<Result<Frame, DecodeError>> {
        let end = self.end(conn, side);
        end.arrived = end.arrived.checked_sub(1)?;
        let frame = end.incoming.pop_front();
        self.wake(conn, side);
        self.make_ready(conn, side.other());
        frame
    }

    fn end(&mut self, conn: ConnId, side: Side) -> &mut End {
        &mut self.get_mut(conn).ends[side as usize]
    }
}

/// Reads one frame's bytes as the other end of a connection would.
pub(crate) fn decode(encoded: &Encoded) -> Result<Frame, DecodeError> {
    let bytes: Bytes =
        if encoded.tail.is_empty() { encoded.head.clone() } else { encoded.to_vec().into() };
    let len = frame_len(*bytes.first_chunk().expect("a frame starts with its length"))?;
    assert_eq!(len, bytes.len() - LENGTH_LEN, "a frame's length is wrong");
    Frame::decode(bytes.slice(LENGTH_LEN..))
}
