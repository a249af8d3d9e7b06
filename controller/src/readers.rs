//! Runs callers' heavy work beside the runtime, a few pieces at a time, so that none holds up Raft.

use std::num::NonZero;
use std::sync::LazyLock;

use tokio::sync::Semaphore;
use tonic::Status;

static TURNS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get)));

pub async fn run<T: Send + 'static>(work: impl FnOnce() -> Result<T, Status> + Send + 'static) -> Result<T, Status> {
    let turn = TURNS.acquire().await;
    let done = crate::blocking::run(move || (work(), turn).0).await;
    done.map_err(|error| Status::internal(error.to_string()))?
}
