//! Futures that JavaScript polls on its own thread.

use std::task::{Context, Poll, ready};

use futures_util::{FutureExt, future::LocalBoxFuture};
use napi::bindgen_prelude::{Object, ToNapiValue};
use napi_derive::napi;

use crate::error::Fallible;

/// Sets an object's `value` or its `error`.
pub(crate) type Outcome = Box<dyn FnOnce(&mut Object<'_>) -> napi::Result<()>>;

/// An operation in progress. It advances only while it is polled.
#[napi]
pub(crate) struct Call {
    future: Option<LocalBoxFuture<'static, Outcome>>,
}

impl Call {
    pub(crate) fn new<T>(future: impl Future<Output = Fallible<T>> + 'static) -> Self
    where
        T: ToNapiValue + 'static,
    {
        let future = future.map(|result| -> Outcome {
            Box::new(move |object| match result {
                Ok(value) => object.set("value", value),
                Err(error) => object.set("error", error),
            })
        });
        Self { future: Some(future.boxed_local()) }
    }

    /// Once it has given its outcome, or has been cancelled, it is pending for ever.
    pub(crate) fn poll(&mut self, context: &mut Context<'_>) -> Poll<Outcome> {
        let Some(future) = &mut self.future else { return Poll::Pending };
        let outcome = ready!(future.poll_unpin(context));
        self.future = None;
        Poll::Ready(outcome)
    }
}

#[napi]
impl Call {
    /// Drops the future now, rather than when it is collected as garbage.
    #[napi]
    pub fn cancel(&mut self) {
        self.future = None;
    }
}
