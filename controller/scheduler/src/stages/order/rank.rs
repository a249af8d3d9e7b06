//! How the jobs of different users compare.

use rota_model::{Allocation, Moment};
use rota_state::{JobRecord, Payer, Place, State};

use super::loads::Loads;
use super::overdue::Ageing;
use crate::prediction::recent_run;
use crate::stages::may_run::limits::shares;

/// Every running CPU counts for this much more, so that users take turns from their first job on.
const HEAD_START_MS: u128 = 60_000;
/// A job's own size decides until its owner has been given about so many like it. Then only use does.
const SIZE_WEIGHT: u128 = 4;

/// The criteria of the order, the weightiest first. The lower rank goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// A negative nice value, which only administrators give. Otherwise 0.
    boost: i32,
    /// `Moment::NEVER` for a job that is not overdue.
    overdue_since: Moment,
    /// A user without a declared account competes as an account of their own, or else each new label would put them
    /// first.
    account_cost: u128,
    user_cost: u128,
    /// The nice value, and then the age.
    place: Place,
}

/// Ranks jobs by the state, and by what this pass has started.
pub struct Ranking<'a> {
    state: &'a State,
    now: Moment,
    loads: Loads<'a>,
    ageing: Ageing<'a>,
}

impl<'a> Ranking<'a> {
    pub fn new(state: &'a State, now: Moment) -> Self {
        Self { state, now, loads: Loads::new(state), ageing: Ageing::new(state, now) }
    }

    pub fn rank(&self, job: &JobRecord) -> Rank {
        let size = u128::from(job.request().least().cpus) * recent_run(self.state, &job.class).as_millis();
        let user_cost = self.cost(job, size, &Payer::User(job.uid()));
        let account_cost = match self.state.declared_account(&job.class) {
            Some(account) => self.cost(job, size, &Payer::Account(account.clone())),
            None => user_cost,
        };
        let overdue_since = self.ageing.overdue_since(job).unwrap_or(Moment::NEVER);
        Rank { boost: job.nice.min(0), overdue_since, account_cost, user_cost, place: Place::of(job) }
    }

    pub fn is_old(&self, job: &JobRecord) -> bool {
        self.ageing.is_old(job)
    }

    pub fn is_overdue(&self, job: &JobRecord) -> bool {
        self.ageing.overdue_since(job).is_some()
    }

    /// Takes note of the first job of a line.
    pub fn add_waiting(&mut self, job: &'a JobRecord) {
        self.ageing.add_waiting(job);
    }

    /// Takes note of a job that must wait for others to end.
    pub fn add_blocked(&mut self, job: &'a JobRecord) {
        self.ageing.add_blocked(job);
    }

    /// Gives [`rota_state::command::Start::overdue_from`].
    pub fn add_start(&mut self, job: &'a JobRecord, allocation: &Allocation) -> Option<Moment> {
        self.loads.add(&job.class, allocation);
        let own_cpus = self.loads.of(&Payer::User(job.uid())).cpus;
        self.ageing.take_turn(job, &allocation.partition, own_cpus)
    }

    /// Whether a rank from the beginning of the pass may be out of date.
    pub fn has_changed(&self) -> bool {
        self.loads.have_changed()
    }

    /// The payer's use, times their use since they last had no job. Both are per share, in milliseconds of one CPU.
    ///
    /// The job's size counts toward the second. So among those who come and go, small jobs go first. For those who keep
    /// the queue full, the two factors are nearly one number, and each gets their share.
    fn cost(&self, job: &JobRecord, size: u128, payer: &Payer) -> u128 {
        let load = self.loads.of(payer);
        let running = load.cpu_ms(self.now) + u128::from(load.cpus) * HEAD_START_MS;
        let all_use = running + u128::from(self.state.past_use(payer, self.now));
        let use_in_spell = running + u128::from(self.state.past_use_in_spell(payer, job.submitted, self.now));
        let shares = u128::from(shares(self.state, &job.class, payer));
        // Or all who have used nothing would tie, whatever they ask for.
        let all_use = all_use.max(1);
        // Unlike a sum, this soon forgets the smaller of the two.
        let use_or_size = (use_in_spell as f64).hypot((size * SIZE_WEIGHT) as f64) as u128;
        all_use.saturating_mul(use_or_size) / (shares * shares)
    }
}
