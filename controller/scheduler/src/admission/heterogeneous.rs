//! Refuses a heterogeneous job whose parts could each run, but never together.

use std::cell::Cell;
use std::collections::BTreeSet;

use rota_model::policy::Extent;
use rota_model::units::counted;
use rota_model::{Amounts, Bytes, Refusal, hostlist};
use rota_state::{Class, State};

use crate::explain::never_within;
use crate::heterogeneous::{Seat, at_its_smallest, check_sums, seat_apart};
use crate::query::Query;
use crate::stages::choose_nodes::choose_when_empty;
use crate::stages::filter_nodes::{candidates, reach};
use crate::stages::may_run::limits::excess;
use crate::stages::may_run::{Denial, Wanted};
use crate::words::listed;

/// For parts that have each been admitted.
pub fn check_together(state: &State, parts: &[Class]) -> Result<(), Refusal> {
    let at_its_easiest = |class| {
        let query = Query::of_class(state, class);
        let query = query.least_time().map(|least| query.with_time_limit(least)).unwrap_or(query);
        // A limit of 0 is how an administrator pauses someone, and a budget can be raised.
        query.with_rules(|rule| rule.extent.is_of_one_job() || (rule.limit > 0 && rule.extent != Extent::Budget))
    };
    let queries: Vec<_> = parts.iter().map(at_its_easiest).collect();
    // The fewest nodes may be the very ones that another part needs.
    check_as(&Vec::from_iter(queries.iter().map(at_its_smallest)), parts)
        .or_else(|refusal| check_as(&queries, parts).map_err(|_| refusal))
}

fn check_as(queries: &[Query], parts: &[Class]) -> Result<(), Refusal> {
    let seats = match seat_apart(queries, &Cell::new(usize::MAX), |_, query| seat_when_empty(query).ok_or(())) {
        Ok(seats) => seats,
        Err(_) if queries.iter().any(may_have_an_unmeasured_node) => return Ok(()),
        Err(_) => return Err(Refusal::invalid(too_few_nodes(queries))),
    };
    let sums = check_sums(&Vec::from_iter(parts), &seats, |_, _| 0, |_| Amounts::default());
    sums.map_err(|(_, denial)| {
        Refusal::invalid(match denial {
            Denial::Limit(excess) => {
                format!("the job's parts together ask for {}", never_within(&excess, &parts[0].user.name))
            }
            Denial::Licences(short) => {
                let each = short.iter().map(|it| format!("{} {}, and the cluster has {}", it.needed, it.name, it.free));
                format!("the job's parts together ask for too many licences: {}", listed(each))
            }
            _ => "the job's parts may not run together".into(),
        })
    })
}

fn seat_when_empty(query: Query) -> Option<Seat<()>> {
    let (partition, placement) = query.request.partitions.iter().find_map(|partition| {
        let alone = |placement: &_| {
            excess(&query, partition, &Wanted::placed(&query, partition, placement), |_| 0).map_or(Ok(()), Err)
        };
        Some((partition.clone(), choose_when_empty(&query, partition, alone)?.ok()?))
    })?;
    let (nodes, wanted) = (placement.0.keys().copied().collect(), Wanted::placed(&query, &partition, &placement));
    Some(Seat { query, partition, nodes, wanted, placed: () })
}

fn may_have_an_unmeasured_node(query: &Query) -> bool {
    let mut nodes = query.request.partitions.iter().flat_map(|partition| candidates(query, partition));
    nodes.any(|(_, node)| node.size.cpus == 0 || node.size.memory == Bytes(0))
}

fn too_few_nodes(queries: &[Query]) -> String {
    let mut all = BTreeSet::new();
    let mut needs = Vec::new();
    for (offset, query) in queries.iter().enumerate() {
        let nodes = query.request.partitions.iter().flat_map(|partition| reach(query, partition));
        let names: BTreeSet<_> = nodes.map(|(id, node)| (id, node.name())).collect();
        let needed = seat_when_empty(query.clone()).map_or(query.request.least().nodes, |seat| seat.nodes.len() as u64);
        needs.push(format!("part {offset} needs {needed} of {}", hostlist::fold(names.iter().map(|(_, name)| name))));
        all.extend(names);
    }
    format!(
        "no two parts of a job share a node, and these cannot all fit on {}: {}",
        counted(all.len(), "node"),
        listed(needs)
    )
}
