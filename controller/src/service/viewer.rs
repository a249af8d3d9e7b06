//! What the holder of a key to the web page may see. It is what any user sees, even for an administrator's key.

use std::collections::BTreeMap;
use std::sync::Arc;

use rota_model::policy::{Private, Resources};
use rota_model::{Caller, Event, Explanation, IndexRange, Job, JobRef, JobState, Moment, Node, NodeList, Uid};
use rota_scheduler::Survey;
use rota_state::command::{Action, RevokeTokens};
use rota_state::{Payer, State};
use tokio::time::timeout;

use super::cluster::READY_PATIENCE;
use super::privacy::Privacy;
use super::{Service, lookup, rights, tokens};
use crate::error::{Error, Result};
use crate::replica::Replica;

const MOST_ENDED_TASKS_COUNTED: usize = 100_000;

/// A verified key, and the view of the state from which it is answered. Its methods read the disk, so call them within
/// `readers::run`.
pub struct Viewer {
    pub state: Arc<State>,
    /// There is no quorum, so the state is this controller's own copy.
    pub is_stale: bool,
    pub(super) caller: Caller,
    pub(super) replica: Arc<Replica>,
}

/// An array's tasks by their state.
#[derive(Default)]
pub struct TaskCensus {
    pub by_state: BTreeMap<JobState, Vec<IndexRange>>,
    /// Some of those that have ended were not read.
    pub is_partial: bool,
}

impl Service {
    pub async fn viewer(&self, key: &str) -> Result<Viewer> {
        let current = match self.leader() {
            Some(_) => timeout(READY_PATIENCE, self.consensus.read()).await.ok().and_then(Result::ok),
            None => None,
        };
        let is_stale = current.is_none();
        let state = current.unwrap_or_else(|| self.local_state());
        match tokens::web_caller(&state, key) {
            Ok(caller) => Ok(Viewer { state, is_stale, caller, replica: self.consensus.replica.clone() }),
            // The key may be newer than this copy.
            Err(_) if is_stale => Err(Error::unavailable("no quorum")),
            Err(refusal) => Err(refusal),
        }
    }

    /// Signing out revokes the key, since the browser may have taken it to other controllers.
    pub async fn sign_out(&self, key: &str) -> Result {
        let Viewer { caller, .. } = self.viewer(key).await?;
        let revoke = RevokeTokens { caller: caller.clone(), hashes: vec![tokens::web_key_digest(key)] };
        self.commit(&caller, Action::RevokeTokens(revoke)).await
    }
}

impl Viewer {
    pub fn user_name(&self) -> &str {
        &self.caller.user.name
    }

    pub fn uid(&self) -> Uid {
        self.caller.user.uid
    }

    /// For what depends on their accounts. If the groups cannot be looked up, they only see less.
    pub async fn with_groups(mut self) -> Self {
        self.caller.rights.groups = rights::named_groups(&self.state, &self.caller.user).await.unwrap_or_default();
        self
    }

    pub fn sees_only_own_jobs(&self) -> bool {
        self.privacy().hides(Private::Jobs)
    }

    /// What their running jobs hold, and how many of their jobs wait.
    pub fn own_load(&self) -> (Resources, u64) {
        let payer = Payer::User(self.uid());
        let held = self.state.load(&payer).map(|load| load.held.clone()).unwrap_or_default();
        let waiting = self.state.queued(&payer).saturating_sub(held.jobs);
        (held, waiting)
    }

    /// The latest come first.
    pub fn latest_events(&self, count: usize) -> Result<Vec<Event>> {
        let journal = self.state.journal();
        let last_page = journal.archived().saturating_sub(1)..journal.archived();
        let earlier = self.replica.history.pages(last_page, false).next().transpose()?;
        let earlier = earlier.iter().flat_map(|page| &page.events).map(Arc::as_ref);
        let events = journal.recent().rev().chain(earlier.rev());
        Ok(events.filter(|event| event.is_public() && self.privacy().shows_event(event)).take(count).cloned().collect())
    }

    pub fn nodes(&self) -> NodeList {
        self.privacy().nodes(self.state.show_nodes(Moment::now()))
    }

    pub fn jobs_on(&self, node: &Node) -> impl Iterator<Item = Job> {
        let records = node.jobs.iter().filter_map(|&id| self.state.job(id));
        // A lost node still holds what its jobs have left behind.
        let jobs = records.map(|job| self.state.show(job)).filter(|job| job.nodes().any(|name| *name == node.name));
        jobs.filter_map(|job| self.privacy().job(job))
    }

    pub(super) fn privacy(&self) -> Privacy<'_> {
        Privacy { state: &self.state, caller: &self.caller }
    }

    pub fn explain(&self, reference: &JobRef) -> Result<Explanation> {
        lookup::explain(&self.state, &self.replica, &self.caller, reference)
    }

    /// The last `count` of the runs after which a job that they may see was requeued, oldest first.
    pub fn earlier_attempts(&self, job: &Job, count: usize) -> Result<Vec<Job>> {
        Ok(self.replica.history.attempts_before(job.attempt(), count, self.state.header().history_length)?)
    }

    /// Of the tasks that `reference` names.
    pub fn task_census(&self, reference: &JobRef) -> Result<TaskCensus> {
        let mut census = TaskCensus::default();
        let mut add = |job: Job| {
            if let Some(job) = self.privacy().job(job) {
                census.by_state.entry(job.state).or_default().extend(job.indices().ranges());
            }
        };
        let survey = Survey::new(&self.state, Moment::now());
        let unfinished = self.state.records_of(reference).map(|job| survey.show(job));
        unfinished.filter_map(|job| lookup::narrowed(job, &reference.indices)).for_each(&mut add);
        let mut ended = lookup::ended(&self.state, &self.replica.history, reference, 0)?;
        for stored in ended.by_ref().take(MOST_ENDED_TASKS_COUNTED) {
            add(stored?.1);
        }
        Ok(TaskCensus { is_partial: ended.next().is_some(), ..census })
    }
}
