//! Runs the guard's disk work and validation off the async threads.

use tokio::task::{JoinError, spawn_blocking};

/// Runs `work` where it may block. It is finished even if the caller stops waiting.
pub async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match spawn_blocking(work).await.map_err(JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and takes the caller with it.
        Err(Err(_)) => std::future::pending().await,
    }
}
