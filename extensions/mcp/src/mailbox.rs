//! Carries out the tools that send and receive.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use antidote::Mutex;
use mirrornet_agent::{
    Agent, AgentExt, Inbox, InboxOptions, Message, RequestError, RequestOptions, SendError,
};
use mirrornet_common::{Address, MessageId, Name, Payload, labels::Tier};
use rmcp::model::RequestId;
use tokio::time::timeout;

use crate::{
    advice::{self, NO_RELAYS, Outcome},
    limits::{KEPT_ANSWERS, MAX_TAKEN, MAX_TEXT, MAX_WAIT_SECONDS, PAGE, RELAY_TIMEOUT},
    reader::{Batch, Reader},
    show,
    tools::{Acknowledge, Ask, Read, Reply, Send},
};

/// What the caller of a request that is acknowledged is told.
const DECLINED: &str = "it was read, and will not be answered";

pub(crate) struct Mailbox {
    pub agent: Arc<Agent>,
    pub reader: Reader,
    has_checks: bool,
    /// The least trusted thing that the model has been shown. All that it writes may follow from that.
    source: Mutex<Option<(Tier, String)>>,
    /// The latest answers that did not fit one result.
    long_answers: Mutex<VecDeque<Message>>,
}

impl Mailbox {
    pub(crate) fn new(
        agent: Arc<Agent>,
        inbox: InboxOptions,
        has_checks: bool,
        source: Option<(Tier, String)>,
    ) -> Self {
        Self {
            reader: Reader::new(agent.clone(), inbox),
            agent,
            has_checks,
            source: Mutex::new(source),
            long_answers: Mutex::default(),
        }
    }

    pub(crate) async fn send(&self, Send { to, text, kind }: Send) -> Outcome {
        let to = address(&to)?;
        let id = self.post(&to, self.payload(text, &kind)?).await?;
        Ok(format!("Sent to {to} as {id}. The relays keep it until it is read or expires."))
    }

    pub(crate) async fn ask(&self, Ask { to, text, kind, wait_seconds }: Ask) -> Outcome {
        let to = address(&to)?;
        let payload = self.payload(text, &kind)?;
        let options = RequestOptions::default().timeout(wait(wait_seconds, 1)?);
        self.require_route(&to).await?;
        let answer = match self.agent.request_with(&to.to_string(), payload, options).await {
            Ok(answer) => answer,
            Err(RequestError::Failed(why)) => return Err(self.quote(&to, "failed", &why)),
            Err(RequestError::Send(error)) => return Err(self.explain(&error, &to)),
            Err(error) => return Err(advice::unanswered(&error, &to)),
        };
        self.note_shown(&answer);
        if show::size(&answer) > PAGE {
            let mut kept = self.long_answers.lock();
            kept.push_front(answer.clone());
            kept.truncate(KEPT_ANSWERS);
        }
        Ok(show::answer(&answer, 0))
    }

    pub(crate) async fn read(&self, read: Read, call: RequestId) -> Outcome {
        let wait = wait(read.wait_seconds, 0)?;
        match read.id.trim() {
            "" if read.offset > 0 => Err("`offset` needs the `id` of a message.".into()),
            "" => Ok(self.show_batch(self.reader.next(wait, call).await?)),
            id => self.read_one(id, read.offset).await,
        }
    }

    pub(crate) async fn reply(&self, Reply { id, text, kind }: Reply) -> Outcome {
        let (inbox, message) = self.reader.find(id.trim()).await?;
        self.note_shown(&message);
        let payload = self.payload(text, &kind)?;
        let to = Address { agent: message.sender().clone(), inbox: None };
        if message.reply_to().is_none() {
            let context = message.payload().context();
            self.post(&to, context.into_iter().fold(payload, Payload::with_context)).await?;
        } else if message.is_cancelled() {
            return Err(format!(
                "Nothing was sent, because {to} has stopped waiting. If your answer is still of \
                 use, `send` it. Then `acknowledge` the request."
            ));
        } else {
            self.require_relays().await?;
            let answered = self.agent.reply(&message, payload).await;
            answered.map_err(|error| self.explain(&error, &to))?;
        }
        match self.settle(&inbox, &message, None).await {
            Ok(()) => Ok(format!("Replied to {to}. The message has left your inbox.")),
            Err(why) => Ok(format!("Replied to {to}, so do not reply again. {why}")),
        }
    }

    pub(crate) async fn acknowledge(&self, Acknowledge { ids }: Acknowledge) -> Outcome {
        if !(1..=MAX_TAKEN).contains(&ids.len()) {
            return Err(format!("Give from 1 to {MAX_TAKEN} ids. Nothing was acknowledged."));
        }
        for (done, id) in ids.iter().enumerate() {
            let settled = async {
                let (inbox, message) = self.reader.find(id.trim()).await?;
                self.settle(&inbox, &message, message.reply_to().map(|_| DECLINED)).await
            };
            settled.await.map_err(|why| {
                let place = done + 1;
                format!(
                    "Acknowledged {done} of {}, and stopped at id number {place}. {why}",
                    ids.len()
                )
            })?;
        }
        Ok(format!("Acknowledged {}.", ids.len()))
    }

    async fn read_one(&self, id: &str, offset: usize) -> Outcome {
        if let Some(answer) = self.long_answers.lock().iter().find(|it| it.id().to_string() == id) {
            return Ok(show::answer(answer, offset));
        }
        let (_, message) = self.reader.find(id).await?;
        self.note_shown(&message);
        Ok(show::mail(&message, offset))
    }

    fn show_batch(&self, Batch { new, has_more, earlier, is_full }: Batch) -> String {
        new.iter().for_each(|message| self.note_shown(message));
        let mut parts: Vec<_> = new.iter().map(|message| show::mail(message, 0)).collect();
        parts.push(
            match (new.is_empty(), is_full) {
                (false, _) => {
                    "When you have dealt with a message, `reply` to it or `acknowledge` it."
                }
                (true, false) => "There is no new mail.",
                (true, true) => "No new mail can be shown until you acknowledge some of the old.",
            }
            .into(),
        );
        if has_more {
            parts.push("More mail may be waiting. Call `read` again.".into());
        }
        if !earlier.is_empty() {
            parts.push(format!(
                "These were shown before, and are still in your inbox. To see one, `read` its `id`.\n{}",
                earlier.join("\n")
            ));
        }
        parts.join("\n\n")
    }

    /// Acknowledges a message, or rejects it if there is a reason, and waits until that is kept.
    async fn settle(&self, inbox: &Inbox, message: &Message, reason: Option<&str>) -> Outcome<()> {
        let settled = match reason {
            Some(reason) => inbox.reject(message, reason),
            None => inbox.ack(message),
        };
        self.reader.forget(message);
        match timeout(RELAY_TIMEOUT, settled).await {
            Ok(kept) => kept.map_err(advice::inbox_failed),
            Err(_) => Err("Its removal was not confirmed in time, so it may come again.".into()),
        }
    }

    async fn post(&self, to: &Address, payload: Payload) -> Outcome<MessageId> {
        self.require_route(to).await?;
        let sent = self.agent.send(&to.to_string(), payload).await;
        sent.map(|sent| sent.id).map_err(|error| self.explain(&error, to))
    }

    fn payload(&self, text: String, kind: &str) -> Outcome<Payload> {
        let length = text.len();
        if length > MAX_TEXT {
            return Err(format!(
                "Nothing was sent: `text` has {length} bytes, and the limit is {MAX_TEXT}. Send it \
                 in smaller parts."
            ));
        }
        let json = || {
            Payload::json(&text).map_err(|error| {
                format!("Nothing was sent: with `kind`, `text` must be JSON: {error}.")
            })
        };
        let payload = match kind {
            "" | "text" => text.into(),
            "json" => json()?,
            kind => {
                let kind = kind.parse().map_err(|error| format!("Nothing was sent: {error}."))?;
                json()?.with_kind(kind)
            }
        };
        Ok(self.source.lock().iter().fold(payload, |it, (tier, name)| it.with_source(name, *tier)))
    }

    /// Fails before anything is sent, where the relays would be silent or refuse.
    async fn require_route(&self, to: &Address) -> Outcome<()> {
        self.require_relays().await?;
        let topology = self.agent.registry().current().topology.clone();
        match topology.policy().objection(self.agent.name(), &to.agent) {
            Some(why) => Err(format!("Nothing was sent: {why}. Only an operator can change that.")),
            None => Ok(()),
        }
    }

    async fn require_relays(&self) -> Outcome<()> {
        match timeout(RELAY_TIMEOUT, self.agent.connected()).await {
            Ok(Ok(())) => Ok(()),
            _ => Err(format!("Nothing was sent. {NO_RELAYS}")),
        }
    }

    fn explain(&self, error: &SendError, to: &Address) -> String {
        match error {
            SendError::Rejected(_) if self.has_checks => {
                tracing::warn!("a message to {to} failed: {error}");
                format!("{to} rejected it. Its reason has passed no check, so only the log has it.")
            }
            SendError::Rejected(why) => self.quote(to, "rejected it", why),
            error => advice::unsent(error, to),
        }
    }

    /// Frames the reason that an agent gave for what it `did`.
    fn quote(&self, to: &Address, did: &str, reason: &str) -> String {
        let topology = self.agent.registry().current().topology.clone();
        let tier = topology.policy().rules(&to.agent).tier.unwrap_or_default();
        if topology.policy().has_tiers() {
            self.lower_tier(tier, &to.agent);
        }
        format!("{to} {did}, and gave this reason.\n{}", show::reason(reason, &to.agent, tier))
    }

    fn note_shown(&self, message: &Message) {
        if !message.payload().sources().is_empty() {
            self.lower_tier(message.tier(), message.sender());
        }
    }

    fn lower_tier(&self, tier: Tier, sender: &Name) {
        let mut source = self.source.lock();
        if source.as_ref().is_none_or(|(lowest, _)| tier < *lowest) {
            *source = Some((tier, format!("mail from {sender}")));
        }
    }
}

fn address(text: &str) -> Outcome<Address> {
    text.trim().parse().map_err(|error| {
        format!("Nothing was sent: {error}. `to` is a name from `list_agents`, or name/inbox.")
    })
}

fn wait(seconds: u32, least: u32) -> Outcome<Duration> {
    match (least..=MAX_WAIT_SECONDS).contains(&seconds) {
        true => Ok(Duration::from_secs(seconds.into())),
        false => Err(format!("`wait_seconds` must be from {least} to {MAX_WAIT_SECONDS}.")),
    }
}
