//! When to try again, what to tell the user meanwhile, and when to give up.

use std::error::Error;
use std::io::Write;
use std::iter::successors;
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rota_call::route::WARN_AFTER;
use rota_model::Seconds;
use rota_proto::ClusterStatusRequest;
use rota_proto::convert::Malformed;
use rota_transport::is_transient;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, ConnectError, Status};

use super::Client;

/// Begins the cause of a call that reached no controller, also where an agent relayed it.
pub const UNREACHED: &str = "no controller answers";
/// The status waits a second for a controller that is silent.
const DIAGNOSIS_PATIENCE: Duration = Duration::from_millis(1500);

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The cluster's final answer. Its message is written for the user.
    #[error("{}", .0.message())]
    Refused(Status),
    #[error("gave up after {}: {cause}", Seconds::from(*waited))]
    GaveUp {
        waited: Duration,
        cause: String,
        /// False only if no try left this process.
        may_have_happened: bool,
    },
}

/// An answer that cannot be read is as final as a refusal.
impl From<Malformed> for CallError {
    fn from(malformed: Malformed) -> Self {
        Self::Refused(Status::internal(format!("the cluster's answer cannot be read: {malformed}")))
    }
}

impl CallError {
    pub fn code(&self) -> Code {
        match self {
            Self::Refused(status) => status.code(),
            Self::GaveUp { .. } => Code::Unavailable,
        }
    }

    /// Whether the call may have taken effect all the same.
    pub fn may_have_happened(&self) -> bool {
        match self {
            Self::Refused(status) => status.code() == Code::Aborted,
            Self::GaveUp { may_have_happened, .. } => *may_have_happened,
        }
    }
}

/// A stretch of time without an answer.
pub(super) struct Outage<'a> {
    client: &'a Client,
    began: Instant,
    cause: String,
    failures: u32,
    /// The channel of the present try.
    position: usize,
    warned: bool,
    heard_a_controller: bool,
    may_have_happened: bool,
}

impl<'a> Outage<'a> {
    pub fn new(client: &'a Client) -> Self {
        let cause = "no answer has come".into();
        Self {
            client,
            began: Instant::now(),
            cause,
            failures: 0,
            position: client.current.load(Ordering::Relaxed),
            warned: false,
            heard_a_controller: false,
            may_have_happened: false,
        }
    }

    pub fn count_earlier_try(&mut self, waited: Duration) {
        self.began = self.began.checked_sub(waited).unwrap_or(self.began);
        self.may_have_happened = true;
    }

    /// Awaits one try for as long as is left.
    pub async fn bound<T>(&mut self, attempt: impl Future<Output = T>) -> Result<T, CallError> {
        let mut attempt = pin!(attempt);
        let warn_after = WARN_AFTER.min(self.client.timeout);
        if let Ok(answer) = timeout(warn_after.saturating_sub(self.began.elapsed()), &mut attempt).await {
            return Ok(answer);
        }
        if !self.warned {
            let patience = DIAGNOSIS_PATIENCE.min(self.left());
            tokio::select! {
                biased;
                answer = &mut attempt => return Ok(answer),
                _ = timeout(patience, self.diagnose()) => {}
            }
            self.warn();
        }
        timeout(self.left(), attempt).await.map_err(|_| {
            self.may_have_happened = true;
            self.give_up()
        })
    }

    /// A try that is still open has given no cause. The cluster's status tells a slow call from an outage.
    async fn diagnose(&mut self) {
        let status = loop {
            // An agent passes each failed call on to another controller.
            match self.client.stub().get_cluster_status(ClusterStatusRequest {}).await {
                Ok(status) => break status,
                Err(_) => sleep(DIAGNOSIS_PATIENCE / 8).await,
            }
        };
        self.cause = match status.into_inner().leader.as_str() {
            "" => {
                self.heard_a_controller = true;
                "there is no quorum: no controller leads".into()
            }
            leader => format!("it is up and {leader} leads, but the request is large, or a link or a disk is slow"),
        };
    }

    /// Returns when it is time for the next try, or with the error if there is to be none.
    pub async fn endure(&mut self, status: Status) -> Result<(), CallError> {
        if !is_transient(&status) {
            return Err(CallError::Refused(status));
        }
        let sources = || successors(status.source(), |&error| error.source());
        self.may_have_happened |= !sources().any(|error| error.is::<ConnectError>());
        let cause = match (sources().last(), self.client.socket()) {
            (Some(error), Some(path)) => format!("the agent at {} does not answer ({error})", path.display()),
            (Some(error), None) => format!("{UNREACHED} ({error})"),
            (None, _) => status.message().into(),
        };
        // What one controller says tells more than that another is down.
        if !(cause.starts_with(UNREACHED) && self.heard_a_controller) {
            self.heard_a_controller = status.source().is_none() && !cause.starts_with(UNREACHED);
            self.cause = cause;
        }
        // Calls that fail together move on by one, or they could go full circle to the same controller.
        self.client.current.fetch_max(self.position + 1, Ordering::Relaxed);
        self.failures += 1;
        self.warn();

        // Quick during a failover, then slow enough that many waiting commands do no harm.
        let longest = if self.began.elapsed() < WARN_AFTER { 100 } else { 500 };
        let pause =
            Duration::from_millis((5 << self.failures.min(8)).min(longest)).mul_f64(rand::random_range(0.5..1.0));
        sleep(pause.min(self.left())).await;
        self.position = self.client.current.load(Ordering::Relaxed);
        if self.left().is_zero() { Err(self.give_up()) } else { Ok(()) }
    }

    fn left(&self) -> Duration {
        self.client.timeout.saturating_sub(self.began.elapsed())
    }

    fn warn(&mut self) {
        if !self.warned && self.began.elapsed() >= WARN_AFTER {
            self.warned = true;
            // A closed stderr is no reason to stop trying.
            let _ = writeln!(std::io::stderr(), "rota: waiting for the cluster: {}", self.cause);
        }
    }

    fn give_up(&self) -> CallError {
        let (waited, cause) = (self.began.elapsed(), self.cause.clone());
        CallError::GaveUp { waited, cause, may_have_happened: self.may_have_happened }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client_of_no_agent() -> (Client, tempfile::TempDir) {
        let dir = tempfile::tempdir().unwrap();
        (Client::with_socket(dir.path().join("agent.sock")), dir)
    }

    #[tokio::test]
    async fn only_transient_errors_are_tried_again() {
        let mut answers = vec![Status::not_found("no job 7"), Status::unavailable(""), Status::unknown("")];
        let result = client_of_no_agent().0.call(|_| std::future::ready(Err::<(), _>(answers.pop().unwrap()))).await;
        assert_eq!(result.unwrap_err().to_string(), "no job 7");
    }

    #[tokio::test]
    async fn calls_that_fail_together_move_on_by_one_controller() {
        let (client, _dir) = client_of_no_agent();
        for mut outage in [(); 3].map(|()| Outage::new(&client)) {
            outage.endure(Status::unavailable("")).await.unwrap();
        }
        assert_eq!(client.current.load(Ordering::Relaxed), 1);
    }

    #[tokio::test]
    async fn giving_up_tells_whether_the_call_may_have_happened() {
        let (client, _dir) = client_of_no_agent();
        let client = client.with_timeout(Duration::from_millis(50));
        let unsent = client.stub().get_cluster_status(ClusterStatusRequest {}).await.unwrap_err();
        let error = client.call(|_| std::future::ready(Err::<(), _>(unsent.clone()))).await.unwrap_err();
        assert!(error.to_string().contains("agent.sock does not answer (No such file"), "{error}");
        assert!(!error.may_have_happened());

        let error = client.call(|_| std::future::pending::<Result<(), Status>>()).await.unwrap_err();
        assert!(error.may_have_happened());
    }
}
