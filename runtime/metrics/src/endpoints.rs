//! What `/metrics`, `/healthz` and `/readyz` answer.

use std::sync::Arc;

use antidote::Mutex;
use hyper::{
    Method, Response, StatusCode,
    header::{ALLOW, CONTENT_TYPE, HeaderValue},
};
use mirrornet_common::Name;
use prometheus_client::encoding::prometheus_text;
use tokio::{sync::Mutex as AsyncMutex, task::spawn_blocking};

use crate::page::{self, Source};

const PLAIN: &str = "text/plain; charset=utf-8";

type Sources = [(Name, Arc<dyn Source>)];

#[derive(Default)]
pub(crate) struct Endpoints {
    pub(crate) sources: Mutex<Vec<(Name, Arc<dyn Source>)>>,
    /// Scrapes take turns and so do checks, so each costs a node one thread at most. A scrape that
    /// waits for a disk holds up no check.
    scrapes: Arc<AsyncMutex<()>>,
    checks: Arc<AsyncMutex<()>>,
}

impl Endpoints {
    pub(crate) async fn answer(&self, method: &Method, path: &str) -> Response<String> {
        if !matches!(*method, Method::GET | Method::HEAD) {
            let mut refusal =
                plain(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD work here\n");
            refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            return refusal;
        }
        match path {
            "/metrics" => self.ask(&self.scrapes, metrics).await,
            "/healthz" => self.ask(&self.checks, health).await,
            "/readyz" => self.ask(&self.checks, readiness).await,
            _ => plain(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n"),
        }
    }

    /// Waits for its turn, and then asks the sources on a thread that may block.
    async fn ask(
        &self,
        turn: &Arc<AsyncMutex<()>>,
        work: fn(&Sources) -> Response<String>,
    ) -> Response<String> {
        let turn = turn.clone().lock_owned().await;
        let sources = self.sources.lock().clone();
        let answer = spawn_blocking(move || (work(&sources), turn).0).await;
        answer.unwrap_or_else(|_| plain(StatusCode::INTERNAL_SERVER_ERROR, "the node has failed\n"))
    }
}

fn metrics(sources: &Sources) -> Response<String> {
    respond(StatusCode::OK, prometheus_text::CONTENT_TYPE, page::scrape(sources))
}

/// Whatever the nodes say, they have answered: none is stuck with its lock held.
fn health(sources: &Sources) -> Response<String> {
    readiness(sources);
    plain(StatusCode::OK, "ok\n")
}

fn readiness(sources: &Sources) -> Response<String> {
    let problems =
        sources.iter().filter_map(|(node, it)| Some(format!("{node} {}\n", it.problem()?)));
    match problems.collect::<String>() {
        none if none.is_empty() => plain(StatusCode::OK, "ok\n"),
        problems => plain(StatusCode::SERVICE_UNAVAILABLE, &problems),
    }
}

fn plain(status: StatusCode, text: &str) -> Response<String> {
    respond(status, PLAIN, text.into())
}

fn respond(status: StatusCode, kind: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
