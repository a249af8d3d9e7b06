//! Which shared nodes to lend, and which to reclaim. rota's own jobs come first.

use std::collections::{BTreeMap, BTreeSet};

use imbl::OrdSet;
use rota_proto::change_loans_request::Action;
use rota_proto::{ChangeLoansRequest, Loan, LoanPhase};
use rota_state::{Node, NodeId, State};

use crate::pass::{Pass, Stop};
use crate::stages::filter_nodes::NodeFilter;
use crate::timeline::Pool;

/// `wanted` names the nodes whose borrowers have jobs waiting.
pub fn share(
    state: &State,
    now_ms: u64,
    absent: &OrdSet<String>,
    wanted: &BTreeSet<String>,
) -> Vec<ChangeLoansRequest> {
    let pass_with = |is_back: &dyn Fn(&Node) -> bool| {
        let shared = state.ledger().nodes().filter(|node| node.status.sharing.is_some() && node.is_sound());
        let supposed_back = shared.filter(|node| is_back(node)).map(Node::name).collect();
        let mut pass = Pass::new(state, now_ms, NodeFilter { absent: absent.clone(), supposed_back });
        pass.run(None);
        pass
    };
    let mut passes = vec![pass_with(&|_| false)];
    // The second pass supposes that all shared nodes are back, which shows those that the queue needs. The third leaves
    // out the ones that are slow to come back, so that others are reclaimed in their place.
    if passes[0].blocked.iter().any(|blocked| blocked.stop == Stop::NoRoom) {
        let is_slow = |node: &Node| {
            let is_late = |loan: &Loan| loan.phase() == LoanPhase::Closing && !is_held(node, now_ms);
            node.status.loan.as_ref().is_some_and(|loan| !loan.problem.is_empty() || is_late(loan))
        };
        passes.extend([pass_with(&|_| true), pass_with(&|node| !is_slow(node))]);
    }

    let mut changes = BTreeMap::<_, Vec<String>>::new();
    for (position, node) in state.ledger().nodes().enumerate().filter(|(_, node)| !is_held(node, now_ms)) {
        let Some(sharing) = &node.status.sharing else { continue };
        let is_claimed = passes.iter().any(|pass| !pass.timeline.claims(Pool::Node(NodeId(position))).is_empty());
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
        ChangeLoansRequest { nodes, action: Some(action), force: false }
    });
    requests.collect()
}

/// For a while after a node has changed hands, it stays where it is.
fn is_held(node: &Node, now_ms: u64) -> bool {
    let changed_ms = node.status.loan.as_ref().map_or(node.status.reclaimed_ms, |loan| loan.since_ms);
    let hold_ms = node.status.sharing.as_ref().map_or(0, |sharing| sharing.hold_seconds.saturating_mul(1000));
    now_ms < changed_ms.saturating_add(hold_ms)
}
