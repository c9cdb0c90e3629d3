//! Takes an operator's queries, at a rate that leaves the relay time for its mail.

mod view;

use std::{collections::BTreeMap, time::Duration};

use mirrornet_common::{
    Frame, Name, Now, Tick,
    frame::{
        Code, Reason,
        query::{Query, Response},
    },
};
use mirrornet_transport::ConnId;

use self::view::RelayView;
use crate::{context::RelayContext, purges::Purges};

/// The most pages that wait to be read on one connection, at about 150 KB each.
const MAX_UNREAD_PAGES: usize = 8;
/// An agent gets 100,000 steps a second, and may run this far ahead of that.
const TIME_PER_STEP: Duration = Duration::from_micros(10);
const BURST: Duration = Duration::from_secs(2);
/// What a question costs besides its steps.
const QUERY_STEPS: usize = 100;

#[derive(Debug, Default)]
pub(crate) struct Queries {
    /// When the answers that each agent has had would all have been given at the allowed rate.
    used_until: BTreeMap<Name, Tick>,
}

impl Queries {
    /// Answers or refuses a query. A purge is passed on to `purges`, which may answer it later.
    pub(crate) fn handle_query(
        &mut self,
        now: Now,
        conn: ConnId,
        token: u64,
        query: &Query,
        purges: &mut Purges,
        cx: &mut RelayContext<'_>,
    ) {
        let Some(connection) = cx.connections.get(conn) else { return };
        let agent = &connection.agent.clone();
        let mut steps = 0;
        let response = self.admit(now.tick, agent, connection.unread_pages).and_then(|()| {
            if let Query::Purge(purge) = query {
                return purges.handle_purge(now, (conn, token), agent, purge, &mut steps, cx);
            }
            cx.storage.update_depths(now);
            RelayView::new(cx, purges).answer(agent, query, &mut steps).map(Some)
        });
        self.charge(now.tick, agent, steps);
        if let Some(response) = response.unwrap_or_else(|why| Some(Response::Refused(why))) {
            cx.connections.answer(conn, Frame::Response(token, response.into()));
        }
    }

    fn admit(&mut self, now: Tick, agent: &Name, unread_pages: usize) -> Result<(), Reason> {
        let is_ahead = self.used_until.get(agent).is_some_and(|&until| until >= now + BURST);
        if is_ahead || unread_pages >= MAX_UNREAD_PAGES {
            return Err(Reason::new(Code::RATE, format!("{agent} is asking too fast")));
        }
        self.charge(now, agent, QUERY_STEPS);
        Ok(())
    }

    fn charge(&mut self, now: Tick, agent: &Name, steps: usize) {
        let used_until = self.used_until.entry(agent.clone()).or_default();
        *used_until = now.max(*used_until) + TIME_PER_STEP * steps as u32;
    }
}
