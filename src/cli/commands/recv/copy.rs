//! Copies messages from the inbox to standard output until there is a reason to stop.

use std::{future, pin::pin, sync::Arc, time::Duration};

use tokio::{task::spawn_blocking, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    sink::{Delivery, Sink},
    writer::Writer,
};
use crate::cli::failure::{Failure, Result};

/// How long a write that is under way gets after a signal, and how long its reader may take nothing
/// once the time is up.
const WRITE_TIMEOUT: Duration = Duration::from_secs(1);
/// How often acknowledgements leave during a batch. One at a time, each would cost a signed receipt.
const ACK_INTERVAL: Duration = Duration::from_millis(20);
/// How often `recv` looks whether its reader is still there, while it has nothing to write.
const READER_CHECK_INTERVAL: Duration = Duration::from_millis(200);

pub(crate) enum StopReason {
    CountReached,
    TimedOut,
    Interrupted,
    ReaderGone,
}

/// Writes batches out. A batch's acknowledgements go to disk while the next batch is written, so a
/// crash repeats at most two.
pub(crate) async fn copy(
    writer: &Arc<Writer>,
    count: u64,
    interruption: impl Future<Output = Result<StopReason>>,
    stop: &CancellationToken,
) -> Result<StopReason> {
    let mut interruption = pin!(interruption);
    let mut interrupted = None;
    let mut previous_ack = None;
    while writer.count() < count {
        if let Some(reason) = interrupted {
            return reason;
        }
        let first = tokio::select! {
            biased;
            reason = &mut interruption => return reason,
            first = writer.inbox().recv() => first?,
            () = reader_gone(writer.sink()) => return Ok(StopReason::ReaderGone),
        };
        let wanted = count - writer.count();
        let shared = writer.clone();
        let batch = spawn_blocking(move || shared.write_batch(first, wanted));
        let out_of_time = async {
            interrupted = Some((&mut interruption).await);
            writer.finish();
            write_timed_out(writer.sink(), stop).await;
        };
        let mut newest_ack = None;
        let acknowledging = async {
            loop {
                sleep(ACK_INTERVAL).await;
                newest_ack = writer.acknowledge().or(newest_ack.take());
            }
        };
        let delivery = tokio::select! {
            biased;
            delivery = batch => delivery.map_err(Failure::other)?,
            () = out_of_time => Ok(Delivery::Unconfirmed),
            never = acknowledging => never,
        };
        newest_ack = writer.acknowledge().or(newest_ack);
        match delivery? {
            Delivery::Taken => {}
            Delivery::ReaderGone => return Ok(StopReason::ReaderGone),
            Delivery::Unconfirmed => {
                writer.abandon();
                tracing::warn!(
                    "standard output is blocked, so what it has not taken will come again"
                );
                return interrupted.unwrap_or(Ok(StopReason::Interrupted));
            }
        }
        if let Some(ack) = std::mem::replace(&mut previous_ack, newest_ack) {
            ack.await?;
        }
    }
    Ok(StopReason::CountReached)
}

async fn reader_gone(sink: &Sink) {
    while !sink.has_lost_reader() {
        sleep(READER_CHECK_INTERVAL).await;
    }
}

/// Returns when a write that is under way at the end of the run has had its time.
async fn write_timed_out(sink: &Sink, stop: &CancellationToken) {
    let signalled = async {
        stop.cancelled().await;
        sleep(WRITE_TIMEOUT).await;
    };
    let stalled = async {
        if sink.is_file() {
            return future::pending().await;
        }
        loop {
            let before = sink.stream().written();
            sleep(WRITE_TIMEOUT).await;
            if sink.stream().written() == before {
                return;
            }
        }
    };
    tokio::select! {
        () = signalled => {}
        () = stalled => {}
    }
}
