//! What the configuration entitles users and accounts to.

use rota_model::request::GPU;
use rota_model::{Allocation, Amounts, Entitlement};
use rota_state::{Class, Load, Payer, State};

/// The counter for jobs, where a `Use` is kept as `Amounts`.
const JOBS: &str = "jobs";

/// What a limit counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limited {
    Jobs,
    Cpus,
    Gpus,
}

impl Limited {
    const ALL: [Self; 3] = [Self::Jobs, Self::Cpus, Self::Gpus];

    fn limit(self, state: &State, class: &Class, payer: &Payer) -> Option<u64> {
        match self {
            Self::Jobs => entitled(state, class, payer, |it| it.max_jobs),
            Self::Cpus => entitled(state, class, payer, |it| it.max_cpus),
            Self::Gpus => entitled(state, class, payer, |it| it.max_gpus),
        }
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Jobs => "job",
            Self::Cpus => "CPU",
            Self::Gpus => "GPU",
        }
    }

    pub fn setting(self) -> &'static str {
        match self {
            Self::Jobs => "max_jobs",
            Self::Cpus => "max_cpus",
            Self::Gpus => "max_gpus",
        }
    }
}

/// What jobs take of the things that are limited.
#[derive(Clone, Copy, Default)]
pub struct Use {
    jobs: u64,
    cpus: u64,
    gpus: u64,
}

impl Use {
    pub fn of_one_job(cpus: u64, gpus: u64) -> Self {
        Self { jobs: 1, cpus, gpus }
    }

    pub fn of(allocation: &Allocation) -> Self {
        Self::of_one_job(allocation.cpus(), allocation.gpus())
    }

    pub fn amount(self, of: Limited) -> u64 {
        match of {
            Limited::Jobs => self.jobs,
            Limited::Cpus => self.cpus,
            Limited::Gpus => self.gpus,
        }
    }
}

impl From<Load> for Use {
    fn from(Load { jobs, cpus, gpus, .. }: Load) -> Self {
        Self { jobs, cpus, gpus }
    }
}

impl From<&Amounts> for Use {
    fn from(amounts: &Amounts) -> Self {
        Self { jobs: amounts.counter(JOBS), cpus: amounts.cpus, gpus: amounts.counter(GPU) }
    }
}

impl From<Use> for Amounts {
    fn from(Use { jobs, cpus, gpus }: Use) -> Self {
        let mut amounts = Self { cpus, ..Self::default() };
        amounts.add_counter(JOBS, jobs);
        amounts.add_counter(GPU, gpus);
        amounts
    }
}

/// A limit that a job would exceed.
#[derive(Clone, Debug, PartialEq)]
pub struct Excess {
    pub payer: Payer,
    pub of: Limited,
    pub limit: u64,
    /// With what is reserved for jobs that are ahead.
    pub in_use: u64,
    pub wanted: u64,
}

impl Excess {
    pub fn owner(&self, class: &Class) -> String {
        match &self.payer {
            Payer::User(_) => format!("user {}", class.user.name),
            Payer::Account(account) => format!("account {account}"),
        }
    }
}

/// The payer's own value of a field, or else the one for everybody.
fn entitled<T>(state: &State, class: &Class, payer: &Payer, field: fn(&Entitlement) -> Option<T>) -> Option<T> {
    let config = state.config();
    let own = match payer {
        Payer::User(_) => config.users.get(&class.user.name),
        Payer::Account(account) => config.accounts.get(account),
    };
    own.and_then(field).or_else(|| match payer {
        Payer::User(_) => config.users.get("*").and_then(field),
        Payer::Account(_) => config.accounts.get("*").and_then(field),
    })
}

pub fn shares(state: &State, class: &Class, payer: &Payer) -> u64 {
    entitled(state, class, payer, |it| it.shares).unwrap_or(1).max(1).into()
}

/// Those of its account and its user that have any limit.
pub fn limited_payers(state: &State, class: &Class) -> impl Iterator<Item = Payer> {
    Payer::all_of(class).filter(|payer| Limited::ALL.iter().any(|of| of.limit(state, class, payer).is_some()))
}

/// The first limit of its account or its user that one more job of this class would exceed.
pub fn excess(state: &State, class: &Class, job: Use, use_of: impl Fn(&Payer) -> Use) -> Option<Excess> {
    for payer in limited_payers(state, class) {
        let used = use_of(&payer);
        for of in Limited::ALL {
            let Some(limit) = of.limit(state, class, &payer) else { continue };
            let (in_use, wanted) = (used.amount(of), job.amount(of));
            if wanted > 0 && in_use.saturating_add(wanted) > limit {
                return Some(Excess { payer, of, limit, in_use, wanted });
            }
        }
    }
    None
}
