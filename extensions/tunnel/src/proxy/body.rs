//! A request's or a response's body, passed on piece by piece as it comes.

use std::{
    error::Error,
    io::{self, ErrorKind},
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio_util::sync::CancellationToken;

use super::head::is_reserved;

/// The default is an empty body.
#[derive(Default)]
pub(super) struct ForwardedBody {
    incoming: Option<Incoming>,
    /// What must happen before any of it is read.
    delay: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
    /// A failure that has not been reported yet.
    failure: Option<io::Error>,
    /// Cancelled when hyper has no more use for the body.
    pub taken: CancellationToken,
}

impl ForwardedBody {
    pub(super) fn new(incoming: Incoming) -> Self {
        let taken = CancellationToken::new();
        Self { incoming: Some(incoming), delay: None, failure: None, taken }
    }

    pub(super) fn delay(&mut self, until: impl Future<Output = ()> + Send + 'static) {
        self.delay = Some(Box::pin(until));
    }
}

impl Drop for ForwardedBody {
    fn drop(&mut self) {
        self.taken.cancel();
    }
}

impl Body for ForwardedBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if let Some(failure) = self.failure.take() {
            return Poll::Ready(Some(Err(failure)));
        }
        if let Some(delay) = &mut self.delay {
            ready!(delay.as_mut().poll(cx));
            self.delay = None;
        }
        let Some(incoming) = &mut self.incoming else { return Poll::Ready(None) };
        match ready!(Pin::new(incoming).poll_frame(cx)).map(checked) {
            // hyper drops what it has not written when a body fails, so it gets a turn to write.
            Some(Err(failure)) => {
                self.failure = Some(failure);
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            frame => Poll::Ready(frame),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.as_ref().map_or(SizeHint::with_exact(0), Incoming::size_hint)
    }
}

/// Refuses a trailer that would bring in a field which was taken out of the head.
fn checked(frame: hyper::Result<Frame<Bytes>>) -> io::Result<Frame<Bytes>> {
    let kind = match frame {
        Ok(frame) if frame.trailers_ref().is_some_and(|it| it.keys().any(is_reserved)) => {
            ErrorKind::InvalidData
        }
        Ok(frame) => return Ok(frame),
        Err(error) => {
            let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
            cause.map_or(ErrorKind::Other, io::Error::kind)
        }
    };
    if matches!(kind, ErrorKind::InvalidData | ErrorKind::InvalidInput) {
        tracing::warn!("ended a proxy connection: a body's chunks or trailers are not valid");
    }
    Err(kind.into())
}
