//! Which shared nodes to lend, and which to reclaim. rota's own jobs come first.

use std::collections::{BTreeMap, BTreeSet};

use imbl::OrdSet;
use rota_model::{Loan, LoanChange, LoanPhase, Moment};
use rota_state::command::ChangeLoans;
use rota_state::{NodeId, NodeRecord, State};

use crate::pass::{Obstruction, Pass};
use crate::stages::filter_nodes::NodeFilter;
use crate::timeline::Pool;

/// `wanted` names the nodes whose borrowers have jobs waiting.
pub fn share(state: &State, now: Moment, absent: &OrdSet<String>, wanted: &BTreeSet<String>) -> Vec<ChangeLoans> {
    let pass_with = |is_back: &dyn Fn(&NodeRecord) -> bool| {
        let shared = state.ledger().nodes().filter(|node| node.status.sharing.is_some() && node.is_sound());
        let supposed_back = shared.filter(|node| is_back(node)).map(NodeRecord::name).collect();
        let mut pass = Pass::new(state, now, NodeFilter { absent: absent.clone(), supposed_back });
        pass.run(None);
        pass
    };
    let mut passes = vec![pass_with(&|_| false)];
    // The second pass supposes that all shared nodes are back, which shows those that the queue needs. The third leaves
    // out the ones that are slow to come back, so that others are reclaimed in their place.
    if passes[0].blocked.iter().any(|blocked| blocked.obstruction == Obstruction::NoRoom) {
        let is_slow = |node: &NodeRecord| {
            let is_late = |loan: &Loan| loan.phase == LoanPhase::Closing && !is_held(node, now);
            node.status.loan.as_ref().is_some_and(|loan| loan.problem.is_some() || is_late(loan))
        };
        passes.extend([pass_with(&|_| true), pass_with(&|node| !is_slow(node))]);
    }

    let mut changes = BTreeMap::<_, Vec<String>>::new();
    for (position, node) in state.ledger().nodes().enumerate().filter(|(_, node)| !is_held(node, now)) {
        let Some(sharing) = &node.status.sharing else { continue };
        let is_claimed = passes.iter().any(|pass| !pass.timeline.claims(&Pool::Node(NodeId(position))).is_empty());
        // The borrower's jobs may take any time to end, so a reservation counts from when it is made.
        let is_needed = is_claimed || state.reservations().any(|reservation| reservation.has_node(node.name()));
        let lends = match &node.status.loan {
            None if !is_needed && node.is_idle() && wanted.contains(node.name()) => true,
            Some(loan) if is_needed && loan.phase != LoanPhase::Closing => false,
            _ => continue,
        };
        changes.entry((lends, &sharing.borrower)).or_default().push(node.name().into());
    }
    let commands = changes.into_iter().map(|((lends, borrower), nodes)| {
        let borrower = borrower.clone();
        let change = if lends { LoanChange::Lend(borrower) } else { LoanChange::Reclaim(Some(borrower)) };
        ChangeLoans { by: None, nodes, change, force: false }
    });
    commands.collect()
}

/// For a while after a node has changed hands, it stays where it is.
fn is_held(node: &NodeRecord, now: Moment) -> bool {
    let status = &node.status;
    let changed = status.loan.as_ref().map(|loan| loan.since).or(status.reclaimed);
    changed.zip(status.sharing.as_ref()).is_some_and(|(changed, sharing)| now < changed + sharing.hold)
}
