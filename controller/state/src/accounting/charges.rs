//! Each payer's past: their use, which fades with a half-life, what they have spent of budgets, and how long a user's
//! last jobs ran.

use std::sync::Arc;
use std::time::Duration;

use imbl::OrdMap;
use rota_model::policy::{BILLING_PARTS, QosFlag, Resources, UsageReset};
use rota_model::{AccountName, JobState, Moment, PartitionName, Seconds, Uid};

use super::{Part, Payer};
use crate::previous_release::Since3;
use crate::{Attempt, Class, JobRecord, State};

/// Use fades in steps, each by 2^(-1/16) in 32-bit fixed point. Floating point could differ between replicas.
const STEPS_PER_HALF_LIFE: u64 = 16;
const STEP_FACTOR: u128 = 4_112_874_773;
const RUNS_KEPT: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct Charge {
    /// In milliseconds of one billing unit.
    pub billed_ms: u64,
    /// The part of it since the payer last had no job, waiting or running.
    pub spell_billed_ms: u64,
    /// Of budgets: each resource, times milliseconds.
    pub spent: Resources,
    /// When the last attempt ended.
    pub as_of: Moment,
    /// Of a user, the latest first.
    pub last_runs: Vec<Run>,
    /// Of a user, for each declared account and partition in which they have run: no job of theirs there is overdue
    /// before that moment.
    pub overdue_from: OrdMap<(Option<AccountName>, PartitionName), Moment>,
}

impl Default for Charge {
    fn default() -> Self {
        let (spent, last_runs, overdue_from) = Default::default();
        Self { billed_ms: 0, spell_billed_ms: 0, spent, as_of: Moment::EPOCH, last_runs, overdue_from }
    }
}

/// How long an attempt ran, and how long it could have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Run {
    pub length: Duration,
    pub limit: Option<Seconds>,
    /// It succeeded, or reached its limit.
    pub is_whole: bool,
}

pub type Charges = OrdMap<Payer, Arc<Charge>>;

impl State {
    /// What ended attempts were billed, in milliseconds of one unit, as far as it still counts at `now`.
    pub fn past_use(&self, payer: &Payer, now: Moment) -> u64 {
        self.charges.get(payer).map_or(0, |charge| self.faded(charge.billed_ms, charge.as_of, now))
    }

    /// The part of that since the payer last had no job. One of theirs has waited since `waiting_since`.
    pub fn past_use_in_spell(&self, payer: &Payer, waiting_since: Moment, now: Moment) -> u64 {
        match self.charges.get(payer) {
            Some(charge) if self.is_at_old_level() => self.faded(charge.billed_ms, charge.as_of, now),
            Some(charge) if self.has_run_since(payer, waiting_since) => {
                self.faded(charge.spell_billed_ms, charge.as_of, now)
            }
            _ => 0,
        }
    }

    pub fn has_run_since(&self, payer: &Payer, moment: Moment) -> bool {
        self.load(payer).is_some() || self.charges.get(payer).is_some_and(|charge| charge.as_of >= moment)
    }

    /// The latest first.
    pub fn last_runs(&self, uid: Uid) -> &[Run] {
        self.charges.get(&Payer::User(uid)).map_or(&[], |charge| &charge.last_runs)
    }

    pub fn overdue_from(&self, class: &Class, partition: &PartitionName) -> Option<Moment> {
        let known = &self.charges.get(&Payer::User(class.user.uid))?.overdue_from;
        known.get(&(self.rulebook().declared_account(class).cloned(), partition.clone())).copied()
    }

    /// What the payer's ended attempts have taken of a budget, in milliseconds.
    pub fn spent(&self, payer: &Payer, now: Moment) -> Resources {
        let Some(charge) = self.charges.get(payer).filter(|charge| !self.is_forgotten(charge.as_of, now)) else {
            return Resources::default();
        };
        let never_fades = matches!(payer, Payer::Qos(name, _) if self.directory().qos(name).is_some_and(|it| it.has(QosFlag::NoDecay)));
        if self.config().policy.budgets_fade && !never_fades {
            return charge.spent.clone().map(|amount| self.faded_by(self.half_life(), amount, charge.as_of, now));
        }
        charge.spent.clone()
    }

    fn is_forgotten(&self, as_of: Moment, now: Moment) -> bool {
        self.config().policy.usage_period.is_some_and(|period| as_of < period.start(now))
    }

    pub(super) fn faded(&self, billed_ms: u64, as_of: Moment, now: Moment) -> u64 {
        self.faded_by(self.half_life_of_use(), billed_ms, as_of, now)
    }

    fn faded_by(&self, half_life: Seconds, amount: u64, as_of: Moment, now: Moment) -> u64 {
        if self.is_forgotten(as_of, now) {
            return 0;
        }
        let step_ms = (half_life.as_millis() / STEPS_PER_HALF_LIFE).max(1);
        let steps = (now.as_millis() / step_ms).saturating_sub(as_of.as_millis() / step_ms);
        let halved = amount >> (steps / STEPS_PER_HALF_LIFE).min(63);
        (0..steps % STEPS_PER_HALF_LIFE).fold(halved, |left, _| ((u128::from(left) * STEP_FACTOR) >> 32) as u64)
    }

    /// Those of a job's payers that compete in fair-share, or can have a budget.
    fn charged_payers(&self, class: &Class, partition: &PartitionName) -> Vec<Payer> {
        let mut payers = self.rulebook().payers(class, std::slice::from_ref(partition));
        payers.retain(|payer| match payer {
            Payer::User(_) => true,
            Payer::Account(account) if class.account.as_ref() == Some(account) => true,
            _ if !self.does(Since3::ChargesFollowThePolicy) => false,
            Payer::Account(_) => true,
            Payer::Member(account, _, None) => self.directory().account(account).is_some(),
            Payer::Member(account, _, Some(_)) => {
                self.directory().membership(class.owner(), account, partition).is_some_and(|it| it.partition.is_some())
            }
            Payer::Qos(_, part) | Payer::Partition(_, part) => *part == Part::All,
        });
        payers
    }

    /// For a job that is about to count toward its payers' loads.
    pub(crate) fn begin_spells(&mut self, job: &JobRecord, partition: &PartitionName) {
        if !self.does(Since3::ChargesKeepSpellsAndRuns) {
            return;
        }
        let user = Payer::User(job.uid());
        if let Some(charge) =
            self.charges.get(&user).filter(|it| it.as_of >= job.submitted && self.load(&user).is_none())
        {
            self.note_wait(&charge.clone());
        }
        for payer in self.charged_payers(&job.class, partition) {
            if !self.has_run_since(&payer, job.submitted)
                && let Some(charge) = self.charges.get_mut(&payer)
            {
                Arc::make_mut(charge).spell_billed_ms = 0;
            }
        }
    }

    pub(crate) fn note_overdue_from(&mut self, class: &Class, partition: &PartitionName, from: Option<Moment>) {
        if let Some(from) = from.filter(|_| self.does(Since3::ChargesKeepSpellsAndRuns)) {
            let account = self.rulebook().declared_account(class).cloned();
            let known = &mut Arc::make_mut(self.charges.entry(Payer::User(class.user.uid)).or_default()).overdue_from;
            known.insert((account, partition.clone()), from);
        }
    }

    pub(crate) fn charge(&mut self, attempt: &Attempt, ran: Duration, ended_as: JobState) {
        let (allocation, now) = (&attempt.allocation, self.now());
        let billing = allocation.billing();
        let spent = allocation.resources().map(|amount| billing.weigh(amount, ran.as_millis() as u64));
        let billed_ms = spent.billing / BILLING_PARTS;
        for payer in self.charged_payers(&attempt.class, &allocation.partition) {
            let mut charge = self.charges.get(&payer).map(|it| Charge::clone(it)).unwrap_or_default();
            charge.billed_ms = self.faded(charge.billed_ms, charge.as_of, now).saturating_add(billed_ms);
            if self.does(Since3::ChargesFollowThePolicy) {
                charge.spent = self.spent(&payer, now);
                charge.spent.add(&spent);
            }
            if self.does(Since3::ChargesKeepSpellsAndRuns) {
                charge.spell_billed_ms =
                    self.faded(charge.spell_billed_ms, charge.as_of, now).saturating_add(billed_ms);
                if matches!(payer, Payer::User(_)) {
                    charge.last_runs.truncate(RUNS_KEPT - 1);
                    let is_whole = matches!(ended_as, JobState::Completed | JobState::Timeout);
                    let limit = attempt.class.request.time_limit.length();
                    charge.last_runs.insert(0, Run { length: ran, limit, is_whole });
                }
            }
            self.charges.insert(payer, Charge { as_of: now, ..charge }.into());
        }
        if self.does(Since3::ChargesKeepSpellsAndRuns) {
            self.note_turn(ran, billed_ms);
        }
    }

    pub(crate) fn reset_use(&mut self, reset: &UsageReset) {
        let members = |account: &AccountName, only: Option<&str>| -> Vec<Payer> {
            let later = self.charges.range(Payer::member(account, only.unwrap_or_default())..).map(|(payer, _)| payer);
            let is_meant = |payer: &&Payer| matches!(payer, Payer::Member(of, user, _) if of == account && only.is_none_or(|only| *only == **user));
            later.take_while(is_meant).cloned().collect()
        };
        let payers = match reset {
            UsageReset::Account { account } => [members(account, None), vec![Payer::Account(account.clone())]].concat(),
            UsageReset::Member { account, user } => members(account, Some(user)),
            UsageReset::Qos { qos } => vec![Payer::Qos(qos.as_str().into(), Part::All)],
        };
        payers.iter().for_each(|payer| _ = self.charges.remove(payer));
    }
}
