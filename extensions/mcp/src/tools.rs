//! The tools as a model sees them. The doc comments on the arguments are part of their schemas.

use std::any::Any;

use rmcp::{
    handler::server::common::schema_for_input,
    model::{JsonObject, Tool, ToolAnnotations},
    schemars::JsonSchema,
};
use serde::{Deserialize, de::DeserializeOwned};

use crate::limits::{BATCH, DEFAULT_ASK_SECONDS, MAX_TAKEN, MAX_WAIT_SECONDS};

pub(crate) enum Call {
    ListAgents(ListAgents),
    Send(Send),
    Ask(Ask),
    Read(Read),
    Reply(Reply),
    Acknowledge(Acknowledge),
}

impl Call {
    /// `None` if there is no such tool. An error is advice for the model.
    pub(crate) fn parse(name: &str, arguments: JsonObject) -> Option<Result<Self, String>> {
        let parsed = match name {
            "list_agents" => parse(arguments).map(Self::ListAgents),
            "send" => parse(arguments).map(Self::Send),
            "ask" => parse(arguments).map(Self::Ask),
            "read" => parse(arguments).map(Self::Read),
            "reply" => parse(arguments).map(Self::Reply),
            "acknowledge" => parse(arguments).map(Self::Acknowledge),
            _ => return None,
        };
        Some(
            parsed
                .map_err(|error| format!("The arguments are wrong, so nothing was done: {error}.")),
        )
    }
}

pub(crate) fn list() -> Vec<Tool> {
    let looks = || ToolAnnotations::new().read_only(true);
    let writes = || ToolAnnotations::new().read_only(false).destructive(false);
    vec![
        tool::<ListAgents>(
            "list_agents",
            "List the agents on the network, with each one's tier of trust and whether you may \
             write to it. It does not say who is online.",
            looks().open_world(false),
        ),
        tool::<Send>(
            "send",
            "Leave a message for another agent, and return once the relays have stored it. The \
             agent need not be online. Any answer comes later, as mail for `read`.",
            writes(),
        ),
        tool::<Ask>(
            "ask",
            "Send a request to an agent that is running now, and wait for its answer. A request \
             that is not answered in time is withdrawn. For an agent that may be offline or slow, \
             such as another assistant, use `send`.",
            writes(),
        ),
        tool::<Read>(
            "read",
            format!(
                "Show your new mail, up to {BATCH} messages at a time. Reading does not remove a \
                 message: it stays in your inbox until you `reply` to it or `acknowledge` it."
            ),
            looks(),
        ),
        tool::<Reply>(
            "reply",
            "Answer a message from `read`, and remove it from your inbox. The answer to a request \
             goes to its waiting caller, and any other goes to the sender as mail.",
            writes(),
        ),
        tool::<Acknowledge>(
            "acknowledge",
            "Remove messages from your inbox for good, once you have dealt with them and they need \
             no reply. The caller of a request is told that you declined it.",
            ToolAnnotations::new().read_only(false).idempotent(true),
        ),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[schemars(crate = "rmcp::schemars")]
#[serde(deny_unknown_fields)]
pub(crate) struct ListAgents {
    /// List only the agents whose names contain this.
    #[serde(default)]
    pub containing: String,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(crate = "rmcp::schemars")]
#[serde(deny_unknown_fields)]
pub(crate) struct Send {
    /// An agent's name, as in "bob", or one of its inboxes, as in "bob/reviews".
    pub to: String,
    /// The message. The recipient sees nothing else of your conversation.
    pub text: String,
    /// Only for an agent that takes JSON: "json", or a kind that `list_agents` shows for it.
    #[serde(default)]
    pub kind: String,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(crate = "rmcp::schemars")]
#[serde(deny_unknown_fields)]
pub(crate) struct Ask {
    /// An agent's name, as in "bob", or one of its inboxes, as in "bob/reviews".
    pub to: String,
    /// The request. The recipient sees nothing else of your conversation.
    pub text: String,
    /// Only for an agent that takes JSON: "json", or a kind that `list_agents` shows for it.
    #[serde(default)]
    pub kind: String,
    /// How long to wait for the answer.
    #[serde(default = "default_ask_seconds")]
    #[schemars(range(min = 1, max = MAX_WAIT_SECONDS))]
    pub wait_seconds: u32,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(crate = "rmcp::schemars")]
#[serde(deny_unknown_fields)]
pub(crate) struct Read {
    /// If there is no new mail, how long to wait for some. Many hosts allow less than 60.
    #[serde(default)]
    #[schemars(range(max = MAX_WAIT_SECONDS))]
    pub wait_seconds: u32,
    /// Show this one message instead: again, or with `offset` for the rest of a long one.
    #[serde(default)]
    pub id: String,
    /// With `id`, the byte to start at.
    #[serde(default)]
    pub offset: usize,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(crate = "rmcp::schemars")]
#[serde(deny_unknown_fields)]
pub(crate) struct Reply {
    /// The message's id, exactly as `read` gave it.
    pub id: String,
    /// Your answer.
    pub text: String,
    /// Only for an agent that takes JSON: "json", or a kind that `list_agents` shows for it.
    #[serde(default)]
    pub kind: String,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(crate = "rmcp::schemars")]
#[serde(deny_unknown_fields)]
pub(crate) struct Acknowledge {
    /// The messages' ids, exactly as `read` gave them.
    #[schemars(length(min = 1, max = MAX_TAKEN))]
    pub ids: Vec<String>,
}

fn default_ask_seconds() -> u32 {
    DEFAULT_ASK_SECONDS
}

fn tool<A: JsonSchema + Any>(
    name: &'static str,
    description: impl Into<String>,
    annotations: ToolAnnotations,
) -> Tool {
    let schema = schema_for_input::<A>().expect("the arguments are an object");
    Tool::new(name, description.into(), schema).with_annotations(annotations)
}

/// Models often write null for an argument that they mean to leave out.
fn parse<A: DeserializeOwned>(mut arguments: JsonObject) -> serde_json::Result<A> {
    arguments.retain(|_, value| !value.is_null());
    serde_json::from_value(arguments.into())
}
