//! Revisions passing between two nodes, one of which may lie.

use std::time::Duration;

use antidote::Mutex;
use mirrornet_common::{NetworkId, SecretKey, Timestamp};
use tokio::{sync::Notify, time::timeout};

use super::*;

/// Wants every newer revision, so that each offer it is asked about costs a signature check.
struct EagerStore {
    status: watch::Sender<RevisionStatus>,
    asked: Mutex<usize>,
    /// Is notified whenever the exchange wakes its connection.
    woken: Notify,
}

impl RevisionStore for EagerStore {
    fn status(&self) -> watch::Receiver<RevisionStatus> {
        self.status.subscribe()
    }

    fn wants(&self, offer: &Manifest) -> bool {
        *self.asked.lock() += 1;
        offer.revision > self.status.borrow().revision()
    }

    fn install(&self, revision: Revision) {
        self.status.send_modify(|status| status.signed = Some(revision));
    }
}

impl EagerStore {
    async fn woken(&self) {
        timeout(Duration::from_secs(60), self.woken.notified()).await.expect("it was not woken");
    }
}

fn signed(number: u64) -> Revision {
    let text = vec![number as u8; 10_000].into();
    let mut revision = Revision::unsigned(NetworkId::of("n"), number, Timestamp(1), text).unwrap();
    revision.manifest.sign(&SecretKey::from_seed([9; 32]));
    revision
}

fn offer(manifest: Manifest) -> RevisionFrame {
    RevisionFrame::Offer(manifest.into())
}

fn node(revision: u64, accepts_newer: bool, budget: usize) -> (Arc<EagerStore>, Exchange) {
    let status =
        RevisionStatus { signed: Some(signed(revision)), accepts_newer, is_changing: false };
    let status = watch::Sender::new(status);
    let store = Arc::new(EagerStore { status, asked: Mutex::new(0), woken: Notify::new() });
    let woken = store.clone();
    let wake = Arc::new(move || woken.woken.notify_one());
    (store.clone(), Exchange::new(store, Semaphore::new(budget).into(), wake))
}

/// What `from` sends once the two have been introduced.
fn frames(from: &mut Exchange, to: &mut Exchange) -> Vec<RevisionFrame> {
    from.handle_frame(to.introduce(SoftwareClaim::default()));
    to.handle_frame(from.introduce(SoftwareClaim::default()));
    std::iter::from_fn(|| from.poll_frame()).collect()
}

#[tokio::test]
async fn a_newer_revision_is_sent_once_and_waited_for() {
    let (_, mut ahead) = node(2, true, 0);
    let (store, mut behind) = node(1, true, 10_000);
    for frame in frames(&mut ahead, &mut behind) {
        assert!(behind.is_behind());
        behind.handle_frame(frame);
    }
    while behind.is_behind() {
        store.woken().await;
    }
    assert_eq!(store.status.borrow().signed, Some(signed(2)));
    assert_eq!(frames(&mut ahead, &mut behind), []);
    assert_eq!(frames(&mut behind, &mut ahead), []);
}

#[tokio::test]
async fn a_node_whose_revision_changes_wakes_its_connection_and_says_so() {
    let (store, mut exchange) = node(1, true, 0);
    assert_eq!(frames(&mut exchange, &mut node(1, false, 0).1), []);
    store.install(signed(7));
    store.woken().await;
    let frame = exchange.poll_frame();
    assert!(matches!(frame, Some(RevisionFrame::Introduction(ours)) if ours.revision == 7));
}

#[tokio::test]
async fn a_node_that_accepts_nothing_is_sent_nothing() {
    let (_, mut ahead) = node(2, true, 0);
    let (_, mut behind) = node(1, false, 10_000);
    assert_eq!(frames(&mut ahead, &mut behind), []);
    assert!(!behind.is_behind() && behind.disagreement().unwrap().contains("revision 2"));
}

#[tokio::test]
async fn a_false_signature_is_the_last_to_be_checked_and_none_of_its_text_is_kept() {
    let (store, mut exchange) = node(1, true, 10_000);
    for revision in 3..100 {
        exchange.handle_frame(offer(Manifest { revision, ..signed(2).manifest }));
        exchange.handle_frame(RevisionFrame::Piece(signed(2).text));
        assert!(!exchange.is_paused());
    }
    assert_eq!(*store.asked.lock(), 1);
}

#[tokio::test]
async fn a_true_offer_is_checked_once_however_often_it_comes() {
    let (store, mut exchange) = node(1, true, 10_000);
    let manifest = signed(2).manifest;
    (0..100).for_each(|_| exchange.handle_frame(offer(manifest)));
    assert_eq!(*store.asked.lock(), 1);
}

#[tokio::test]
async fn another_text_under_a_true_signature_is_not_accepted() {
    let (_, mut exchange) = node(1, true, 10_000);
    exchange.handle_frame(offer(signed(2).manifest));
    exchange.handle_frame(RevisionFrame::Piece(vec![b'!'; 20_000].into()));
    assert!(!exchange.is_paused());
}

#[tokio::test]
async fn an_offer_that_is_over_the_budget_is_passed_over() {
    let (_, mut ahead) = node(2, true, 0);
    let (_, mut behind) = node(1, true, 9_999);
    frames(&mut ahead, &mut behind).into_iter().for_each(|frame| behind.handle_frame(frame));
    assert!(!behind.is_paused() && !behind.is_behind());
}

#[tokio::test]
async fn a_node_is_behind_until_a_revision_from_another_connection_is_in_force() {
    let (store, mut exchange) = node(1, false, 0);
    frames(&mut exchange, &mut node(1, false, 0).1);
    for is_changing in [true, false] {
        store.status.send_modify(|status| status.is_changing = is_changing);
        assert_eq!(exchange.is_behind(), is_changing);
    }
}
