//! Runs callers' heavy work beside the runtime, a few pieces at a time, so that none holds up other calls.

use std::num::NonZero;
use std::sync::LazyLock;

use tokio::sync::Semaphore;

use crate::error::{Error, Result};

static TURNS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get)));

pub async fn run<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let turn = TURNS.acquire().await;
    let work_in_turn = move || {
        // The turn lasts as long as the work, even if the caller has given up.
        let _turn = turn;
        work()
    };
    crate::blocking::run(work_in_turn).await.map_err(|error| Error::Internal(error.to_string()))?
}
