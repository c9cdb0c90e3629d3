//! The questions that the page can ask. `page/answers.d.ts` has the shape of each answer.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Console,
    agents::Agents,
    dead::DeadMail,
    demo::Conduct,
    held::HeldMail,
    mail::{self, Content},
    overview::overview,
    paging::Selection,
    purges::Purges,
    queues::Queues,
    reading::{Outcome, Watched},
};

#[derive(Deserialize)]
#[serde(tag = "ask", rename_all = "snake_case")]
pub(crate) enum Question {
    Overview,
    Queues(Selection),
    Agents(Selection),
    Trace { id: String },
    PreviewPurge { to: String, from: String },
    Purge { ticket: u32 },
    Held(Selection),
    Dead(Selection),
    Content { of: Kept, key: String },
    Release { key: String },
    Retry { key: String },
    Discard { of: Kept, key: String },
    SetRelay { relay: String, conduct: Conduct },
}

/// Where an agent keeps a message that it has not handled.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kept {
    Held,
    Dead,
}

pub(crate) struct Api {
    pub console: Console,
    pub queues: Watched<Queues>,
    pub agents: Watched<Agents>,
    pub held: Watched<HeldMail>,
    pub dead: Watched<DeadMail>,
    purges: Purges,
}

impl Api {
    pub(crate) fn new(console: Console) -> Self {
        let agent = &console.agent;
        Self {
            queues: Watched::new(Queues::new(agent.clone())),
            agents: Watched::new(Agents(agent.clone())),
            held: Watched::new(HeldMail(agent.quarantine().clone())),
            dead: Watched::new(DeadMail(agent.clone())),
            purges: Purges::default(),
            console,
        }
    }

    pub(crate) async fn keep_reading(&self) {
        let interval = self.console.interval;
        tokio::join!(
            self.queues.keep_reading(interval),
            self.agents.keep_reading(interval),
            self.held.keep_reading(interval),
            self.dead.keep_reading(interval)
        );
    }

    /// The answer is JSON.
    pub(crate) async fn answer(&self, question: Question) -> Outcome<String> {
        let Self { console, queues, agents, held, dead, purges } = self;
        match question {
            Question::Overview => json(overview(self)),
            Question::Queues(wanted) => {
                let present = agents.latest();
                json(queues.latest().map(|it| queues.subject.page(it, present.value(), &wanted)))
            }
            Question::Agents(wanted) => {
                let waiting = queues.latest();
                json(agents.latest().map(|it| agents.subject.page(it, waiting.value(), &wanted)))
            }
            Question::Trace { id } => json(self.trace(&id).await?),
            Question::PreviewPurge { to, from } => {
                json(purges.preview(&console.agent, &to, &from).await?)
            }
            Question::Purge { ticket } => {
                json(queues.change(purges.purge(&console.agent, ticket)).await?)
            }
            Question::Held(wanted) => {
                json(held.latest().map(|all| mail::page(all.iter(), &wanted)))
            }
            Question::Dead(wanted) => json(
                dead.latest().map(|it| mail::page(it.all.iter().map(|(mail, _)| mail), &wanted)),
            ),
            Question::Content { of: Kept::Held, key } => json(held.subject.content(key).await?),
            Question::Content { of: Kept::Dead, key } => json(self.dead_content(&key)?),
            Question::Release { key } => json(held.change(held.subject.release(key)).await?),
            Question::Retry { key } => json(dead.change(dead.subject.retry(&key)).await?),
            Question::Discard { of: Kept::Held, key } => {
                json(held.change(held.subject.discard(key)).await?)
            }
            Question::Discard { of: Kept::Dead, key } => {
                json(dead.change(dead.subject.discard(&key)).await?)
            }
            Question::SetRelay { relay, conduct } => {
                let demo = console.demo.as_ref().ok_or("only the demo's relays take orders")?;
                json(demo.order(relay, conduct).await?)
            }
        }
    }

    /// To the relays, a message that is held or has become a dead letter has been delivered.
    async fn trace(&self, id: &str) -> Outcome<Value> {
        let trace = self.console.agent.trace(id).await.map_err(|error| error.to_string())?;
        let id = trace.id.to_string();
        let held = self.held.latest();
        let dead = self.dead.latest();
        let is_held = held.value().is_some_and(|all| all.iter().any(|mail| mail.id == id));
        let is_dead = dead.value().is_some_and(|it| it.all.iter().any(|(mail, _)| mail.id == id));
        let mut shown = serde_json::json!(trace);
        shown["kept"] =
            serde_json::json!(is_held.then_some(Kept::Held).or(is_dead.then_some(Kept::Dead)));
        Ok(shown)
    }

    fn dead_content(&self, key: &str) -> Outcome<Content> {
        let reading = self.dead.latest();
        let found = reading.value().and_then(|it| it.all.iter().find(|(mail, _)| mail.key == key));
        Ok(found.ok_or("that is no longer a dead letter")?.1.clone())
    }
}

fn json(answer: impl Serialize) -> Outcome<String> {
    serde_json::to_string(&answer).map_err(|error| error.to_string())
}
