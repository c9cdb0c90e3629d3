//! The native half of `mirrornet.Inbox`.

use mirrornet::{Name, Notice, ServeOptions};
use pyo3::prelude::*;

use crate::{
    call::Call,
    convert::{names, seconds},
    error::Error,
    handle::InboxHandle,
    message::Message,
    serve::{Loop, Server},
};

#[pyclass(frozen, module = "mirrornet._native")]
pub(crate) struct Inbox(pub InboxHandle);

#[pymethods]
impl Inbox {
    fn opened(&self) -> Call {
        let handle = self.0.clone();
        Call::unit(async move { handle.get()?.opened().await.map(drop) })
    }

    fn recv(&self, timeout: Option<f64>) -> PyResult<Call> {
        let handle = self.0.clone();
        let limit = timeout.map(|t| seconds("timeout", t)).transpose()?;
        Ok(Call::new(async move {
            let Some(limit) = limit else { return next_message(&handle).await };
            tokio::time::timeout(limit, next_message(&handle)).await.unwrap_or_else(|_| {
                Err(Error::new("Timeout", format!("no message came in {limit:?}")))
            })
        }))
    }

    fn iterate(&self) -> Loop {
        Loop::new(self.0.clone())
    }

    fn serve(&self, concurrency: Option<usize>, allow: Option<Vec<String>>) -> PyResult<Server> {
        let mut options =
            concurrency.into_iter().fold(ServeOptions::default(), ServeOptions::concurrency);
        if let Some(allow) = allow {
            let names: Result<Vec<Name>, _> = allow.iter().map(|name| name.parse()).collect();
            options = options.allow(names.map_err(Error::from)?);
        }
        Ok(Server::new(self.0.clone(), options))
    }

    /// A loop ends quietly when its inbox closes, but not for being in the wrong process.
    fn raise_if_forked(&self) -> PyResult<()> {
        Ok(self.0.get().map(drop)?)
    }

    fn notices(&self) -> PyResult<Vec<(&'static str, String)>> {
        let notices = self.0.get()?.inbox().map(mirrornet::Inbox::take_notices);
        Ok(notices
            .iter()
            .flatten()
            .map(|notice| (notice_kind(notice), notice.to_string()))
            .collect())
    }

    fn dissent(&self) -> PyResult<Vec<(String, u64, Vec<String>)>> {
        let all = self.0.get()?.inbox().map(mirrornet::Inbox::dissent).into_iter().flatten();
        Ok(all.map(|one| (one.relay.to_string(), one.rounds, names(&one.senders))).collect())
    }

    fn close(&self) -> Call {
        self.0.close()
    }
}

async fn next_message(handle: &InboxHandle) -> Result<Message, Error> {
    let message = handle.get()?.ready().await?.recv().await?;
    Ok(Message::new(message, Some(handle.clone())))
}

fn notice_kind(notice: &Notice) -> &'static str {
    match notice {
        Notice::Dissent { .. } => "dissent",
        Notice::Forged { .. } => "forged",
        Notice::Unreadable { .. } => "unreadable",
        Notice::Gap { .. } => "gap",
        Notice::Expired { .. } => "expired",
        Notice::Rejected { .. } => "rejected",
        Notice::Held { .. } => "held",
        Notice::Deferred { .. } => "deferred",
        Notice::LaneFailed { .. } => "lane_failed",
        Notice::Unconfirmed { .. } => "unconfirmed",
        Notice::SecondConsumer => "second_consumer",
        Notice::Dropped { .. } => "dropped",
        _ => "other",
    }
}
