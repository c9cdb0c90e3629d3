//! Keeps each preview of a purge until the person answers, so that only what was shown is purged.

use std::collections::VecDeque;

use antidote::Mutex;
use mirrornet_agent::{Agent, PurgePreview};
use serde_json::{Value, json};

use crate::reading::Outcome;

/// The most previews that are kept. A further one takes the place of the oldest.
const MAX_PREVIEWS: usize = 8;

#[derive(Default)]
pub(crate) struct Purges(Mutex<VecDeque<(u32, PurgePreview)>>);

impl Purges {
    pub(crate) async fn preview(&self, agent: &Agent, to: &str, from: &str) -> Outcome<Value> {
        let preview = agent.preview_purge(to, Some(from)).await.map_err(|it| it.to_string())?;
        let ticket: u32 = rand::random();
        let shown = json!({ "ticket": ticket, "messages": preview.messages, "is_complete": preview.complete });
        let mut kept = self.0.lock();
        kept.push_front((ticket, preview));
        kept.truncate(MAX_PREVIEWS);
        Ok(shown)
    }

    pub(crate) async fn purge(&self, agent: &Agent, ticket: u32) -> Outcome {
        let preview =
            self.take(ticket).ok_or("that preview is out of date, so nothing was purged")?;
        agent.purge(&preview).await.map(drop).map_err(|error| error.to_string())
    }

    fn take(&self, ticket: u32) -> Option<PurgePreview> {
        let mut kept = self.0.lock();
        let place = kept.iter().position(|(it, _)| *it == ticket)?;
        kept.remove(place).map(|(_, preview)| preview)
    }
}
