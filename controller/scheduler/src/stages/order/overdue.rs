//! When a job has waited so long that it goes first.
//!
//! Age alone would hand the cluster to whoever floods the queue, since all of their jobs are old. So each turn that a
//! user takes also puts off the moment from which their other jobs may be overdue.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rota_model::policy::{ROOT_ACCOUNT, Weights};
use rota_model::{AccountName, Moment, PartitionName, Seconds, Uid};
use rota_state::{Class, JobRecord, State};

use crate::memo::{ByClass, Memo};
use crate::prediction::{likely_run, recent_run};

pub const OVERDUE: Seconds = Seconds::days(2);
/// However many turns a user has taken, their jobs may be overdue again after this, unless that would give them more
/// than their share.
const USUAL_PAUSE: Seconds = Seconds(12 * 3600);
/// Whatever the shares, a user's turn is due after so many times the length of their last job.
const MOST_TURNS_BETWEEN: f64 = 50.0;

/// Turns are counted apart for each user, declared account and partition.
type Taker<'a> = (Uid, Option<&'a AccountName>, PartitionName);

pub struct Ageing<'a> {
    state: &'a State,
    now: Moment,
    /// A site's own weight for age gets its full time first.
    patience: Seconds,
    /// As this pass has moved it.
    overdue_from: BTreeMap<Taker<'a>, Moment>,
    /// Those whose turn it has been, with a job that must wait for others to end. Their later jobs are only backfilled:
    /// these are not overdue, and take no turn.
    blocked: RefCell<BTreeMap<(Uid, PartitionName), BlockedAccounts<'a>>>,
    /// The first job of each line.
    waiting: Vec<&'a JobRecord>,
    rivals: OnceCell<Rivals>,
    memo: Option<&'a Memo>,
}

/// Of one user in one partition. Most never have another turn in the pass, so their accounts are looked up late.
#[derive(Default)]
struct BlockedAccounts<'a> {
    declared: BTreeSet<Option<&'a AccountName>>,
    yet_to_look_up: Vec<&'a Class>,
}

/// The shares of a class's owner.
#[derive(Clone)]
pub struct Stake {
    own: u64,
    /// The account directly under the root through which they compete, with its shares.
    top: Option<(AccountName, u32)>,
}

impl Stake {
    fn share_among(&self, rivals: &Rivals) -> f64 {
        let Some((account, shares)) = &self.top else { return self.own as f64 };
        let of_all_users = rivals.in_account.get(account).map_or(self.own, |&sum| sum.max(self.own));
        f64::from(*shares) * self.own as f64 / of_all_users as f64
    }
}

/// The shares of those who wait.
#[derive(Default)]
struct Rivals {
    /// The sum over the users of each account directly under the root.
    in_account: BTreeMap<AccountName, u64>,
    /// The sum over the lines that have waited long enough to be overdue.
    old: f64,
    largest_of_the_rest: f64,
}

impl<'a> Ageing<'a> {
    pub fn new(state: &'a State, now: Moment, memo: Option<&'a Memo>) -> Self {
        Self {
            state,
            now,
            patience: state.config().policy.weights.as_ref().map(Weights::max_age).unwrap_or_default().max(OVERDUE),
            overdue_from: BTreeMap::new(),
            blocked: RefCell::default(),
            waiting: Vec::new(),
            rivals: OnceCell::new(),
            memo,
        }
    }

    pub fn add_waiting(&mut self, job: &'a JobRecord) {
        self.waiting.push(job);
        self.rivals.take();
    }

    pub fn add_blocked(&mut self, job: &'a JobRecord) {
        for partition in &job.request().partitions {
            self.blocked.get_mut().entry((job.uid(), partition.clone())).or_default().yet_to_look_up.push(&job.class);
        }
    }

    fn is_blocked(&self, job: &JobRecord, partition: &PartitionName) -> bool {
        let (book, mut blocked) = (self.state.rulebook(), self.blocked.borrow_mut());
        let Some(BlockedAccounts { declared, yet_to_look_up }) = blocked.get_mut(&(job.uid(), partition.clone()))
        else {
            return false;
        };
        declared.extend(yet_to_look_up.drain(..).map(|class| book.declared_account(class)));
        declared.contains(&book.declared_account(&job.class))
    }

    /// No job is overdue while the cluster's level does not store whose turns were taken.
    pub fn overdue_since(&self, job: &JobRecord) -> Option<Moment> {
        let partitions = &job.request().partitions;
        let is_behind_its_own = |partition| self.is_blocked(job, partition);
        if !self.is_old(job) || partitions.iter().any(is_behind_its_own) || self.state.is_at_old_level() {
            return None;
        }
        let since =
            partitions.iter().map(|it| self.overdue_from(job, it)).fold(job.submitted + self.patience, Moment::max);
        (since <= self.now).then_some(since)
    }

    /// Gives the moment from which the owner's other jobs may be overdue. They now have `own_cpus` running.
    pub fn take_turn(&mut self, job: &'a JobRecord, partition: &PartitionName, own_cpus: u64) -> Option<Moment> {
        if self.is_blocked(job, partition) {
            return None;
        }
        // If each job took the whole partition, one of them in this time would be the owner's share.
        let run = likely_run(self.state, &job.class).unwrap_or_else(|| recent_run(self.state, &job.class));
        let fair_interval = run.mul_f64(self.turns_between(job));
        let mut longest_pause = USUAL_PAUSE.duration();
        if fair_interval > longest_pause {
            let ledger = self.state.ledger();
            let cpus: u64 = ledger.partition(partition).iter().map(|&id| ledger.node(id).size.cpus).sum();
            longest_pause = longest_pause.max(fair_interval.mul_f64(own_cpus.min(cpus) as f64 / cpus as f64));
        }
        let next = (self.overdue_from(job, partition).max(job.submitted) + fair_interval).min(self.now + longest_pause);
        self.overdue_from.insert(self.taker(job, partition), next);
        Some(next)
    }

    fn taker<'j>(&self, job: &'j JobRecord, partition: &PartitionName) -> Taker<'j> {
        (job.uid(), self.state.rulebook().declared_account(&job.class), partition.clone())
    }

    fn overdue_from(&self, job: &JobRecord, partition: &PartitionName) -> Moment {
        let in_this_pass = self.overdue_from.get(&self.taker(job, partition)).copied();
        in_this_pass.or_else(|| self.state.overdue_from(&job.class, partition)).unwrap_or(Moment::EPOCH)
    }

    pub fn is_old(&self, job: &JobRecord) -> bool {
        job.submitted + self.patience <= self.now
    }

    /// From one of the owner's turns to the next: those of all who have waited long, and of one more, by their shares.
    fn turns_between(&self, job: &JobRecord) -> f64 {
        let rivals = self.rivals.get_or_init(|| self.count_rivals());
        let own = self.stake_of(&job.class).share_among(rivals);
        let all = rivals.old.max(own) + rivals.largest_of_the_rest.max(own);
        (all / own).min(MOST_TURNS_BETWEEN)
    }

    fn count_rivals(&self) -> Rivals {
        let (mut rivals, stakes) =
            (Rivals::default(), Vec::from_iter(self.waiting.iter().map(|job| self.stake_of(&job.class))));
        for Stake { own, top } in &stakes {
            if let Some((account, _)) = top {
                *rivals.in_account.entry(account.clone()).or_default() += own;
            }
        }
        for (job, stake) in self.waiting.iter().zip(stakes) {
            let share = stake.share_among(&rivals);
            if self.is_old(job) {
                rivals.old += share;
            } else {
                rivals.largest_of_the_rest = rivals.largest_of_the_rest.max(share);
            }
        }
        rivals
    }

    fn stake_of(&self, class: &Arc<Class>) -> Stake {
        let directory = self.state.directory();
        ByClass::recall(self.memo.map(|memo| &memo.stakes), class, (), || {
            let lineage = class.account.iter().flat_map(|name| directory.lineage(name)).map(|account| &account.name);
            let top = lineage.filter(|name| ***name != *ROOT_ACCOUNT).last();
            let top = top.map(|name| (name.clone(), directory.shares_of_account(name).weight().max(1)));
            Stake { own: weight_of_owner(self.state, class), top }
        })
    }
}

/// Their shares, as a number from 1.
pub fn weight_of_owner(state: &State, class: &Class) -> u64 {
    state.directory().shares_of_user(class.owner(), class.account.as_deref()).weight().max(1).into()
}
