//! How a kind of route plugs in, and the one loop that keeps every link connected.

use std::{pin::Pin, sync::Arc, time::Duration};

use mirrornet_common::RouteKind;
use tokio::time::{Instant, timeout};

use super::handle::Link;
use crate::{
    connection_info::ConnectionInfo,
    outage::{Cause, Outage},
    settings::Settings,
};

/// Makes and uses one link's connections, one at a time. It is all that a kind of route has to
/// supply: pausing between attempts, reporting and closing are the same for every kind.
pub trait Dialer: Default + Send + 'static {
    /// A connection that is ready to carry frames.
    type Connection: Send;

    /// Makes one attempt at a connection. The future may be dropped at any point.
    fn connect(
        &mut self,
        link: &Link,
    ) -> impl Future<Output = Result<(Self::Connection, ConnectionInfo), Outage>> + Send;

    /// Carries frames until the connection fails, which is the error. It succeeds once a
    /// [closing](Link::is_closing) link has been [flushed](Link::note_flushed), and as soon as the
    /// link is [abandoned](Link::abandoned).
    fn carry(
        &mut self,
        link: &Link,
        connection: Self::Connection,
    ) -> impl Future<Output = Result<(), Outage>> + Send;
}

type LinkTask = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Says which [`Dialer`] serves a kind of route. A crate hands one to `inventory::submit!`, and
/// every program that links the crate can then dial that kind, with no import from below.
pub struct DialerRegistration {
    kind: RouteKind,
    task: fn(Arc<Link>) -> LinkTask,
}

inventory::collect!(DialerRegistration);

impl DialerRegistration {
    /// Routes of this kind are dialled by `D`.
    pub const fn new<D: Dialer>(kind: RouteKind) -> Self {
        Self { kind, task: |link| Box::pin(keep_connected::<D>(link)) }
    }

    fn find(kind: RouteKind) -> Option<&'static Self> {
        inventory::iter::<Self>().find(|registration| registration.kind == kind)
    }
}

/// Whether this program has a dialer for a kind of route.
pub fn can_dial(kind: RouteKind) -> bool {
    DialerRegistration::find(kind).is_some()
}

/// The task that runs a link until it has closed.
pub(super) async fn run(link: Arc<Link>) {
    match DialerRegistration::find(link.route().kind) {
        Some(registration) => (registration.task)(link.clone()).await,
        None => {
            let text = "is a kind of route that this build cannot dial";
            link.report_down(Outage::new(Cause::Other, text));
        }
    }
    link.note_ended();
}

async fn keep_connected<D: Dialer>(link: Arc<Link>) {
    let settings = &link.pool.settings;
    let mut dialer = D::default();
    let mut backoff = Backoff::default();
    let mut keys = link.pool.keys.subscribe();
    let mut is_first = true;
    loop {
        let attempt = tokio::select! {
            biased;
            () = link.too_late_to_dial(is_first) => return,
            attempt = Box::pin(dialer.connect(&link)) => attempt,
        };
        is_first = false;
        let outage = match attempt {
            Ok((connection, info)) => {
                let up_at = Instant::now();
                link.report_up(info);
                let Err(outage) = dialer.carry(&link, connection).await else { return };
                if up_at.elapsed() > settings.longest_retry {
                    backoff = Backoff::default();
                }
                outage
            }
            Err(outage) => outage,
        };
        let pause = backoff.next(&outage, settings);
        link.report_down(outage);
        // With other keys, the next attempt may go otherwise.
        link.pool.closing.run_until_cancelled(timeout(pause, keys.changed())).await;
    }
}

/// Pauses that double, each shortened at random so that agents do not return all at once.
#[derive(Default)]
struct Backoff(Duration);

impl Backoff {
    fn next(&mut self, outage: &Outage, settings: &Settings) -> Duration {
        let longest = match outage.refusal {
            Some(_) => settings.longest_retry_when_refused,
            None => settings.longest_retry,
        };
        self.0 = (self.0 * 2).clamp(settings.first_retry, longest);
        self.0.mul_f64(rand::random_range(0.5..=1.0))
    }
}
