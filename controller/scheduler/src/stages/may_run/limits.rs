//! What the configuration entitles users and accounts to.

use rota_model::request::GPU;
use rota_model::{Allocation, Entitlement};
use rota_state::{Class, Load, Payer, State};

/// What a limit counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limited {
    Jobs,
    Cpus,
    Gpus,
}

impl Limited {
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

/// What one job takes of the things that are limited.
#[derive(Clone, Copy)]
pub struct Use {
    cpus: u64,
    gpus: u64,
}

impl Use {
    pub fn least_of(class: &Class) -> Self {
        Self { cpus: class.request.least().cpus, gpus: class.request.least_total(GPU).unwrap_or(0) }
    }

    pub fn of(allocation: &Allocation) -> Self {
        Self { cpus: allocation.cpus(), gpus: allocation.gpus() }
    }
}

/// A limit that a job would exceed.
#[derive(Clone, Debug, PartialEq)]
pub struct Excess {
    pub payer: Payer,
    pub of: Limited,
    pub limit: u64,
    pub running: u64,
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
pub fn entitled<T>(state: &State, class: &Class, payer: &Payer, field: fn(&Entitlement) -> Option<T>) -> Option<T> {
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

/// The first limit of its account or its user that one more job of this class would exceed.
pub fn excess(state: &State, class: &Class, job: Use, load_of: impl Fn(&Payer) -> Load) -> Option<Excess> {
    for payer in Payer::all_of(class) {
        let load = load_of(&payer);
        let limits = [
            (Limited::Jobs, entitled(state, class, &payer, |it| it.max_jobs), load.jobs, 1),
            (Limited::Cpus, entitled(state, class, &payer, |it| it.max_cpus), load.cpus, job.cpus),
            (Limited::Gpus, entitled(state, class, &payer, |it| it.max_gpus), load.gpus, job.gpus),
        ];
        for (of, limit, running, wanted) in limits {
            let Some(limit) = limit else { continue };
            if wanted > 0 && running.saturating_add(wanted) > limit {
                return Some(Excess { payer, of, limit, running, wanted });
            }
        }
    }
    None
}
