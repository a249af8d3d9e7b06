//! The leader's loop of passes. While a long queue makes them slow, it starts new jobs in between.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use imbl::OrdSet;
use rota_model::Moment;
use rota_proto::Passes;
use rota_scheduler::{Leftovers, Memo, entries_of, keep_within_limits, plan_with_leftovers};
use rota_state::State;
use rota_state::command::{Action, Plan};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::agents::AgentRegistry;
use crate::raft::Consensus;
use crate::replica::View;
use crate::{blocking, traces};

/// Time alone can free a job, as when a reservation begins.
pub const PASS_INTERVAL: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(20);
/// A pass that is quicker needs no rest after it.
const QUICK: Duration = Duration::from_micros(200);
/// A new job does not wait for a pass that is slower.
const SLOW: Duration = Duration::from_millis(2);

pub async fn schedule(consensus: &Consensus, registry: &AgentRegistry) -> Result<()> {
    let (views, absences) = (consensus.replica.views(), registry.absent());
    let mut scheduler =
        Scheduler { consensus, views, absences, leftovers: None, memo: None, has_started_arrivals: false };
    consensus.passes.send_replace(Passes { since_ms: Moment::now().as_millis(), ..Passes::default() });
    loop {
        let (state, absent) = scheduler.latest();
        let (has_committed, took) = scheduler.pass(&state, &absent).await?;
        if !took.is_zero() {
            consensus.passes.send_modify(|passes| count_pass(passes, took));
        }
        if !has_committed {
            scheduler.rest(took).await?;
            let (latest, absent_now) = scheduler.latest();
            if Arc::ptr_eq(&state, &latest) && absent == absent_now {
                drop((state, latest));
                timeout(PASS_INTERVAL, scheduler.changed()).await.unwrap_or(Ok(()))?;
            }
        }
    }
}

fn count_pass(passes: &mut Passes, took: Duration) {
    let microseconds = took.as_micros() as u64;
    passes.count += 1;
    passes.last_microseconds = microseconds;
    passes.longest_microseconds = passes.longest_microseconds.max(microseconds);
    passes.total_microseconds += microseconds;
}

struct Scheduler<'a> {
    consensus: &'a Consensus,
    views: watch::Receiver<View>,
    absences: watch::Receiver<OrdSet<String>>,
    /// Of the last pass, if it was slow.
    leftovers: Option<Leftovers>,
    memo: Option<Arc<Memo>>,
    /// Since the present pass began.
    has_started_arrivals: bool,
}

impl Scheduler<'_> {
    /// Gives whether it had anything to commit, and how long it took.
    async fn pass(&mut self, state: &Arc<State>, absent: &OrdSet<String>) -> Result<(bool, Duration)> {
        let now = Moment::now();
        if !state.has_work_for_a_pass() {
            (self.leftovers, self.memo) = (None, None);
            return Ok((self.commit(state, Plan::default(), now).await, Duration::ZERO));
        }
        self.memo = Memo::after(self.memo.take(), state, now);
        let (view, absent, memo) = (state.clone(), absent.clone(), self.memo.clone());
        let pass = blocking::run(move || {
            let began = Instant::now();
            (plan_with_leftovers(&view, now, &absent, memo.as_deref()), began.elapsed())
        });
        self.has_started_arrivals = false;
        let ((mut plan, leftovers), took) = self.start_arrivals_during(pass).await??;
        self.leftovers = (took > SLOW).then_some(leftovers);
        if self.has_started_arrivals {
            keep_within_limits(&mut plan, &self.consensus.replica.state(), Moment::now());
        }
        Ok((self.commit(state, plan, now).await, took))
    }

    /// Passes that start nothing get at most a third of a core, and a tenth while nothing is given back.
    async fn rest(&mut self, took: Duration) -> Result<()> {
        if took > QUICK && self.leftovers.is_none() {
            sleep(took * 2).await;
        }
        // Some may have come already.
        self.views.mark_changed();
        self.start_arrivals_until(Leftovers::has_a_burst, took * 2).await?;
        self.start_arrivals_until(Leftovers::needs_a_pass, took * 8).await
    }

    async fn start_arrivals_until(&mut self, is_over: fn(&Leftovers) -> bool, at_most: Duration) -> Result<()> {
        let mut rest = pin!(sleep(at_most));
        while self.leftovers.as_ref().is_some_and(|leftovers| !is_over(leftovers)) {
            tokio::select! {
                biased;
                () = &mut rest => break,
                changed = self.changed() => changed?,
            }
            self.start_arrivals().await;
        }
        Ok(())
    }

    async fn start_arrivals_during<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        if self.leftovers.is_none() {
            return Ok(work.await);
        }
        let mut work = pin!(work);
        // Some may have come already.
        self.views.mark_changed();
        loop {
            tokio::select! {
                biased;
                done = &mut work => return Ok(done),
                changed = self.changed() => changed?,
            }
            self.start_arrivals().await;
        }
    }

    async fn start_arrivals(&mut self) {
        let ((state, absent), now) = (self.latest(), Moment::now());
        let Some(leftovers) = &mut self.leftovers else { return };
        let plan = leftovers.plan_arrivals(&state, now, &absent);
        self.has_started_arrivals |= self.commit(&state, plan, now).await;
    }

    /// Gives whether the plan had anything to commit.
    async fn commit(&self, state: &State, plan: Plan, now: Moment) -> bool {
        if !plan.changes(state) {
            return false;
        }
        for entry in entries_of(plan, state) {
            // The limits were judged with all earlier starts, so the later ones are safe without them.
            self.commit_entry(state, entry, now).await;
        }
        true
    }

    async fn commit_entry(&self, state: &State, plan: Plan, now: Moment) {
        let decisions = plan.decisions();
        let spans = traces::placements(state, &plan, now);
        let Some(Ok(reply)) = self.consensus.decide(Action::Plan(plan)).await else { return };
        traces::placed(spans, &reply);
        if decisions > 0 && reply.job_refusals.len() == decisions && !self.has_started_arrivals {
            tracing::debug!(cause = %reply.job_refusals[0].1, "the ledger refused a whole plan");
            sleep(PAUSE_AFTER_FAILURE).await;
        }
    }

    fn latest(&mut self) -> (Arc<State>, OrdSet<String>) {
        (self.views.borrow_and_update().state.clone(), self.absences.borrow_and_update().clone())
    }

    async fn changed(&mut self) -> Result<()> {
        tokio::select! {
            changed = self.views.changed() => Ok(changed?),
            changed = self.absences.changed() => Ok(changed?),
        }
    }
}
