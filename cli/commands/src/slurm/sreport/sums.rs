//! What each user has held in each account within the period, in seconds of each resource.

use std::collections::BTreeMap;

use anyhow::Result;
use rota_model::policy::{ROOT_ACCOUNT, Resource, Resources};
use rota_model::{AccountName, Job, JobFilter, Moment, Tally};

use super::Report;
use crate::clock;
use crate::cluster::{Ended, Extras};
use crate::facts::JobFacts;
use crate::slurm::nodes::capacity;

/// By account and user. Use without an account is the root's.
pub type Sums = BTreeMap<(String, String), Resources>;

pub fn payer(account: &Option<AccountName>, user: &str) -> (String, String) {
    (account.as_deref().unwrap_or(ROOT_ACCOUNT).into(), user.into())
}

fn of_tally(tally: &Tally) -> Resources {
    let seconds = |milliseconds: u64| milliseconds.saturating_add(500) / 1000;
    let amounts = [
        (Resource::Cpus, seconds(tally.cpu_ms)),
        (Resource::gpus(), seconds(tally.gpu_ms)),
        (Resource::Memory, tally.memory_mib_seconds),
        // Milliseconds of a unit are seconds of its thousandths.
        (Resource::Billing, tally.billed_ms()),
    ];
    amounts.into_iter().collect()
}

impl Report {
    /// The cluster keeps sums of four resources. For any other, and to agree with `sacct` to the second, it reads the jobs.
    pub(super) fn sums(&self) -> Result<Sums> {
        let summed = [Resource::Cpus, Resource::gpus(), Resource::Memory, Resource::Billing];
        if self.options.unit.seconds != 1 && self.resources.iter().all(|resource| summed.contains(resource)) {
            return self.tallied();
        }
        let mut sums = Sums::new();
        for (job, seconds) in self.runs()? {
            let held = job.resources().map(|amount| amount.saturating_mul(seconds));
            sums.entry(payer(&job.spec.account, &job.user.name)).or_default().add(&held);
        }
        Ok(sums)
    }

    fn tallied(&self) -> Result<Sums> {
        let mut sums = Sums::new();
        for tally in self.cluster.usage(self.period.start, Some(self.period.end))? {
            sums.entry(payer(&tally.account, &tally.user)).or_default().add(&of_tally(&tally));
        }
        sums.retain(|(account, user), _| self.admits(user, account));
        Ok(sums)
    }

    /// Each attempt that ran in the period, with its seconds there. Where use is private, so are others' jobs here.
    pub(super) fn runs(&self) -> Result<Vec<(Job, u64)>> {
        let (shown, period) = (self.tallied()?, &self.period);
        let partitions = self.options.partitions.iter().map(|name| name.as_str().into()).collect();
        let (filter, extras) =
            (JobFilter { partitions, ..JobFilter::default() }, Extras { earlier_attempts: true, ..Extras::default() });
        let with_seconds = |job: Job| {
            let started = job.started().filter(|&started| started < period.end)?;
            let ended = job.ended.unwrap_or(clock::now());
            let between = |from: Moment, to: Moment| to.as_secs().saturating_sub(from.as_secs());
            let outside = between(started, period.start) + between(period.end, ended);
            let seconds = job.elapsed().0.saturating_sub(outside);
            shown.contains_key(&payer(&job.spec.account, &job.user.name)).then_some((job, seconds))
        };
        let jobs = self.cluster.jobs_with(filter, Ended::Since(period.start), extras)?;
        Ok(jobs.into_iter().filter_map(with_seconds).collect())
    }

    /// What today's nodes and licences could have given, as far as the period has passed.
    pub(super) fn capacity(&self) -> Result<Resources> {
        let mut all = capacity(&self.cluster.nodes()?.nodes, None, &self.config.policy);
        all.add_named(&self.config.licences);
        let seconds = self.period.end.min(clock::now()).as_secs().saturating_sub(self.period.start.as_secs());
        Ok(all.map(|amount| amount.saturating_mul(seconds)))
    }
}
