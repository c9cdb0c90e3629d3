//! The loop that writes an inbox's verdicts to disk, off the async threads.

use std::{ops::ControlFlow, sync::Arc};

use mirrornet_transport::now;
use tokio::task::spawn_blocking;

use super::{disk::Disk, error::ReceiveError, running::RunningInbox};

/// Commits until the inbox stops or a write fails, and then closes `disk`, which releases its lock.
/// An inbox that is kept in memory has no disk, and its commits succeed at once.
pub(super) async fn run(
    inbox: &Arc<RunningInbox>,
    mut disk: Option<Disk>,
) -> Result<(), ReceiveError> {
    loop {
        inbox.commit_due().await;
        let inbox = inbox.clone();
        let step = spawn_blocking(move || {
            // This is read first, so that the last commit has every verdict.
            let is_last = inbox.is_stopping();
            match commit(&inbox, disk.as_ref(), is_last) {
                Ok(()) if !is_last => ControlFlow::Continue(disk),
                result => ControlFlow::Break(result.inspect_err(|error| inbox.fail(error.clone()))),
            }
        });
        match step.await.unwrap_or(ControlFlow::Break(Ok(()))) {
            ControlFlow::Continue(open) => disk = open,
            ControlFlow::Break(result) => return result,
        }
    }
}

fn commit(inbox: &RunningInbox, disk: Option<&Disk>, is_last: bool) -> Result<(), ReceiveError> {
    let dissent =
        inbox.inspect(|receiver| receiver.dissent_record().poll_write(now().tick, is_last));
    if let (Some(disk), Some(dissent)) = (disk, dissent) {
        disk.write_dissent(&dissent);
    }
    let Some(commit) = inbox.drive(|receiver, _| receiver.poll_commit()) else { return Ok(()) };
    if let Some(disk) = disk {
        disk.write(commit)?;
    }
    inbox.handle_commit();
    Ok(())
}
