//! Which shared nodes to lend, and which to reclaim. rota's own jobs come first.

use std::collections::{BTreeMap, BTreeSet};

use rota_proto::change_loans_request::Action;
use rota_proto::{ChangeLoansRequest, LoanPhase};
use rota_state::{NodeId, State};

use crate::pass::{Block, Pass};
use crate::timeline::Pool;

/// `wanted` names the nodes whose borrowers have jobs waiting.
pub fn share(
    state: &State,
    now_ms: u64,
    absent: &BTreeSet<String>,
    wanted: &BTreeSet<String>,
) -> Vec<ChangeLoansRequest> {
    let mut pass = Pass::new(state, now_ms, absent);
    pass.run(None);
    let lacks_nodes = pass.blocked.iter().any(|blocked| blocked.block == Block::Nodes);
    // What the queue would do if they were all back tells exactly which of them it needs.
    let mut supposed = Pass::new(state, now_ms, absent);
    supposed.timeline.supposes_shared_nodes_back = lacks_nodes;
    supposed.run(None);

    let mut changes = BTreeMap::<_, Vec<String>>::new();
    for (position, node) in state.ledger().nodes().enumerate() {
        let Some(sharing) = &node.status.sharing else { continue };
        let changed_ms = node.status.loan.as_ref().map_or(node.status.reclaimed_ms, |loan| loan.since_ms);
        if now_ms < changed_ms.saturating_add(sharing.hold_seconds.saturating_mul(1000)) {
            continue;
        }
        let is_claimed =
            [&pass, &supposed].iter().any(|it| !it.timeline.claims(Pool::Node(NodeId(position))).is_empty());
        // The borrower's jobs may take any time to end, so a reservation counts from when it is made.
        let is_needed = is_claimed || state.reservations().any(|reservation| reservation.has_node(node.name()));
        let lends = match &node.status.loan {
            None if !is_needed && node.is_idle() && wanted.contains(node.name()) => true,
            Some(loan) if is_needed && loan.phase() != LoanPhase::Closing => false,
            _ => continue,
        };
        changes.entry((lends, &sharing.borrower)).or_default().push(node.name().into());
    }
    let requests = changes.into_iter().map(|((lends, borrower), nodes)| {
        let action = if lends { Action::Lend(borrower.clone()) } else { Action::Reclaim(borrower.clone()) };
        ChangeLoansRequest { nodes, action: Some(action) }
    });
    requests.collect()
}
