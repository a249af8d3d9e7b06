//! Follows jobs across failovers and restarts.

use rota_model::{JobProgress, JobRef};
use rota_proto::{self as wire, WatchJobsRequest, convert};
use tonic::{Status, Streaming};

use super::retry::Outage;
use super::{CallError, Client};

/// After each reconnection, every job's present state comes once more.
pub struct JobWatch {
    client: Client,
    request: WatchJobsRequest,
    stream: Option<Streaming<wire::JobProgress>>,
}

impl Client {
    pub fn watch(&self, jobs: Vec<JobRef>) -> JobWatch {
        JobWatch { client: self.clone(), request: WatchJobsRequest { jobs: convert::write(jobs) }, stream: None }
    }
}

impl JobWatch {
    /// The next change, or `None` once all the jobs have ended. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Option<JobProgress>, CallError> {
        if let Some(stream) = &mut self.stream {
            match stream.message().await {
                Ok(progress) => return Ok(convert::read(progress)?),
                Err(status) => {
                    self.stream = None;
                    Outage::new(&self.client).endure(status).await?;
                }
            }
        }
        let request = &self.request;
        let reopen = self.client.call(|mut stub| async move {
            let mut stream = stub.watch_jobs(request.clone()).await?.into_inner();
            Ok::<_, Status>((stream.message().await?, stream))
        });
        let (first, stream) = reopen.await?;
        self.stream = Some(stream);
        Ok(convert::read(first)?)
    }
}
