//! Turns a request into a file of the page, an answer or a refusal.

use std::{sync::Arc, time::Duration};

use http_body_util::{BodyExt, Limited};
use hyper::{Method, Request, Response, StatusCode, body::Incoming};
use tokio::{sync::Semaphore, time::timeout};

use crate::{
    access::Token,
    api::{Api, Question},
    assets,
};

/// How long a connection lasts, from its first byte to the last of its one answer.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(30);
/// How long an answer may take, which leaves time to say that it took too long.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(25);
/// The most bytes in a question.
const MAX_BODY: usize = 4 << 10;
/// The most questions that are being answered, including those whose page has gone.
const MAX_QUESTIONS: usize = 64;

/// The page runs only its own files, reaches only the console, and cannot make markup from text.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";

pub(crate) struct Server {
    token: Token,
    api: Arc<Api>,
    questions: Arc<Semaphore>,
}

impl Server {
    pub(crate) fn new(token: Token, api: Arc<Api>) -> Self {
        Self { token, api, questions: Arc::new(Semaphore::new(MAX_QUESTIONS)) }
    }

    pub(crate) async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response<String> {
        let path = match self.token.admit(&request) {
            Ok(path) => path,
            Err(reason) => return refuse(StatusCode::FORBIDDEN, reason),
        };
        match (request.method(), assets::find(path)) {
            (&Method::GET | &Method::HEAD, Some((kind, text))) => {
                respond(StatusCode::OK, kind, text.into())
            }
            (&Method::POST, None) if path == "api" => match self.ask(request.into_body()).await {
                Ok(json) => respond(StatusCode::OK, "application/json", json),
                Err((status, reason)) => refuse(status, &reason),
            },
            _ => refuse(StatusCode::NOT_FOUND, "There is no such page."),
        }
    }

    async fn ask(&self, body: Incoming) -> Result<String, (StatusCode, String)> {
        let body = Limited::new(body, MAX_BODY).collect().await.map_err(|_| {
            (StatusCode::PAYLOAD_TOO_LARGE, format!("a question has at most {MAX_BODY} bytes"))
        })?;
        let question: Question = serde_json::from_slice(&body.to_bytes())
            .map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
        let permit = self.questions.clone().try_acquire_owned().map_err(|_| {
            (StatusCode::TOO_MANY_REQUESTS, "the console is busy; try again".to_owned())
        })?;
        let api = self.api.clone();
        // A connection that ends must not leave an action half done.
        let answering = tokio::spawn(async move {
            let _permit = permit;
            timeout(ANSWER_TIMEOUT, api.answer(question)).await
        });
        match answering.await {
            Ok(Ok(answer)) => answer.map_err(|reason| (StatusCode::CONFLICT, reason)),
            Ok(Err(_)) => {
                let reason = "the relays did not answer in time, so the outcome is unknown";
                Err((StatusCode::GATEWAY_TIMEOUT, reason.into()))
            }
            Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
        }
    }
}

fn refuse(status: StatusCode, reason: &str) -> Response<String> {
    respond(status, "text/plain; charset=utf-8", format!("{reason}\n"))
}

fn respond(status: StatusCode, kind: &'static str, body: String) -> Response<String> {
    Response::builder()
        .status(status)
        .header("content-type", kind)
        .header("content-security-policy", POLICY)
        .header("cache-control", "no-store")
        .header("referrer-policy", "same-origin")
        .header("x-content-type-options", "nosniff")
        .header("cross-origin-opener-policy", "same-origin")
        .header("cross-origin-resource-policy", "same-origin")
        .body(body)
        .expect("the headers are valid")
}
