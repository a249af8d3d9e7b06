//! `rota update` and `scontrol update job`: options that are applied to a job that exists.

use anyhow::{Context, Result, ensure};
use bstr::BString;
use rota_model::{JobSpec, JobUpdate, Seconds, TimeLimit};

use super::{Options, Tool};
use crate::flags::Flag;
use crate::quantity::number;
use crate::{Caller, flags, time, update};

pub(super) const UPDATE: &[Flag<Options>] = flags! { |o, v|
    "-t, --time=[+|-]TIME", "the time limit, or how much to add or take away" => { o.change_time(v)? };
    "--throttle=N", "how many tasks of an array run at once; 0 is no limit"
        => { o.spec.array.get_or_insert_default().throttle = number(v)? };
    "--priority=N", "for an operator: sets the priority outright; with 0, it is worked out again"
        => { o.priority = Some(number(v)?) };
    "--top", "puts it before its owner's other jobs" => { o.top = true };
    "--json", "prints JSON" => { o.batch.json = true };
};

impl Options {
    /// What `arguments` change in a job that was submitted as `spec`.
    pub fn amend(caller: &Caller, spec: &JobSpec, arguments: &[BString]) -> Result<JobUpdate> {
        let mut options = Self::new(Tool::Update, caller, arguments, Default::default());
        (options.spec, options.request, options.launch) = (spec.clone(), spec.request.clone(), spec.launch.clone());
        options.is_amending = true;
        options.read_call()?;
        ensure!(options.export.is_none() && options.batch.wrap.is_none(), "a job's script and variables cannot change");
        let mut after = JobSpec { request: options.request, launch: options.launch, ..options.spec };
        if let Some(dependencies) = &mut after.dependencies {
            let stated = options.keep_if_unsatisfiable;
            dependencies.keep_if_unsatisfiable =
                stated.or(spec.dependencies.as_ref().and_then(|it| it.keep_if_unsatisfiable));
        }
        Ok(JobUpdate { priority: options.priority, top: options.top, ..update::between(spec, &after)? })
    }

    /// Without a job, as when only the operands are wanted, there is nothing to count from.
    fn change_time(&mut self, text: &str) -> Result<()> {
        if !self.is_amending {
            return Ok(());
        }
        let present = || self.request.time_limit.length().context("the job has no time limit to add to or take from");
        let seconds = match text.split_at_checked(1) {
            Some(("+", more)) => Seconds(present()?.0.saturating_add(time::slurm(more)?.0)),
            Some(("-", less)) if !time::is_unlimited(text) => {
                let left = present()?.0.checked_sub(time::slurm(less)?.0).filter(|&left| left > 0);
                left.map(Seconds).context("that would leave the job no time")?
            }
            _ => time::slurm(text)?,
        };
        self.request.time_limit = TimeLimit::new(seconds);
        Ok(())
    }
}
