//! A timeout that a paused process does not wake up to.

use std::{pin::Pin, time::Duration};

use tokio::time::{Instant, sleep};

/// A timer that rings this late has found the process paused.
const PAUSE: Duration = Duration::from_secs(1);
/// The time that such a process gets to reconnect and take in what came meanwhile.
const AFTER_PAUSE: Duration = Duration::from_secs(5);

/// Runs `work` for at most `timeout`, or a little longer if that ran out during a pause. Work that
/// was passed by value would take up its memory twice.
pub(crate) async fn within<T>(
    timeout: Duration,
    work: Pin<&mut impl Future<Output = T>>,
) -> Option<T> {
    let deadline = async {
        let began = Instant::now();
        sleep(timeout).await;
        if began.elapsed().saturating_sub(timeout) > PAUSE {
            sleep(AFTER_PAUSE.min(timeout)).await;
        }
    };
    tokio::select! {
        biased;
        done = work => Some(done),
        () = deadline => None,
    }
}
