//! The process limits that a job starts with, and where each comes from.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rota_model::{AppliedLimit, LimitOrigin, ProcessLimit};

/// Each limit, and whether a job starts with it raised to the node's hard limit.
const LIMITS: [(&str, Resource, bool); 10] = [
    ("AS", Resource::RLIMIT_AS, false),
    ("CORE", Resource::RLIMIT_CORE, false),
    ("CPU", Resource::RLIMIT_CPU, false),
    ("DATA", Resource::RLIMIT_DATA, false),
    ("FSIZE", Resource::RLIMIT_FSIZE, false),
    ("MEMLOCK", Resource::RLIMIT_MEMLOCK, true),
    ("NOFILE", Resource::RLIMIT_NOFILE, true),
    ("NPROC", Resource::RLIMIT_NPROC, false),
    ("RSS", Resource::RLIMIT_RSS, false),
    ("STACK", Resource::RLIMIT_STACK, false),
];

/// The soft and the hard value of each, as this process first found them.
fn of_the_node() -> nix::Result<&'static [(u64, u64)]> {
    static FOUND: OnceLock<nix::Result<Vec<(u64, u64)>>> = OnceLock::new();
    let found = FOUND.get_or_init(|| LIMITS.iter().map(|&(_, resource, _)| getrlimit(resource)).collect());
    found.as_deref().map_err(|&errno| errno)
}

/// Starts from the node's limits, and takes each of `wishes` in turn.
pub fn resolve(wishes: &[ProcessLimit]) -> nix::Result<Vec<AppliedLimit>> {
    let resolve_one = |(&(name, _, raised), &(soft, hard)): (&(&str, Resource, bool), &(u64, u64))| {
        let start = if raised && soft < hard { (hard, LimitOrigin::NodeHard) } else { (soft, LimitOrigin::Node) };
        let wishes = wishes.iter().filter(|wish| wish.name == name);
        let (soft, origin) = wishes.fold(start, |so_far, wish| grant(so_far, hard, wish));
        AppliedLimit { name: name.into(), soft, origin }
    };
    Ok(LIMITS.iter().zip(of_the_node()?).map(resolve_one).collect())
}

fn grant(so_far: (u64, LimitOrigin), hard: u64, wish: &ProcessLimit) -> (u64, LimitOrigin) {
    match wish.soft {
        soft if soft > hard => (hard, LimitOrigin::NodeHard),
        soft if wish.propagate => (soft, LimitOrigin::Propagated),
        soft if soft > so_far.0 => (soft, LimitOrigin::Submission),
        _ => so_far,
    }
}

/// Those of `limits` that a child does not inherit, each with its soft and its hard value.
pub(super) fn changes(limits: &[AppliedLimit]) -> nix::Result<Vec<(Resource, u64, u64)>> {
    let mut changes = Vec::new();
    for ((&(_, resource, _), &(soft, hard)), limit) in LIMITS.iter().zip(of_the_node()?).zip(limits) {
        // A step's runner raises that one for itself, and `soft` may be from before that.
        if limit.soft != soft || (resource == Resource::RLIMIT_NOFILE && soft < hard) {
            changes.push((resource, limit.soft, hard));
        }
    }
    Ok(changes)
}

/// Sets what [`resolve`] gave.
pub fn apply(limits: &[AppliedLimit]) -> nix::Result<()> {
    changes(limits)?.into_iter().try_for_each(|(resource, soft, hard)| setrlimit(resource, soft, hard))
}

/// The hard limits that are the administrator's choice. The kernel derives NPROC from the size of memory.
pub fn ceilings() -> nix::Result<BTreeMap<String, u64>> {
    let chosen = LIMITS.iter().filter(|(name, ..)| *name != "NPROC");
    chosen.map(|&(name, resource, _)| Ok((name.into(), getrlimit(resource)?.1))).collect()
}

/// For a process that holds a descriptor or more for each job or task.
pub fn allow_many_files() -> nix::Result<()> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_higher_or_propagated_limit_is_carried_over() {
        let on_a_node_of_100_to_500 = |soft, propagate| {
            grant((100, LimitOrigin::Node), 500, &ProcessLimit { name: "STACK".into(), soft, propagate })
        };
        assert_eq!(on_a_node_of_100_to_500(50, false), (100, LimitOrigin::Node));
        assert_eq!(on_a_node_of_100_to_500(50, true), (50, LimitOrigin::Propagated));
        assert_eq!(on_a_node_of_100_to_500(200, false), (200, LimitOrigin::Submission));
        assert_eq!(on_a_node_of_100_to_500(u64::MAX, true), (500, LimitOrigin::NodeHard));
    }
}
