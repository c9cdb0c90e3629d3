//! Revisions passing between two nodes, one of which may lie.

use std::sync::Arc;

use mirrornet_common::{
    Frame, Manifest, NetworkId, Revision, SecretKey, SoftwareClaim, Timestamp, frame::note::Note,
};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use super::support::until;
use crate::{Holding, Shelf, exchange::Exchange};

/// Wants every newer revision, so that each offer it is asked about costs a signature check.
struct Eager {
    holding: watch::Sender<Holding>,
    asked: Mutex<usize>,
}

impl Shelf for Eager {
    fn holding(&self) -> watch::Receiver<Holding> {
        self.holding.subscribe()
    }

    fn wants(&self, offer: &Manifest) -> bool {
        *self.asked.lock() += 1;
        offer.revision > self.holding.borrow().revision()
    }

    fn take(&self, edition: Revision) {
        self.holding.send_modify(|holding| holding.edition = Some(edition));
    }
}

pub fn edition(revision: u64) -> Revision {
    let text = vec![b'#'; 10_000].into();
    let mut edition = Revision::unsigned(NetworkId::of("n"), revision, Timestamp(1), text).unwrap();
    edition.manifest.sign(&SecretKey::from_seed([9; 32]));
    edition
}

fn node(revision: u64, takes: bool, room: usize) -> (Arc<Eager>, Exchange) {
    let holding = Holding { edition: Some(edition(revision)), takes, ..Holding::default() };
    let shelf = Arc::new(Eager { holding: watch::Sender::new(holding), asked: Mutex::new(0) });
    let mut exchange = Exchange::new(shelf.clone(), Semaphore::new(room).into(), || {});
    exchange.is_mutual = true;
    (shelf, exchange)
}

/// What `from` sends once the two have been introduced.
fn frames(from: &mut Exchange, to: &mut Exchange) -> Vec<Frame> {
    from.handle_frame(&to.introduce(SoftwareClaim::default()));
    to.handle_frame(&from.introduce(SoftwareClaim::default()));
    std::iter::from_fn(|| from.poll_frame()).collect()
}

#[tokio::test]
async fn a_newer_revision_is_sent_once_and_waited_for() {
    let (_, mut ahead) = node(2, true, 0);
    let (shelf, mut behind) = node(1, true, 10_000);
    for frame in frames(&mut ahead, &mut behind) {
        assert!(behind.is_behind());
        behind.handle_frame(&frame);
    }
    until(|| !behind.is_behind()).await;
    assert_eq!(shelf.holding.borrow().edition, Some(edition(2)));
    assert_eq!(frames(&mut ahead, &mut behind), []);
    assert_eq!(frames(&mut behind, &mut ahead), []);
}

#[test]
fn a_node_that_takes_nothing_is_sent_nothing() {
    let (_, mut ahead) = node(2, true, 0);
    let (_, mut behind) = node(1, false, 10_000);
    assert_eq!(frames(&mut ahead, &mut behind), []);
    assert!(!behind.is_behind() && behind.discord().unwrap().contains("revision 2"));
}

#[test]
fn a_false_signature_is_the_last_to_be_checked_and_none_of_its_text_is_kept() {
    let (shelf, mut exchange) = node(1, true, 10_000);
    for revision in 3..100 {
        let forged = Manifest { revision, ..edition(2).manifest };
        exchange.handle_frame(&Note::Offer(forged).into_frame());
        exchange.handle_frame(&Note::Piece(edition(2).text).into_frame());
        assert!(!exchange.is_taking());
    }
    assert_eq!(*shelf.asked.lock(), 1);
}

#[test]
fn a_true_offer_is_checked_once_however_often_it_comes() {
    let (shelf, mut exchange) = node(1, true, 10_000);
    let offer = Note::Offer(edition(2).manifest).into_frame();
    (0..100).for_each(|_| assert!(exchange.handle_frame(&offer)));
    assert_eq!(*shelf.asked.lock(), 1);
}

#[test]
fn another_text_under_a_true_signature_is_not_taken() {
    let (_, mut exchange) = node(1, true, 10_000);
    exchange.handle_frame(&Note::Offer(edition(2).manifest).into_frame());
    exchange.handle_frame(&Note::Piece(vec![b'!'; 20_000].into()).into_frame());
    assert!(!exchange.is_taking());
}

#[test]
fn an_offer_for_which_there_is_no_room_is_passed_over() {
    let (_, mut ahead) = node(2, true, 0);
    let (_, mut behind) = node(1, true, 9_999);
    frames(&mut ahead, &mut behind).iter().for_each(|frame| assert!(behind.handle_frame(frame)));
    assert!(!behind.is_taking() && !behind.is_behind());
}

#[test]
fn a_node_is_behind_until_a_revision_from_another_connection_is_in_force() {
    use tokio::sync::{Semaphore, watch};

    let shelf = Arc::new(watch::Sender::new(crate::Holding::default()));
    let mut exchange = Exchange::new(shelf.clone(), Arc::new(Semaphore::new(0)), || {});
    let introduction = exchange.introduce(Default::default());
    exchange.handle_frame(&introduction);
    for changing in [true, false] {
        shelf.send_modify(|holding| holding.changing = changing);
        assert_eq!(exchange.is_behind(), changing);
    }
}
