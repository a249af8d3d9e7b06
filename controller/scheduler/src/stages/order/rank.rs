//! How the jobs of different users compare.

use std::cmp::Reverse;

use rota_model::policy::{ROOT_ACCOUNT, Shares};
use rota_model::{AccountName, Allocation, Moment};
use rota_state::{Class, JobRecord, Payer, Place, State};

use super::loads::Loads;
use super::overdue::Ageing;
use super::weighted::Weighing;
use crate::memo::Memo;
use crate::prediction::recent_run;

/// A job's own size decides until its owner has been given about so many like it. Then only use does.
const SIZE_WEIGHT: u128 = 4;
/// In the default order, priorities are shown counting down from this. One that is set by hand goes before all others
/// if it is as high, and else after them.
pub const TOP_PRIORITY: u32 = 1_000_000;

/// The criteria of the order, the weightiest first. The lower rank goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    by_hand: Reverse<u32>,
    /// A negative nice value, which only administrators give. Otherwise 0.
    boost: i32,
    /// `Moment::NEVER` for a job that is not overdue.
    overdue_since: Moment,
    /// By the site's weights, or else that of its QOS.
    priority: Reverse<u32>,
    /// Of its user or of an account above them, whichever is compared with its siblings in the tree.
    cost: u128,
    /// The nice value, and then the age.
    pub place: Place,
}

impl Rank {
    /// For a job that has nobody to compete with.
    pub fn alone(place: Place) -> Self {
        Self { by_hand: Reverse(0), boost: 0, overdue_since: Moment::NEVER, priority: Reverse(0), cost: 0, place }
    }
}

/// Ranks jobs by the state, and by what this pass has started.
pub struct Ranking<'a> {
    state: &'a State,
    now: Moment,
    loads: Loads<'a>,
    ageing: Ageing<'a>,
    /// Set where the site has weights.
    pub weighing: Option<Weighing<'a>>,
}

impl<'a> Ranking<'a> {
    pub fn new(state: &'a State, now: Moment, memo: Option<&'a Memo>) -> Self {
        let (loads, ageing, weighing) =
            (Loads::new(state), Ageing::new(state, now, memo), Weighing::new(state, now, memo));
        Self { state, now, loads, ageing, weighing }
    }

    /// Among the lines of its account. `tier` is that of the partitions for which it competes.
    pub fn rank(&self, job: &JobRecord, tier: u32) -> Rank {
        let overdue_since = self.ageing.overdue_since(job).unwrap_or(Moment::NEVER);
        let rank = Rank { overdue_since, ..Rank::alone(Place::of(job)) };
        if let Some(weighing) = &self.weighing {
            return Rank { priority: Reverse(weighing.priority(job, tier)), ..rank };
        }
        let (book, class) = (self.state.rulebook(), &job.class);
        let account = book.declared_account(class);
        // A user without a declared account competes as an account of their own, or else each new label would put them
        // first. The last release keeps no member's use.
        let payer = match account {
            Some(account) if !self.state.is_at_old_level() => Payer::member(account, &class.user.name),
            _ => Payer::User(job.uid()),
        };
        let (by_hand, priority) = self.stated_priorities(class);
        let cost =
            self.cost(job, &payer, book.directory.shares_of_user(class.owner(), account.map(AccountName::as_str)));
        Rank { by_hand: Reverse(by_hand), boost: job.nice.min(0), priority: Reverse(priority), cost, ..rank }
    }

    /// Among its siblings, where `best` is the rank of the job within it whose turn it is.
    pub fn rank_of_account(&self, account: &AccountName, best: Rank) -> Rank {
        let job = self.state.job(best.place.id).expect("a rank is of a queued job");
        let shares = self.state.directory().shares_of_account(account);
        Rank { cost: self.cost(job, &Payer::Account(account.clone()), shares), ..best }
    }

    /// The accounts through which a class competes, from the top down. Under weights its priority says all.
    pub fn path(&self, class: &Class) -> Vec<&'a AccountName> {
        let directory = self.state.directory();
        let Some(account) = class.account.as_ref().filter(|_| self.weighing.is_none()) else { return Vec::new() };
        let names = directory.lineage(account).map(|account| &account.name);
        let competes =
            |name: &&AccountName| ***name != *ROOT_ACCOUNT && directory.shares_of_account(name) != Shares::Parent;
        let mut path: Vec<_> = names.filter(competes).collect();
        path.reverse();
        path
    }

    /// That by hand, and that of its QOS. A user's jobs that have these alike stand in one line.
    pub fn stated_priorities(&self, class: &Class) -> (u32, u32) {
        let of_qos = self.state.rulebook().qos(&class.request).map_or(0, |qos| qos.priority);
        (class.request.terms.priority.unwrap_or(TOP_PRIORITY - 1), of_qos)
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
        // Under weights, no account's rank follows the starts of a pass.
        let payers = match self.weighing {
            Some(_) => vec![Payer::User(job.uid())],
            None => self.state.rulebook().payers(&job.class, &[]),
        };
        self.loads.add(payers, allocation);
        self.ageing.take_turn(job, &allocation.partition, self.loads.cpus_of(job.uid()))
    }

    /// Whether the job's rank from the beginning of the pass may be out of date.
    pub fn has_changed(&self, job: &JobRecord) -> bool {
        self.loads.have_changed() && (self.weighing.is_none() || self.is_old(job))
    }

    /// The payer's use, times their use since they last had no job. Both are per share, in milliseconds of one unit.
    ///
    /// The job's size counts toward the second. So among those who come and go, small jobs go first. For those who keep
    /// the queue full, the two factors are nearly one number, and each gets their share.
    fn cost(&self, job: &JobRecord, payer: &Payer, shares: Shares) -> u128 {
        let shares = match shares {
            Shares::Weight(weight) => u128::from(weight.max(1)),
            Shares::Parent => return 0,
            Shares::Last => return u128::MAX,
        };
        let size = u128::from(job.request().least().cpus) * recent_run(self.state, &job.class).as_millis();
        let running = self.loads.use_of(payer, self.now);
        let all_use = running + u128::from(self.state.past_use(payer, self.now));
        let use_in_spell = running + u128::from(self.state.past_use_in_spell(payer, job.submitted, self.now));
        // Or all who have used nothing would tie, whatever they ask for.
        let all_use = all_use.max(1);
        // Unlike a sum, this soon forgets the smaller of the two.
        let use_or_size = (use_in_spell as f64).hypot((size * SIZE_WEIGHT) as f64) as u128;
        all_use.saturating_mul(use_or_size) / (shares * shares)
    }
}
