//! Subscriptions: which connections are fed an address's votes, and how far each has got.

use std::collections::BTreeMap;

use mirrornet_common::{Address, Body, Vote, frame::Standing};
use mirrornet_transport::ConnId;

use crate::{Seq, fetches::SMALL_BODY, mailboxes::Mailboxes};

/// The most consumers fed from one address. Each multiplies the relay's traffic for it.
const MAX_SUBSCRIBERS: usize = 8;
/// The last of a consumer's credit, which only small bodies may use.
const SMALL_CREDIT: i64 = 512 << 10;

#[derive(Debug, Default)]
pub(crate) struct Feeds(BTreeMap<Address, Vec<Feed>>);

#[derive(Debug)]
pub(crate) struct Feed {
    pub conn: ConnId,
    consumer: u128,
    /// Rounds from this one on have not been voted on here. A slow reader costs only this number.
    cursor: Seq,
    /// Bytes of bodies that may go out unasked. Fetched bodies count too, and can overdraw it.
    pub credit: i64,
}

impl Feeds {
    /// Starts a feed from the beginning, and returns who must be told what.
    pub fn subscribe(
        &mut self,
        address: &Address,
        conn: ConnId,
        consumer: u128,
    ) -> Vec<(ConnId, Standing)> {
        let feeds = self.0.entry(address.clone()).or_default();
        let mut news: Vec<_> = feeds
            .extract_if(.., |feed| feed.conn == conn || feed.consumer == consumer)
            .filter_map(|feed| (feed.conn != conn).then_some((feed.conn, Standing::Replaced)))
            .collect();
        if feeds.len() == MAX_SUBSCRIBERS {
            return vec![(conn, Standing::Refused)];
        }
        feeds.push(Feed { conn, consumer, cursor: 0, credit: 0 });
        news.extend(standings(feeds));
        news
    }

    /// Ends a feed, and returns who must be told what.
    pub fn unsubscribe(&mut self, address: &Address, conn: ConnId) -> Vec<(ConnId, Standing)> {
        let Some(feeds) = self.0.get_mut(address) else { return Vec::new() };
        let ended = feeds.extract_if(.., |feed| feed.conn == conn).count() > 0;
        let news = standings(feeds).filter(|_| ended).collect();
        if feeds.is_empty() {
            self.0.remove(address);
        }
        news
    }

    pub fn subscribers(&self, address: &Address) -> impl Iterator<Item = ConnId> {
        self.0.get(address).into_iter().flatten().map(|feed| feed.conn)
    }

    pub fn get_mut(&mut self, address: &Address, conn: ConnId) -> Option<&mut Feed> {
        self.0.get_mut(address)?.iter_mut().find(|feed| feed.conn == conn)
    }
}

fn standings(feeds: &[Feed]) -> impl Iterator<Item = (ConnId, Standing)> {
    let standing = if feeds.len() == 1 { Standing::Alone } else { Standing::Shared };
    feeds.iter().map(move |feed| (feed.conn, standing))
}

impl Feed {
    /// The next vote. Votes never wait: a body that is on disk, or that there is no credit for,
    /// stays behind until it is fetched.
    pub fn next(&mut self, address: &Address, mailboxes: &Mailboxes) -> Option<Vote> {
        let (seq, held) = mailboxes.next_for(address, self.cursor)?;
        self.cursor = seq + 1;
        let mut vote = held.vote.clone();
        let spare = |len| if len <= SMALL_BODY as i64 { 0 } else { SMALL_CREDIT };
        match vote.body.attached().map(|body| body.len() as i64) {
            Some(len) if len + spare(len) <= self.credit => self.credit -= len,
            Some(_) => vote.body = Body::Stored,
            None => {}
        }
        Some(vote)
    }
}
