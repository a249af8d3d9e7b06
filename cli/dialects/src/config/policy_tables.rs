//! `[policy]` in `rota.toml`: its way to and from the model.

use rota_model::policy::{Policy, Preemption, Resource, Weights};

use super::keys::{PolicyTable, PreemptionTable, WeightsTable};
use super::rota_toml::{conversions, stated};
use super::values::*;

conversions!(PolicyTable <=> Policy:
    |table| Self {
        requires_account: table.require_account.unwrap_or(false),
        private: table.private.into_iter().flatten().map(|it| it.0).collect(),
        weights: table.weights.map(Into::into),
        preempt_by: table.preempt_by.map(|it| it.0).unwrap_or_default(),
        preemption: table.preemption.map(Into::into).unwrap_or_default(),
        billing: table.billing.map(|it| it.0),
        bills_largest: table.bill_largest.unwrap_or(false),
        budgets_fade: table.budgets_fade.unwrap_or(false),
        usage_period: table.usage_period.map(|it| it.0),
        max_memory: table.max_memory.map(|it| it.0),
        unconsumed: table.unconsumed.into_iter().flatten().collect(),
        submit_filter: table.submit_filter.and_then(stated),
        submit_filter_timeout: table.submit_filter_timeout.and_then(|it| stated(it.0)),
    },
    |policy| Self {
        require_account: stated(policy.requires_account),
        private: stated(policy.private).map(|all| all.into_iter().map(PrivateWord).collect()),
        weights: policy.weights.map(Into::into),
        preempt_by: stated(policy.preempt_by).map(PreemptByWord),
        preemption: stated(policy.preemption).map(Into::into),
        billing: policy.billing.map(BillingText),
        bill_largest: stated(policy.bills_largest),
        budgets_fade: stated(policy.budgets_fade),
        usage_period: policy.usage_period.map(PeriodWord),
        max_memory: policy.max_memory.map(DefaultMemory),
        unconsumed: stated(policy.unconsumed).map(Vec::from_iter),
        submit_filter: policy.submit_filter,
        submit_filter_timeout: policy.submit_filter_timeout.map(Time),
    },
);

conversions!(PreemptionTable <=> Preemption:
    |table| Self { mode: table.mode.map(|it| it.0), grace: table.grace.map(|it| it.0), min_run: table.min_run.map(|it| it.0) },
    |it| Self { mode: it.mode.map(PreemptModeWord), grace: it.grace.map(Time), min_run: it.min_run.map(Time) },
);

conversions!(WeightsTable <=> Weights:
    |table| Self {
        age: table.age.unwrap_or(0),
        fair_share: table.fair_share.unwrap_or(0),
        job_size: table.job_size.unwrap_or(0),
        partition: table.partition.unwrap_or(0),
        qos: table.qos.unwrap_or(0),
        association: table.association.unwrap_or(0),
        resources: table.resources.into_iter().flatten().map(|(name, weight)| (Resource::named(&name), weight)).collect(),
        max_age: table.max_age.and_then(|it| stated(it.0)),
        favours_small: table.favour_small.unwrap_or(false),
    },
    |weights| Self {
        age: stated(weights.age),
        fair_share: stated(weights.fair_share),
        job_size: stated(weights.job_size),
        partition: stated(weights.partition),
        qos: stated(weights.qos),
        association: stated(weights.association),
        resources: stated(weights.resources)
            .map(|all| all.into_iter().map(|(resource, weight)| (resource.to_string(), weight)).collect()),
        max_age: weights.max_age.map(Time),
        favour_small: stated(weights.favours_small),
    },
);
