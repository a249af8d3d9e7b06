//! A site's policy, apart from its directory.

use std::collections::BTreeMap;

use rota_model::policy::*;

use super::{Convert, Form, Malformed, read};
use crate::{convert_enums, convert_message, convert_optional_structs, convert_structs, generated as wire};

convert_optional_structs! {
    Policy = wire::Policy {
        requires_account, private, weights, preempt_by, preemption, billing, bills_largest, budgets_fade, usage_period,
        max_memory, unconsumed, submit_filter, submit_filter_timeout: submit_filter_timeout_seconds,
    }
    PartitionPolicy = wire::PartitionPolicy {
        tier, priority, users, accounts, qos, limits_from, limits, is_hidden, min_nodes, max_memory, cpus_per_gpu,
        memory_per_gpu: memory_per_gpu_bytes, billing, preemption, oversubscription, whole_sockets, exclusive_user,
    }
    Access = wire::Access { is_restricted, allowed, denied }
    Preemption = wire::Preemption { mode, grace: grace_seconds, min_run: min_run_seconds }
}

convert_structs! {
    Weights = wire::Weights {
        age, fair_share, job_size, partition, qos, association, resources, max_age: max_age_seconds, favours_small,
    }
    Factors = wire::Factors { age, fair_share, job_size, partition, qos, association, resources }
    Oversubscription = wire::Oversubscription { jobs, is_forced }
    Billing = wire::Billing { units, usage_factor }
    LimitReached = wire::LimitReached { holder, extent, resource }
    Standing = wire::Standing {
        account, user, depth, shares, usage, part_of_shares, part_of_usage, fair_share, running, queued,
        spent: spent_minutes,
    }
}

convert_enums! {
    Extent = wire::Extent {
        PerJob, PerNode, LeastPerJob, MinutesPerJob, Running, RunningPerUser, RunningPerAccount, Queued, QueuedPerUser,
        QueuedPerAccount, RunningMinutes, Budget,
    }
    Holder = wire::Holder { User, Account, Qos, Partition }
    PreemptMode = wire::PreemptMode { Off, Requeue, Cancel, Suspend }
    PreemptBy = wire::PreemptBy { Nothing, Tier, Qos }
    Private = wire::Private { Jobs, Usage, Accounts, Users, Nodes, Partitions, Reservations, Events }
    Period = wire::Period { Day, Week, Month, Quarter, Year }
}

impl Convert<Vec<wire::Limit>> for Limits {
    fn read(limits: Vec<wire::Limit>) -> Result<Self, Malformed> {
        limits.into_iter().map(|limit| Ok((read(limit.extent)?, read(limit.resource)?, limit.amount))).collect()
    }

    fn write(self, form: Form) -> Vec<wire::Limit> {
        let limit = |(extent, resource, amount): (Extent, &Resource, u64)| wire::Limit {
            extent: extent.write(form),
            resource: resource.to_string(),
            amount,
        };
        self.iter().map(limit).collect()
    }
}

impl Convert<BTreeMap<String, u64>> for Resources {
    fn read(amounts: BTreeMap<String, u64>) -> Result<Self, Malformed> {
        Ok(amounts.into_iter().map(|(name, amount)| (Resource::named(&name), amount)).collect())
    }

    fn write(self, _: Form) -> BTreeMap<String, u64> {
        self.iter().map(|(resource, amount)| (resource.to_string(), amount)).collect()
    }
}

impl Convert<String> for BillingWeights {
    fn read(text: String) -> Result<Self, Malformed> {
        text.parse().map_err(|_| Malformed::Has("billing weights that are not like cpu=1,memory=0.25G"))
    }

    fn write(self, _: Form) -> String {
        self.to_string()
    }
}

impl Convert<wire::Shares> for Shares {
    fn read(wire: wire::Shares) -> Result<Self, Malformed> {
        Ok(match wire.kind() {
            wire::SharesKind::Weight => Self::Weight(wire.weight),
            wire::SharesKind::Last => Self::Last,
            wire::SharesKind::Parent => Self::Parent,
        })
    }

    fn write(self, _: Form) -> wire::Shares {
        let kind = match self {
            Self::Weight(_) => wire::SharesKind::Weight,
            Self::Last => wire::SharesKind::Last,
            Self::Parent => wire::SharesKind::Parent,
        };
        wire::Shares { kind: kind.into(), weight: self.weight() }
    }
}
convert_message!(Shares = wire::Shares);
