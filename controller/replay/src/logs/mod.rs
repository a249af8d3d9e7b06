//! A log of jobs, whatever its format was.

mod swf;
mod text;

use std::collections::HashSet;
use std::io::Read;
use std::sync::Arc;

use anyhow::Result;
use rota_model::{AccountName, Moment, Request, Seconds};

pub use self::swf::write_swf;
use crate::left_out::LeftOut;

#[derive(Debug, Default)]
pub struct Log {
    /// In the order of their submission.
    pub jobs: Vec<LoggedJob>,
    pub left_out: LeftOut,
    /// What only a log in SWF has.
    pub swf: Option<swf::Source>,
    /// Most jobs ask for what another has asked for, and share its copy.
    requests: HashSet<Arc<Request>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LoggedJob {
    pub id: String,
    pub name: String,
    pub user: String,
    pub account: Option<AccountName>,
    pub request: Arc<Request>,
    pub submitted: Moment,
    /// What really happened, if the log says.
    pub started: Option<Moment>,
    pub ran: Seconds,
    /// Counted from 1.
    pub line: usize,
}

impl Log {
    pub fn read(input: impl Read) -> Result<Self> {
        let mut log = swf::read(text::read(input)?);
        log.jobs.sort_by_key(|job| job.submitted);
        Ok(log)
    }

    fn shared(&mut self, request: Request) -> Arc<Request> {
        if let Some(known) = self.requests.get(&request) {
            return known.clone();
        }
        let request = Arc::new(request);
        self.requests.insert(request.clone());
        request
    }
}

impl LoggedJob {
    pub fn cpus(&self) -> u64 {
        self.request.least().cpus
    }
}
