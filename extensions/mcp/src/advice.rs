//! Tells a model what went wrong, whether anything was done, and what to do next.
//!
//! An error can hold the words of a relay, or of a check that quotes what it stopped. Those have
//! not passed the guard, so they go to the log and never to the model.

use mirrornet_agent::{InboxError, RequestError, SendError};
use mirrornet_common::Address;

/// What a tool tells the model when it succeeds, or when it fails.
pub(crate) type Outcome<T = String> = Result<T, String>;

pub(crate) const NO_RELAYS: &str =
    "No majority of the relays is connected. Try again later, and tell your user if that lasts.";

const SEE_LOG: &str = "Your user can find the reason in this server's log.";

pub(crate) fn unsent(error: &SendError, to: &Address) -> String {
    match error {
        SendError::UnknownAgent(name) => {
            format!("There is no agent named {name}, so nothing was sent. Call `list_agents`.")
        }
        SendError::TooLarge { .. } | SendError::TooLargeForCover { .. } => {
            format!("Nothing was sent: {error}. Send it in smaller parts.")
        }
        SendError::Expired => format!("It expired before {to} took it."),
        _ => {
            tracing::warn!("a send to {to} failed: {error}");
            match error {
                SendError::Refused(_) => format!(
                    "The relays refused it, perhaps because the mailbox of {to} is full or you are \
                     sending too fast. {SEE_LOG}"
                ),
                SendError::NoQuorum(_) => format!(
                    "Too few relays stored it in time. It may still arrive, so sending it again \
                     could give {to} two copies."
                ),
                _ => format!("It could not be sent. {SEE_LOG}"),
            }
        }
    }
}

pub(crate) fn unanswered(error: &RequestError, to: &Address) -> String {
    match error {
        RequestError::Send(error) => unsent(error, to),
        RequestError::TimedOut { acknowledged: true, .. } => {
            format!("{to} took the request, and gave no answer. Any answer may come as mail.")
        }
        RequestError::TimedOut { timeout, .. } => format!(
            "{to} did not answer within {} s, so the request was withdrawn, though work on it may \
             have begun. The agent may be offline or slow, or listen at another inbox. Use `send` \
             to leave it a message, or ask again with a longer `wait_seconds`.",
            timeout.as_secs()
        ),
        RequestError::Held(id) => format!(
            "{to} answered, but the guard holds the answer for a person to review, as {id}. Tell \
             your user. If it is released, it comes as mail. Do not ask again."
        ),
        _ => {
            tracing::warn!("a request to {to} failed: {error}");
            match error {
                RequestError::Blocked(_) => {
                    format!("{to} answered, but the guard rejected the answer. {SEE_LOG}")
                }
                RequestError::NoQuorum(_) => format!("It may have been handled. {NO_RELAYS}"),
                _ => format!("The request failed, though it may have been handled. {SEE_LOG}"),
            }
        }
    }
}

pub(crate) fn inbox_failed(error: InboxError) -> String {
    tracing::error!("the inbox cannot be used: {error}");
    format!("Your inbox cannot be used, and its mail is kept. {SEE_LOG}")
}
