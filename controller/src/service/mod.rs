//! Everything that users and administrators can ask of the cluster, whatever protocol carries the request.
//!
//! A method takes the caller's [`Claim`] and checks the right that it needs, so no front end can forget to. The front
//! ends, `grpc` and `web`, only translate. A request comes as the API's message, and is read into the model here.

mod accounts;
mod cluster;
mod configuration;
mod delegation;
mod directory;
mod events;
mod hosts;
mod identity;
mod jobs;
mod listing;
mod lookup;
mod nodes;
mod past;
mod privacy;
mod rights;
mod samples;
mod search;
mod tokens;
mod upgrade;
mod usage;
mod viewer;
mod watching;

use std::sync::Arc;

use prometheus_client::metrics::histogram::Histogram;
use rota_model::Caller;
use rota_state::State;
use rota_state::command::Action;
use rota_transport::Credentials;

pub use self::accounts::{AccountRow, LimitInUse};
pub use self::identity::Claim;
pub use self::past::{Lane, Stay, Stint};
pub use self::search::{JOBS_PER_PAGE, Search, SearchedJobs};
pub use self::viewer::{TaskCensus, Viewer};
use crate::error::{Error, Result};
use crate::intake::{Intake, once};
use crate::raft::Consensus;

const MAX_FILTER_BYTES: usize = 256 << 10;
const SUBMISSION_BUCKETS_SECONDS: [f64; 11] = [0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0];

pub struct Service {
    consensus: Arc<Consensus>,
    intake: Arc<Intake>,
    credentials: Credentials,
    /// How long this controller took to accept each submission.
    pub submission_seconds: Histogram,
}

impl Service {
    pub fn new(consensus: Arc<Consensus>, credentials: Credentials) -> Self {
        let intake = Arc::new(Intake::new(&consensus));
        Self { consensus, intake, credentials, submission_seconds: Histogram::new(SUBMISSION_BUCKETS_SECONDS) }
    }

    /// This controller's copy of the state. It may lag behind the cluster.
    pub fn local_state(&self) -> Arc<State> {
        self.consensus.replica.state()
    }

    /// A state with everything that is committed, unless the caller accepts a stale one.
    async fn state(&self, accepts_stale: bool) -> Result<Arc<State>> {
        match self.local_state() {
            state if accepts_stale && state.is_founded() => Ok(state),
            _ => self.consensus.read().await,
        }
    }

    /// For calls without an idempotency key.
    async fn commit(&self, caller: &Caller, action: Action) -> Result {
        self.intake.commit(caller, once(caller, None, [b""])?, action).await?;
        Ok(())
    }
}

fn check_size(bytes: usize, limit: usize) -> Result {
    if bytes > limit {
        return Err(Error::too_large(bytes, limit));
    }
    Ok(())
}
