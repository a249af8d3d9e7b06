//! What the order needs to know of each user's and account's past: their use, which fades with a half-life, and how
//! long their last jobs ran.

use std::time::Duration;

use imbl::OrdMap;
use rota_model::{AccountName, JobState, Moment, PartitionName, Seconds, Uid};

use crate::previous_release::Since3;
use crate::{Attempt, Class, JobRecord, State};

/// Use fades in steps, each by 2^(-1/16) in 32-bit fixed point. Floating point could differ between replicas.
const STEPS_PER_HALF_LIFE: u64 = 16;
const STEP_FACTOR: u128 = 4_112_874_773;
const RUNS_KEPT: usize = 8;

/// Who is charged for a job, and whose limits hold for it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Payer {
    User(Uid),
    Account(AccountName),
}

impl Payer {
    pub fn all_of(class: &Class) -> impl Iterator<Item = Self> + use<> {
        class.account.clone().map(Self::Account).into_iter().chain([Self::User(class.user.uid)])
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Charge {
    pub cpu_ms: u64,
    /// The part of it since the payer last had no job, waiting or running.
    pub spell_cpu_ms: u64,
    /// When the last attempt ended.
    pub as_of: Moment,
    /// Of a user, the latest first.
    pub last_runs: Vec<Run>,
    /// Of a user, for each account and partition in which they have run.
    pub overdue_from: Vec<OverdueFrom>,
}

impl Charge {
    const NONE: Self =
        Self { cpu_ms: 0, spell_cpu_ms: 0, as_of: Moment::EPOCH, last_runs: Vec::new(), overdue_from: Vec::new() };
}

/// How long an attempt ran, and how long it could have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Run {
    pub length: Duration,
    pub limit: Option<Seconds>,
    /// It succeeded, or reached its limit.
    pub is_whole: bool,
}

/// No job of a user's for this account and partition is overdue before that moment.
#[derive(Clone, Debug, PartialEq)]
pub struct OverdueFrom {
    pub account: Option<AccountName>,
    pub partition: PartitionName,
    pub from: Moment,
}

pub type Charges = OrdMap<Payer, Charge>;

impl State {
    /// The CPU milliseconds of ended attempts, as far as they still count at `now`.
    pub fn past_use(&self, payer: &Payer, now: Moment) -> u64 {
        self.charges.get(payer).map_or(0, |charge| self.faded(charge.cpu_ms, charge.as_of, now))
    }

    /// The part of that since the payer last had no job. One of theirs has waited since `waiting_since`.
    pub fn past_use_in_spell(&self, payer: &Payer, waiting_since: Moment, now: Moment) -> u64 {
        match self.charges.get(payer) {
            Some(charge) if self.is_at_old_level() => self.faded(charge.cpu_ms, charge.as_of, now),
            Some(charge) if self.has_run_since(payer, waiting_since) => {
                self.faded(charge.spell_cpu_ms, charge.as_of, now)
            }
            _ => 0,
        }
    }

    pub fn has_run_since(&self, payer: &Payer, moment: Moment) -> bool {
        self.ledger.load(payer).jobs > 0 || self.charges.get(payer).is_some_and(|charge| charge.as_of >= moment)
    }

    /// The latest first.
    pub fn last_runs(&self, uid: Uid) -> &[Run] {
        self.charges.get(&Payer::User(uid)).map_or(&[], |charge| &charge.last_runs)
    }

    pub fn overdue_from(&self, class: &Class, partition: &str) -> Option<Moment> {
        let known = &self.charges.get(&Payer::User(class.user.uid))?.overdue_from;
        let account = self.declared_account(class);
        known.iter().find(|it| it.account.as_ref() == account && *it.partition == *partition).map(|it| it.from)
    }

    /// Any other is only a label.
    pub fn declared_account<'c>(&self, class: &'c Class) -> Option<&'c AccountName> {
        class.account.as_ref().filter(|account| self.config().declared_account(account).is_some())
    }

    fn faded(&self, cpu_ms: u64, as_of: Moment, now: Moment) -> u64 {
        let step_ms = (self.half_life().as_millis() / STEPS_PER_HALF_LIFE).max(1);
        let steps = (now.as_millis() / step_ms).saturating_sub(as_of.as_millis() / step_ms);
        let halved = cpu_ms >> (steps / STEPS_PER_HALF_LIFE).min(63);
        (0..steps % STEPS_PER_HALF_LIFE).fold(halved, |left, _| ((u128::from(left) * STEP_FACTOR) >> 32) as u64)
    }

    /// For a job that is about to enter the ledger.
    pub(crate) fn charge_start(&mut self, job: &JobRecord, partition: &PartitionName, overdue_from: Option<Moment>) {
        if !self.does(Since3::ChargesKeepSpellsAndRuns) {
            return;
        }
        for payer in Payer::all_of(&job.class) {
            if !self.has_run_since(&payer, job.submitted)
                && let Some(charge) = self.charges.get_mut(&payer)
            {
                charge.spell_cpu_ms = 0;
            }
        }
        if let Some(from) = overdue_from {
            let account = self.declared_account(&job.class).cloned();
            let known = &mut self.charges.entry(Payer::User(job.uid())).or_insert(Charge::NONE).overdue_from;
            known.retain(|it| it.account != account || it.partition != *partition);
            known.push(OverdueFrom { account, partition: partition.clone(), from });
        }
    }

    pub(crate) fn charge(&mut self, attempt: &Attempt, ran: Duration, ended_as: JobState) {
        let (cpu_ms, now) = (attempt.allocation.cpus().saturating_mul(ran.as_millis() as u64), self.now());
        for payer in Payer::all_of(&attempt.class) {
            let mut charge = self.charges.get(&payer).cloned().unwrap_or(Charge::NONE);
            charge.cpu_ms = self.faded(charge.cpu_ms, charge.as_of, now).saturating_add(cpu_ms);
            if self.does(Since3::ChargesKeepSpellsAndRuns) {
                charge.spell_cpu_ms = self.faded(charge.spell_cpu_ms, charge.as_of, now).saturating_add(cpu_ms);
                if matches!(payer, Payer::User(_)) {
                    charge.last_runs.truncate(RUNS_KEPT - 1);
                    let is_whole = matches!(ended_as, JobState::Completed | JobState::Timeout);
                    let limit = attempt.class.request.time_limit.length();
                    charge.last_runs.insert(0, Run { length: ran, limit, is_whole });
                }
            }
            self.charges.insert(payer, Charge { as_of: now, ..charge });
        }
    }
}
