//! What the configuration entitles users and accounts to.

use rota_proto::Entitlement;
use rota_proto::log::Class;
use rota_proto::request::GPU;
use rota_state::{Load, Payer, State};

/// A limit that a job would pass.
#[derive(Clone, Debug, PartialEq)]
pub struct Excess {
    pub payer: Payer,
    /// `job`, `CPU` or `GPU`.
    pub noun: &'static str,
    pub limit: u64,
    pub running: u64,
    pub wanted: u64,
}

impl Excess {
    pub fn owner(&self, class: &Class) -> String {
        match &self.payer {
            Payer::User(_) => format!("user {}", class.user().name),
            Payer::Account(account) => format!("account {account}"),
        }
    }

    pub fn setting(&self) -> String {
        format!("max_{}s", self.noun.to_lowercase())
    }
}

/// The payer's own value of a field, else the one for everybody.
pub fn entitled<T>(state: &State, class: &Class, payer: &Payer, field: fn(&Entitlement) -> Option<T>) -> Option<T> {
    let (table, name) = match payer {
        Payer::User(_) => (&state.config().users, &class.user().name),
        Payer::Account(account) => (&state.config().accounts, account),
    };
    table.get(name).and_then(field).or_else(|| table.get("*").and_then(field))
}

/// The CPUs and GPUs that a job of this class takes at the least.
pub fn least_use(class: &Class) -> (u64, u64) {
    (class.request().least().cpus, class.request().least_total(GPU).unwrap_or(0))
}

pub fn excess(state: &State, class: &Class, (cpus, gpus): (u64, u64), load: impl Fn(&Payer) -> Load) -> Option<Excess> {
    Payer::all_of(class).find_map(|payer| {
        let load = load(&payer);
        let limits = [
            ("job", entitled(state, class, &payer, |it| it.max_jobs), load.jobs, 1),
            ("CPU", entitled(state, class, &payer, |it| it.max_cpus), load.cpus, cpus),
            ("GPU", entitled(state, class, &payer, |it| it.max_gpus), load.gpus, gpus),
        ];
        limits.into_iter().find_map(|(noun, limit, running, wanted)| {
            let limit = limit.filter(|&limit| wanted > 0 && running.saturating_add(wanted) > limit)?;
            Some(Excess { payer: payer.clone(), noun, limit, running, wanted })
        })
    })
}
