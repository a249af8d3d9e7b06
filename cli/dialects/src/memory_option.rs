//! A demand for memory, written back in the dialect that it came from, for a refusal or a remedy.

use rota_model::{Bytes, Demand, Scope};

/// An option that asks for exactly this amount and scope, such as `--mem=16G` or `h_vmem=4G/job`.
pub fn write(demand: &Demand) -> String {
    let amount = Bytes(demand.amount);
    let scope = demand.scope.name();
    match (qsub_resource(demand), demand.scope) {
        (Some(resource), _) => format!("{resource}={amount}/{scope}"),
        (None, Scope::Node) => format!("--mem={amount}"),
        (None, Scope::Cpu) => format!("--mem-per-cpu={amount}"),
        (None, _) => format!("--mem={amount}/{scope}"),
    }
}

/// Slurm's options say in their names that they multiply. The resources of `qsub` do not.
pub fn looks_like_a_total(demand: &Demand) -> bool {
    !demand.spelling.starts_with("--")
}

/// Such as `h_vmem=4G`.
pub fn as_written(demand: &Demand) -> Option<String> {
    (!demand.spelling.is_empty()).then(|| format!("{}={}", demand.spelling, Bytes(demand.amount)))
}

fn qsub_resource(demand: &Demand) -> Option<&str> {
    let is_resource = !demand.spelling.is_empty() && !demand.spelling.starts_with("--");
    is_resource.then_some(&demand.spelling)
}
