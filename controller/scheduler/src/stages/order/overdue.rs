//! When a job has waited so long that it goes first.
//!
//! Age alone would hand the cluster to whoever floods the queue, since all of their jobs are old. So each turn that a
//! user takes also puts off the moment from which their other jobs may be overdue.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use rota_model::{AccountName, Moment, Seconds, Uid};
use rota_state::{Class, JobRecord, Payer, State};

use crate::prediction::recent_run;
use crate::stages::may_run::limits::{declared_account, shares};

pub const OVERDUE: Seconds = Seconds::days(2);
/// However many turns a user has taken, their jobs may be overdue again after the first of these. Where their share would
/// not have paid by then for what they run, it takes longer, up to the second.
const USUAL_RESPITE: Seconds = Seconds(12 * 3600);
const LONGEST_RESPITE: Seconds = Seconds::days(7);

pub struct Ageing<'a> {
    state: &'a State,
    now: Moment,
    /// As this pass has moved it.
    overdue_from: BTreeMap<Uid, Moment>,
    /// The users whose turn it has been, with a job that must wait for others to end. Their later jobs are only backfilled:
    /// these are not overdue, and take no turn.
    blocked: BTreeSet<Uid>,
    /// The first job of each line.
    waiting: Vec<&'a JobRecord>,
    rivals: OnceCell<Rivals<'a>>,
}

/// The shares of those who wait.
#[derive(Default)]
struct Rivals<'a> {
    /// The sum over each account's users.
    in_account: BTreeMap<&'a AccountName, u64>,
    /// The sum over the lines that have waited long enough to be overdue.
    old: f64,
    largest_of_the_rest: f64,
}

impl<'a> Ageing<'a> {
    pub fn new(state: &'a State, now: Moment) -> Self {
        Self {
            state,
            now,
            overdue_from: BTreeMap::new(),
            blocked: BTreeSet::new(),
            waiting: Vec::new(),
            rivals: OnceCell::new(),
        }
    }

    pub fn add_waiting(&mut self, job: &'a JobRecord) {
        self.waiting.push(job);
    }

    pub fn add_blocked(&mut self, job: &JobRecord) {
        self.blocked.insert(job.uid());
    }

    /// No job is overdue while the cluster's level does not store whose turns were taken.
    pub fn overdue_since(&self, job: &JobRecord) -> Option<Moment> {
        if !self.is_old(job) || self.blocked.contains(&job.uid()) || self.state.is_at_old_level() {
            return None;
        }
        let since = (job.submitted + OVERDUE).max(self.overdue_from(job.uid()));
        (since <= self.now).then_some(since)
    }

    /// Gives the moment from which the owner's other jobs may be overdue. They now have `own_cpus` running.
    pub fn take_turn(&mut self, job: &JobRecord, partition: &str, own_cpus: u64) -> Option<Moment> {
        if self.blocked.contains(&job.uid()) {
            return None;
        }
        // With the whole partition for each job, and one such turn in each round, the owner would get their share.
        let round = recent_run(self.state, &job.class).mul_f64(self.turns_in_a_round(job));
        let mut respite = USUAL_RESPITE.duration();
        if round > respite {
            let ledger = self.state.ledger();
            let cpus: u64 = ledger.partition(partition).iter().map(|&id| ledger.node(id).size.cpus).sum();
            respite =
                respite.max(round.mul_f64(own_cpus.min(cpus) as f64 / cpus as f64)).min(LONGEST_RESPITE.duration());
        }
        let next = (self.overdue_from(job.uid()).max(job.submitted) + round).min(self.now + respite);
        self.overdue_from.insert(job.uid(), next);
        Some(next)
    }

    fn overdue_from(&self, uid: Uid) -> Moment {
        self.overdue_from.get(&uid).copied().or_else(|| self.state.overdue_from(uid)).unwrap_or(Moment::EPOCH)
    }

    fn is_old(&self, job: &JobRecord) -> bool {
        job.submitted + OVERDUE <= self.now
    }

    /// A round has the turns of all who have waited long, and of one more, by their shares.
    fn turns_in_a_round(&self, job: &JobRecord) -> f64 {
        /// Keeps the product with a run time within range, whatever the shares.
        const MOST: f64 = 1000.0;
        let rivals = self.rivals.get_or_init(|| self.count_rivals());
        let own = self.share_of(&job.class, rivals);
        let all = rivals.old.max(own) + rivals.largest_of_the_rest.max(own);
        (all / own).min(MOST)
    }

    fn count_rivals(&self) -> Rivals<'a> {
        let mut rivals = Rivals::default();
        for job in &self.waiting {
            if let Some(account) = declared_account(self.state, &job.class) {
                *rivals.in_account.entry(account).or_default() +=
                    shares(self.state, &job.class, &Payer::User(job.uid()));
            }
        }
        for job in &self.waiting {
            let share = self.share_of(&job.class, &rivals);
            if self.is_old(job) {
                rivals.old += share;
            } else {
                rivals.largest_of_the_rest = rivals.largest_of_the_rest.max(share);
            }
        }
        rivals
    }

    fn share_of(&self, class: &Class, rivals: &Rivals) -> f64 {
        let own = shares(self.state, class, &Payer::User(class.user.uid));
        let Some(account) = declared_account(self.state, class) else { return own as f64 };
        let of_all_users = rivals.in_account.get(account).map_or(own, |&sum| sum.max(own));
        shares(self.state, class, &Payer::Account(account.clone())) as f64 * own as f64 / of_all_users as f64
    }
}
