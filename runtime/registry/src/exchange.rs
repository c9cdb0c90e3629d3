//! Passes revisions of the topology over one connection, in either direction.
//!
//! Whoever has the newer revision sends it ahead of all other frames, and whoever gets it reads
//! nothing more until it is in force. So no round arrives before the topology that it needs.

#[cfg(test)]
mod tests;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use mirrornet_common::{
    Digest, Manifest, Revision, SoftwareClaim,
    frame::revision::{Introduction, MAX_PIECE, RevisionFrame},
};
use mirrornet_transport::{RevisionExchange, Wake};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    task::spawn_blocking,
};
use tokio_util::task::AbortOnDropHandle;

/// Where a node keeps its revision.
pub trait RevisionStore: Send + Sync + 'static {
    /// The revision that the node has, and its changes.
    fn status(&self) -> watch::Receiver<RevisionStatus>;
    /// Whether the node would accept this revision, if its signature is good.
    fn wants(&self, offer: &Manifest) -> bool;
    /// Takes a revision whose signature and digest are good. It blocks until that is in force or
    /// has been refused.
    fn install(&self, revision: Revision);
}

/// The revision that a node has at one time.
#[derive(Clone, Debug)]
pub struct RevisionStatus {
    /// `None` if the topology is not signed.
    pub(crate) signed: Option<Revision>,
    /// Whether the node accepts newer revisions from other nodes.
    pub(crate) accepts_newer: bool,
    /// Whether the node is still putting this in force. No connection is read meanwhile.
    pub is_changing: bool,
}

impl RevisionStatus {
    /// The revision's number, or 0 if the topology is not signed.
    pub fn revision(&self) -> u64 {
        self.signed.as_ref().map_or(0, |signed| signed.manifest.revision)
    }

    fn digest(&self) -> Digest {
        self.signed.as_ref().map_or(Digest([0; 32]), |signed| signed.manifest.digest)
    }
}

/// One connection's exchange.
pub(crate) struct Exchange {
    changes: watch::Receiver<RevisionStatus>,
    ours: RevisionStatus,
    theirs: Option<Box<Introduction>>,
    /// Whether the peer has yet to hear what this node has.
    owes_introduction: bool,
    upload: Upload,
    download: Download,
    /// Wakes the connection whenever the node's status changes.
    _watcher: AbortOnDropHandle<()>,
}

impl Exchange {
    pub(crate) fn new(store: Arc<dyn RevisionStore>, budget: Arc<Semaphore>, wake: Wake) -> Self {
        let mut changes = store.status();
        let ours = changes.borrow_and_update().clone();
        let watcher = tokio::spawn(wake_on_change(changes.clone(), wake.clone()));
        Self {
            changes,
            ours,
            theirs: None,
            owes_introduction: true,
            upload: Upload::default(),
            download: Download::new(store, budget, wake),
            _watcher: AbortOnDropHandle::new(watcher),
        }
    }

    fn refresh(&mut self) {
        if self.changes.has_changed().unwrap_or(false) {
            let next = self.changes.borrow_and_update().clone();
            self.owes_introduction |= next.digest() != self.ours.digest()
                || next.accepts_newer != self.ours.accepts_newer;
            self.download.cancel_up_to(next.revision());
            self.ours = next;
        }
    }
}

impl RevisionExchange for Exchange {
    fn introduce(&mut self, claim: SoftwareClaim) -> RevisionFrame {
        self.refresh();
        self.owes_introduction = false;
        RevisionFrame::Introduction(Box::new(Introduction {
            revision: self.ours.revision(),
            digest: self.ours.digest(),
            accepts_newer: self.ours.accepts_newer,
            claim,
        }))
    }

    fn handle_frame(&mut self, frame: RevisionFrame) {
        match frame {
            RevisionFrame::Introduction(theirs) => self.theirs = Some(theirs),
            RevisionFrame::Offer(offer) => self.download.handle_offer(*offer),
            RevisionFrame::Piece(piece) => self.download.handle_piece(&piece),
        }
    }

    fn poll_frame(&mut self) -> Option<RevisionFrame> {
        self.refresh();
        let theirs = self.theirs.as_ref()?;
        if self.owes_introduction {
            return Some(self.introduce(SoftwareClaim::default()));
        }
        let is_wanted = theirs.accepts_newer && theirs.revision < self.ours.revision();
        self.upload.poll_frame(self.ours.signed.as_ref().filter(|_| is_wanted)?)
    }

    fn is_paused(&mut self) -> bool {
        if self.download.is_installing() {
            return true;
        }
        self.refresh();
        self.ours.is_changing
    }

    fn is_behind(&self) -> bool {
        let Some(theirs) = &self.theirs else { return true };
        let is_newer = theirs.revision > self.ours.revision();
        (self.ours.accepts_newer && is_newer && theirs.revision > self.download.last_offer)
            || self.download.partial.is_some()
            || self.download.is_installing()
            // Another connection brought the revision, and it is not yet in force.
            || self.changes.borrow().is_changing
    }

    fn peer_revision(&self) -> Option<u64> {
        self.theirs.as_ref().map(|theirs| theirs.revision)
    }

    fn disagreement(&mut self) -> Option<String> {
        self.refresh();
        let theirs = self.theirs.as_ref()?;
        let ours = self.ours.revision();
        if theirs.revision > ours {
            return Some(format!("it has revision {}, which is newer", theirs.revision));
        }
        (theirs.revision == ours && theirs.digest != self.ours.digest())
            .then(|| format!("it has another revision {ours}, so sign the next one"))
    }
}

async fn wake_on_change(mut changes: watch::Receiver<RevisionStatus>, wake: Wake) {
    while changes.changed().await.is_ok() {
        wake();
    }
}

/// Sends each revision to the peer at most once.
#[derive(Default)]
struct Upload {
    /// The latest revision that was offered.
    offered: u64,
    /// How much of its text has been sent.
    sent: usize,
}

impl Upload {
    fn poll_frame(&mut self, Revision { manifest, text }: &Revision) -> Option<RevisionFrame> {
        if self.offered < manifest.revision {
            *self = Self { offered: manifest.revision, sent: 0 };
            return Some(RevisionFrame::Offer(Box::new(*manifest)));
        }
        if self.offered > manifest.revision || self.sent >= text.len() {
            return None;
        }
        let piece = text.slice(self.sent..text.len().min(self.sent + MAX_PIECE));
        self.sent += piece.len();
        Some(RevisionFrame::Piece(piece))
    }
}

/// Receives the peer's revisions. It keeps no byte of a text that an operator has not signed for.
struct Download {
    store: Arc<dyn RevisionStore>,
    budget: Arc<Semaphore>,
    wake: Wake,
    /// The latest revision that the peer offered. Each offer must be of a later one, and a false
    /// one sets this so high that it is the last to cost a signature check.
    last_offer: u64,
    partial: Option<PartialRevision>,
    is_installing: Arc<AtomicBool>,
}

struct PartialRevision {
    manifest: Manifest,
    text: Vec<u8>,
    reserved: OwnedSemaphorePermit,
}

impl Download {
    fn new(store: Arc<dyn RevisionStore>, budget: Arc<Semaphore>, wake: Wake) -> Self {
        Self { store, budget, wake, last_offer: 0, partial: None, is_installing: Arc::default() }
    }

    fn is_installing(&self) -> bool {
        self.is_installing.load(Ordering::Acquire)
    }

    /// The node now has `revision`. The peer stops sending that one, or an earlier one, once it
    /// hears so, and the rest of the text would never come.
    fn cancel_up_to(&mut self, revision: u64) {
        self.partial.take_if(|partial| partial.manifest.revision <= revision);
    }

    fn handle_offer(&mut self, manifest: Manifest) {
        self.partial = None;
        if manifest.revision <= self.last_offer {
            return;
        }
        self.last_offer = manifest.revision;
        if !self.store.wants(&manifest) {
            return;
        }
        if !manifest.is_signed() {
            self.last_offer = u64::MAX;
            return;
        }
        if let Ok(reserved) = self.budget.clone().try_acquire_many_owned(manifest.len) {
            let text = Vec::with_capacity(manifest.len as usize);
            self.partial = Some(PartialRevision { manifest, text, reserved });
        }
    }

    fn handle_piece(&mut self, piece: &[u8]) {
        let Some(mut partial) = self.partial.take() else { return };
        let missing = partial.manifest.len as usize - partial.text.len();
        partial.text.extend_from_slice(&piece[..piece.len().min(missing)]);
        if piece.len() < missing {
            self.partial = Some(partial);
        } else {
            self.install(partial);
        }
    }

    fn install(&mut self, PartialRevision { manifest, text, reserved }: PartialRevision) {
        let revision = Revision { manifest, text: text.into() };
        if !revision.is_whole() {
            self.last_offer = u64::MAX;
            return;
        }
        self.is_installing.store(true, Ordering::Release);
        let store = self.store.clone();
        let is_installing = self.is_installing.clone();
        let wake = self.wake.clone();
        spawn_blocking(move || {
            store.install(revision);
            drop(reserved);
            is_installing.store(false, Ordering::Release);
            wake();
        });
    }
}
