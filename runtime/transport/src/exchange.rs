//! Passes revisions of the topology over one connection, in either direction.
//!
//! Whoever has the newer revision sends it ahead of all other frames, and whoever gets it reads
//! nothing more until it is in force. So no round arrives before the topology that it needs.

use std::{
    convert::Infallible,
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use mirrornet_common::{
    Digest, Frame, Manifest, Revision, SoftwareClaim, Timestamp,
    frame::{
        Encoded,
        note::{Introduction, MAX_PIECE, Note},
    },
};
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore, watch},
    task::spawn_blocking,
};

use crate::{
    Flow,
    channel::{Channel, End, Party, Stream},
};

/// Where a node keeps its topology, as its connections see it.
pub trait Shelf: Send + Sync + 'static {
    fn holding(&self) -> watch::Receiver<Holding>;
    /// Whether the node would take this revision, if its signature is good.
    fn wants(&self, offer: &Manifest) -> bool;
    /// Hands over a revision whose signature and digest are good. It blocks until that is in
    /// force or has been refused.
    fn take(&self, edition: Revision);
}

/// What a node has at one time.
#[derive(Clone, Debug, Default)]
pub struct Holding {
    pub edition: Option<Revision>,
    /// Whether it takes newer revisions from other nodes.
    pub takes: bool,
    /// When its topology expired, if it has.
    pub expired: Option<Timestamp>,
    /// Whether it is still putting this in force. No connection is read meanwhile.
    pub changing: bool,
}

impl Holding {
    pub fn revision(&self) -> u64 {
        self.edition.as_ref().map_or(0, |edition| edition.manifest.revision)
    }

    fn digest(&self) -> Digest {
        self.edition.as_ref().map_or(Digest([0; 32]), |edition| edition.manifest.digest)
    }
}

/// A node whose topology is fixed and unsigned.
impl Shelf for watch::Sender<Holding> {
    fn holding(&self) -> watch::Receiver<Holding> {
        self.subscribe()
    }

    fn wants(&self, _: &Manifest) -> bool {
        false
    }

    fn take(&self, _: Revision) {}
}

pub(crate) fn empty_shelf() -> Arc<dyn Shelf> {
    Arc::new(watch::Sender::new(Holding::default()))
}

pub(crate) struct Exchange {
    shelf: Arc<dyn Shelf>,
    /// Bytes for the texts that are on their way in, which connections may share.
    room: Arc<Semaphore>,
    wake: Arc<dyn Fn() + Send + Sync>,
    changes: watch::Receiver<Holding>,
    ours: Holding,
    /// Whether the peer's hello said that it knows these frames.
    pub is_mutual: bool,
    theirs: Option<Introduction>,
    /// Whether the peer has yet to hear what this node has.
    owes_introduction: bool,
    /// The latest revision that was offered, and how much of its text has been sent.
    offered: (u64, usize),
    /// The latest revision that the peer offered. Each offer must be of a later one, and a false
    /// one sets this so high that it is the last to cost a signature check.
    heard: u64,
    incoming: Option<Incoming>,
    taking: Arc<AtomicBool>,
}

struct Incoming {
    manifest: Manifest,
    text: Vec<u8>,
    room: OwnedSemaphorePermit,
}

impl Exchange {
    /// `wake` makes the connection ask for its flow again.
    pub fn new(
        shelf: Arc<dyn Shelf>,
        room: Arc<Semaphore>,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let mut changes = shelf.holding();
        let ours = changes.borrow_and_update().clone();
        Self {
            shelf,
            room,
            wake: Arc::new(wake),
            changes,
            ours,
            is_mutual: false,
            theirs: None,
            owes_introduction: true,
            offered: (0, 0),
            heard: 0,
            incoming: None,
            taking: Arc::default(),
        }
    }

    /// Wakes the connection whenever the node's holding changes. It never returns.
    pub fn keep_awake(&self) -> impl Future<Output = Infallible> + use<> {
        let mut changes = self.changes.clone();
        let wake = self.wake.clone();
        async move {
            while changes.changed().await.is_ok() {
                wake();
            }
            pending().await
        }
    }

    pub fn introduce(&mut self, claim: SoftwareClaim) -> Frame {
        self.refresh();
        self.owes_introduction = false;
        let revision = self.ours.revision();
        let digest = self.ours.digest();
        Note::Introduction(Introduction { revision, digest, takes: self.ours.takes, claim })
            .into_frame()
    }

    /// What the peer last presented.
    pub fn claim(&self) -> Option<&SoftwareClaim> {
        self.theirs.as_ref().map(|theirs| &theirs.claim)
    }

    /// The revision that the peer last said it has.
    pub fn their_revision(&self) -> Option<u64> {
        self.theirs.as_ref().map(|theirs| theirs.revision)
    }

    pub fn expired(&mut self) -> Option<Timestamp> {
        self.refresh();
        self.ours.expired
    }

    /// Whether a revision is being put in force, so that nothing should be read.
    pub fn is_taking(&mut self) -> bool {
        self.taking.load(Ordering::Acquire) || {
            self.refresh();
            self.ours.changing
        }
    }

    /// Whether the peer has yet to say what it has, or to hand over a revision for this node.
    pub fn is_behind(&self) -> bool {
        let Some(theirs) = &self.theirs else { return self.is_mutual };
        let is_newer = theirs.revision > self.heard.max(self.ours.revision());
        (self.ours.takes && is_newer)
            || self.incoming.is_some()
            || self.taking.load(Ordering::Acquire)
            // Another connection brought the revision, and it is not yet in force.
            || self.changes.borrow().changing
    }

    /// How the peer's revision differs in a way that this exchange will not mend.
    pub fn discord(&mut self) -> Option<String> {
        self.refresh();
        let theirs = self.theirs.as_ref()?;
        let ours = self.ours.revision();
        if theirs.revision > ours {
            return Some(format!("it has revision {}, which is newer", theirs.revision));
        }
        (theirs.revision == ours && theirs.digest != self.ours.digest())
            .then(|| format!("it has another revision {ours}, so sign the next one"))
    }

    /// Says whether the frame was one of this exchange's.
    pub fn handle_frame(&mut self, frame: &Frame) -> bool {
        match Note::of(frame) {
            Some(Note::Introduction(theirs)) => self.theirs = Some(theirs),
            Some(Note::Offer(offer)) => self.consider(offer),
            Some(Note::Piece(piece)) => self.gather(&piece),
            None => return false,
        }
        true
    }

    pub fn poll_frame(&mut self) -> Option<Frame> {
        self.refresh();
        let takes = self.theirs.as_ref().filter(|_| self.is_mutual)?.takes;
        if self.owes_introduction {
            return Some(self.introduce(SoftwareClaim::default()));
        }
        let Revision { manifest, text } = self.ours.edition.as_ref().filter(|_| takes)?;
        let (revision, sent) = self.offered;
        if self.theirs.as_ref()?.revision >= manifest.revision {
            return None;
        }
        if revision < manifest.revision {
            self.offered = (manifest.revision, 0);
            return Some(Note::Offer(*manifest).into_frame());
        }
        if revision > manifest.revision || sent >= text.len() {
            return None;
        }
        self.offered.1 = text.len().min(sent + MAX_PIECE);
        Some(Note::Piece(text.slice(sent..self.offered.1)).into_frame())
    }

    /// Reads, and does nothing else, until this node is no longer [behind](Self::is_behind).
    pub async fn catch_up(
        &mut self,
        channel: &mut Channel<impl Stream>,
        wake: &Notify,
    ) -> Result<(), End> {
        let awake = self.keep_awake();
        let mut party = CatchUp(self);
        tokio::select! {
            caught_up = channel.pump(&mut party, wake) => caught_up,
            never = awake => match never {},
        }
    }

    fn refresh(&mut self) {
        if self.changes.has_changed().unwrap_or(false) {
            let next = self.changes.borrow_and_update().clone();
            self.owes_introduction |=
                (next.digest(), next.takes) != (self.ours.digest(), self.ours.takes);
            self.ours = next;
            // Its sender stops once it hears of this, and the rest would never come.
            let held = self.ours.revision();
            self.incoming.take_if(|incoming| incoming.manifest.revision <= held);
        }
    }

    fn consider(&mut self, offer: Manifest) {
        self.incoming = None;
        if offer.revision <= self.heard {
            return;
        }
        self.heard = offer.revision;
        if !self.shelf.wants(&offer) {
            return;
        }
        if !offer.is_signed() {
            self.heard = u64::MAX;
            return;
        }
        let room = self.room.clone().try_acquire_many_owned(offer.len).ok();
        let text = || Vec::with_capacity(offer.len as usize);
        self.incoming = room.map(|room| Incoming { manifest: offer, text: text(), room });
    }

    fn gather(&mut self, piece: &[u8]) {
        let Some(Incoming { manifest, text, .. }) = &mut self.incoming else { return };
        let missing = manifest.len as usize - text.len();
        text.extend_from_slice(&piece[..piece.len().min(missing)]);
        let Some(Incoming { manifest, text, room }) =
            self.incoming.take_if(|_| piece.len() >= missing)
        else {
            return;
        };
        let edition = Revision { manifest, text: text.into() };
        if !edition.is_whole() {
            self.heard = u64::MAX;
            return;
        }
        self.taking.store(true, Ordering::Release);
        let shelf = self.shelf.clone();
        let taking = self.taking.clone();
        let wake = self.wake.clone();
        spawn_blocking(move || {
            shelf.take(edition);
            drop(room);
            taking.store(false, Ordering::Release);
            wake();
        });
    }
}

/// A connection on which nothing happens until this node has the peer's revision.
struct CatchUp<'a>(&'a mut Exchange);

impl Party for CatchUp<'_> {
    fn flow(&mut self) -> Flow {
        if self.0.is_taking() || self.is_done() { Flow::Paused } else { Flow::Open }
    }

    fn handle_frame(&mut self, frame: Frame) {
        self.0.handle_frame(&frame);
    }

    fn poll_transmit(&mut self) -> Option<Encoded> {
        None
    }

    fn is_done(&self) -> bool {
        !self.0.is_behind()
    }
}
