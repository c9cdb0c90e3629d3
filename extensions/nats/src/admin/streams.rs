//! Makes each agent's streams, and brings those that exist in line with the topology.

use std::time::Duration;

use async_nats::Request;
use futures_util::{StreamExt, stream};
use mirrornet_common::{Name, header::MAX_BODY};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::cluster::{Cluster, ClusterError};
use crate::{
    api::{ApiAnswer, ApiError, status_text},
    layout::{self, StreamKind, token},
    session::MAX_OUTAGE,
    wire::{NodeClient, log_in_to_any},
};

/// The receipts that are kept from each recipient, for a sender that reconnects.
const MAX_RECEIPTS: u64 = 1024;
/// The most that a message's NATS headers take.
const MAX_HEADERS: usize = 4096;
/// The least that NATS allows. Honest agents send no `Nats-Msg-Id`, and others' cost memory.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(100);
const CONCURRENCY: usize = 12;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_DELAY: Duration = Duration::from_millis(200);

/// Returns how many streams there are, once each has a leader. It waits for a cluster that is
/// still starting, until `max_wait` passes with no progress.
pub async fn set_up_streams(cluster: &Cluster, max_wait: Duration) -> Result<usize, ClusterError> {
    let nodes: Vec<_> = cluster.nodes.iter().map(String::as_str).collect();
    let node = retry(max_wait, async || {
        let login = log_in_to_any(&nodes, cluster.key.public(), &cluster.key).await;
        let login =
            login.map_err(|outage| ClusterError::Failed(format!("{} {outage}", cluster.name)))?;
        NodeClient::open(login).await.map_err(|error| ClusterError::Failed(error.to_string()))
    });
    let node = &node.await?;
    let streams = cluster.agents.keys().flat_map(|agent| StreamKind::ALL.map(|kind| (agent, kind)));
    let mut made = stream::iter(streams)
        .map(|(agent, kind)| {
            retry(max_wait, async move || set_up(cluster, node, agent, kind).await)
        })
        .buffer_unordered(CONCURRENCY);
    while made.next().await.transpose()?.is_some() {}
    Ok(cluster.agents.len() * StreamKind::ALL.len())
}

async fn set_up(
    cluster: &Cluster,
    node: &NodeClient,
    agent: &Name,
    kind: StreamKind,
) -> Result<(), ClusterError> {
    let stream = kind.stream(agent);
    let config = stream_config(cluster, agent, kind);
    let found = ask(node, "INFO", &stream, None).await?;
    let is_missing = found.error.as_ref().is_some_and(|it| it.err_code == ApiError::NO_STREAM);
    if !is_missing {
        require_leader(&stream, &found)?;
    }
    if let (Some(had), Some(state)) = (&found.config, found.state)
        && kind != StreamKind::Receipts
        && state.messages > 0
    {
        // NATS would delete messages to meet a lower limit.
        let is_lower = |key, had: i64| config[key].as_i64().is_some_and(|new| new < had);
        let stored = state.messages.min(i64::MAX as u64) as i64;
        if is_lower("max_msgs", had.max_msgs.min(stored))
            || is_lower("max_msgs_per_subject", had.max_msgs_per_subject.min(stored))
            || is_lower("max_age", had.max_age)
        {
            return Err(ClusterError::Invalid(format!(
                "the topology's limits are lower than {stream}'s, and could cost some of the \
                 {stored} rounds in it: run this again when {agent} has taken its mail"
            )));
        }
    }
    let verb = if is_missing { "CREATE" } else { "UPDATE" };
    let made = ask(node, verb, &stream, Some(&config)).await?;
    require_leader(&stream, &made)
}

/// No stream has `max_bytes`: near that limit NATS deletes old messages even when it is told to
/// refuse new ones. The account's limit only refuses.
fn stream_config(cluster: &Cluster, agent: &Name, kind: StreamKind) -> Value {
    let limits = &cluster.network.limits;
    let is_mail = kind != StreamKind::Receipts;
    let age = match is_mail {
        true => limits.max_ttl + 2 * limits.max_skew,
        false => limits.max_skew.max(MAX_OUTAGE),
    };
    let signed = |number: u128| i64::try_from(number).unwrap_or(i64::MAX);
    let each = if is_mail { limits.mailbox_rounds } else { MAX_RECEIPTS };
    json!({
        "name": kind.stream(agent),
        "subjects": [kind.subject(&token(agent), "*")],
        "storage": if kind == StreamKind::Volatile { "memory" } else { "file" },
        "num_replicas": cluster.replicas(),
        "retention": "limits",
        "discard": if is_mail { "new" } else { "old" },
        "discard_new_per_subject": is_mail,
        "max_msgs": if is_mail { signed(limits.relay_rounds.into()) } else { -1 },
        "max_msgs_per_subject": signed(each.into()),
        "max_msg_size": MAX_HEADERS + if is_mail { MAX_BODY } else { 0 },
        "max_age": signed(age.as_nanos()),
        "duplicate_window": signed(DUPLICATE_WINDOW.min(age).as_nanos()),
        "allow_direct": true,
        "allow_rollup_hdrs": false,
        "republish": {
            "src": format!("{}.>", layout::PUT),
            "dest": format!("{}.>", layout::NEW),
            "headers_only": true,
        },
    })
}

/// Tries again while the cluster fails, until `max_wait` has passed.
async fn retry<T>(
    max_wait: Duration,
    attempt: impl AsyncFn() -> Result<T, ClusterError>,
) -> Result<T, ClusterError> {
    let mut last = "the cluster did not answer".to_owned();
    let attempts = async {
        loop {
            match attempt().await {
                Err(ClusterError::Failed(why)) => last = why,
                ended => return ended,
            }
            sleep(RETRY_DELAY).await;
        }
    };
    let ended = timeout(max_wait, attempts).await;
    ended.unwrap_or(Err(ClusterError::Failed(last)))
}

async fn ask(
    node: &NodeClient,
    verb: &str,
    stream: &str,
    body: Option<&Value>,
) -> Result<ApiAnswer, ClusterError> {
    let payload = body.map(Value::to_string).unwrap_or_default();
    let request = Request::new().payload(payload.into()).timeout(Some(ANSWER_TIMEOUT));
    let answer = node.client.send_request(format!("$JS.API.STREAM.{verb}.{stream}"), request).await;
    let answer = answer.map_err(|_| {
        ClusterError::Failed("JetStream did not answer: are most of the nodes running?".into())
    })?;
    node.budget.refund(&answer);
    if let Some(status) = answer.status {
        return Err(ClusterError::Failed(format!("{stream}: {}", status_text(status.as_u16()))));
    }
    Ok(ApiAnswer::parse(&answer.payload))
}

fn require_leader(stream: &str, answer: &ApiAnswer) -> Result<(), ClusterError> {
    let why = answer.error.as_ref().map_or("it has no leader".into(), ApiError::text);
    answer.working_state().map(drop).ok_or(ClusterError::Failed(format!("{stream}: {why}")))
}
