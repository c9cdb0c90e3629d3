//! Makes each agent's streams, and brings those that exist in line with the topology.

use std::time::Duration;

use async_nats::Request;
use futures_util::{StreamExt, stream};
use mirrornet_common::{Name, header::MAX_BODY};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{Cluster, ClusterError};
use crate::{
    api::{Answer, Problem, status_text},
    layout::{self, Bin, token},
    session::OUTAGE,
    wire::{Pipe, first_of},
};

/// The receipts that are kept from each recipient, for a sender that reconnects.
const RECEIPTS: u64 = 1024;
/// The most that a message's NATS headers take.
const MAX_HEADERS: usize = 4096;
/// The least that NATS allows. Honest agents send no `Nats-Msg-Id`, and others' cost memory.
const DUPLICATES: Duration = Duration::from_millis(100);
const AT_ONCE: usize = 12;
const ANSWER: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(200);

impl Cluster {
    /// Returns how many streams there are, once each has a leader. It waits for a cluster that is
    /// still starting, for as long as `patience` passes with no progress.
    pub async fn set_up(&self, patience: Duration) -> Result<usize, ClusterError> {
        let nodes: Vec<_> = self.nodes.iter().map(String::as_str).collect();
        let pipe = persist(patience, async || {
            let login = first_of(&nodes, self.key.public(), &self.key).await;
            let login =
                login.map_err(|outage| Setback::Passing(format!("{} {outage}", self.name)))?;
            Pipe::open(login).await.map_err(|error| Setback::Passing(error.to_string()))
        });
        let pipe = &pipe.await?;
        let streams = self.agents.keys().flat_map(|agent| Bin::ALL.map(|bin| (agent, bin)));
        let mut made = stream::iter(streams)
            .map(|(agent, bin)| persist(patience, async move || self.make(pipe, agent, bin).await))
            .buffer_unordered(AT_ONCE);
        while made.next().await.transpose()?.is_some() {}
        Ok(self.agents.len() * Bin::ALL.len())
    }

    async fn make(&self, pipe: &Pipe, agent: &Name, bin: Bin) -> Result<(), Setback> {
        let stream = bin.stream(agent);
        let config = self.stream(agent, bin);
        let found = ask(pipe, "INFO", &stream, None).await?;
        let is_missing = found.error.as_ref().is_some_and(|it| it.err_code == Problem::NO_STREAM);
        if !is_missing {
            working(&stream, &found)?;
        }
        if let (Some(had), Some(state)) = (&found.config, found.state)
            && bin != Bin::Receipts
            && state.messages > 0
        {
            // NATS would delete messages to meet a lower limit.
            let is_lower = |key, had: i64| config[key].as_i64().is_some_and(|new| new < had);
            let held = state.messages.min(i64::MAX as u64) as i64;
            if is_lower("max_msgs", had.max_msgs.min(held))
                || is_lower("max_msgs_per_subject", had.max_msgs_per_subject.min(held))
                || is_lower("max_age", had.max_age)
            {
                return Err(Setback::Final(format!(
                    "the topology's limits are lower than {stream}'s, and could cost some of the \
                     {held} rounds in it: run this again when {agent} has taken its mail"
                )));
            }
        }
        let verb = if is_missing { "CREATE" } else { "UPDATE" };
        let made = ask(pipe, verb, &stream, Some(&config)).await?;
        working(&stream, &made)
    }

    /// No stream has `max_bytes`: near that limit NATS deletes old messages even when it is told to
    /// refuse new ones. The account's limit only refuses.
    fn stream(&self, agent: &Name, bin: Bin) -> Value {
        let limits = &self.network.limits;
        let is_mail = bin != Bin::Receipts;
        let age = match is_mail {
            true => limits.max_ttl + 2 * limits.max_skew,
            false => limits.max_skew.max(OUTAGE),
        };
        let signed = |number: u128| i64::try_from(number).unwrap_or(i64::MAX);
        let each = if is_mail { limits.mailbox_rounds } else { RECEIPTS };
        json!({
            "name": bin.stream(agent),
            "subjects": [bin.subject(&token(agent), "*")],
            "storage": if bin == Bin::Volatile { "memory" } else { "file" },
            "num_replicas": self.replicas(),
            "retention": "limits",
            "discard": if is_mail { "new" } else { "old" },
            "discard_new_per_subject": is_mail,
            "max_msgs": if is_mail { signed(limits.relay_rounds.into()) } else { -1 },
            "max_msgs_per_subject": signed(each.into()),
            "max_msg_size": MAX_HEADERS + if is_mail { MAX_BODY } else { 0 },
            "max_age": signed(age.as_nanos()),
            "duplicate_window": signed(DUPLICATES.min(age).as_nanos()),
            "allow_direct": true,
            "allow_rollup_hdrs": false,
            "republish": {
                "src": format!("{}.>", layout::PUT),
                "dest": format!("{}.>", layout::NEW),
                "headers_only": true,
            },
        })
    }
}

enum Setback {
    Passing(String),
    Final(String),
}

async fn persist<T>(
    patience: Duration,
    attempt: impl AsyncFn() -> Result<T, Setback>,
) -> Result<T, ClusterError> {
    let mut last = "the cluster did not answer".to_owned();
    let attempts = async {
        loop {
            match attempt().await {
                Ok(done) => return Ok(done),
                Err(Setback::Final(why)) => return Err(ClusterError::Unfit(why)),
                Err(Setback::Passing(why)) => last = why,
            }
            sleep(PAUSE).await;
        }
    };
    let ended = timeout(patience, attempts).await;
    ended.unwrap_or(Err(ClusterError::Failed(last)))
}

async fn ask(
    pipe: &Pipe,
    verb: &str,
    stream: &str,
    body: Option<&Value>,
) -> Result<Answer, Setback> {
    let payload = body.map(Value::to_string).unwrap_or_default();
    let request = Request::new().payload(payload.into()).timeout(Some(ANSWER));
    let answer = pipe.client.send_request(format!("$JS.API.STREAM.{verb}.{stream}"), request).await;
    let answer = answer.map_err(|_| {
        Setback::Passing("JetStream did not answer: are most of the nodes running?".into())
    })?;
    pipe.budget.refund(&answer);
    if let Some(status) = answer.status {
        return Err(Setback::Passing(format!("{stream}: {}", status_text(status.as_u16()))));
    }
    Ok(Answer::parse(&answer.payload))
}

fn working(stream: &str, answer: &Answer) -> Result<(), Setback> {
    let why = answer.error.as_ref().map_or("it has no leader".into(), Problem::text);
    answer.working_state().map(drop).ok_or(Setback::Passing(format!("{stream}: {why}")))
}
