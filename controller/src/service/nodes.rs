//! The calls about nodes: listing them, taking them out of service, and lending them.

use rota_proto::change_nodes_request::Action as Change;
use rota_proto::log::command::Action;
use rota_proto::log::{Caller, ChangeLoans, ChangeNodes};
use rota_proto::units::now_ms;
use rota_proto::{ChangeLoansRequest, ChangeNodesRequest, ListNodesRequest, NodeList, User};
use rota_state::State;

use super::{Claim, Service};
use crate::error::{Error, Result};
use crate::readers;

impl Service {
    pub async fn list_nodes(&self, claim: &Claim, request: ListNodesRequest) -> Result<NodeList> {
        self.reader(claim).await?;
        let state = self.state(request.stale).await?;
        readers::run(move || Ok(state.show_nodes(now_ms()))).await
    }

    pub async fn change_nodes(&self, claim: &Claim, request: ChangeNodesRequest) -> Result {
        let caller = self.administrator_or_node(claim, &request).await?;
        let change = ChangeNodes { caller: Some(caller.clone()), request: Some(request) };
        self.commit(&caller, Action::ChangeNodes(change)).await
    }

    pub async fn change_loans(&self, claim: &Claim, request: ChangeLoansRequest) -> Result {
        let caller = self.administrator(claim, "lends nodes").await?;
        self.local_state().require_loans()?;
        let User { name, uid, .. } = caller.user();
        let by = if name.is_empty() { uid.to_string() } else { name.clone() };
        self.commit(&caller, Action::ChangeLoans(ChangeLoans { by, request: Some(request) })).await
    }

    /// A node may drain and resume itself, since health checks and epilogs run as root there.
    async fn administrator_or_node(&self, claim: &Claim, change: &ChangeNodesRequest) -> Result<Caller> {
        match (self.administrator(claim, "changes nodes").await, claim.as_node()) {
            (Err(Error::Forbidden(_)), Some(node)) => {
                check_own_change(&self.local_state(), &node.origin, change)?;
                Ok(node)
            }
            (verdict, _) => verdict,
        }
    }
}

fn check_own_change(state: &State, name: &str, change: &ChangeNodesRequest) -> Result {
    if change.nodes != [name] || matches!(change.action, Some(Change::DeclareDead(_))) {
        return Err(Error::Forbidden(format!(
            "root on the compute node {name} may drain and resume only {name}; the rest is for an administrator"
        )));
    }
    // It may not replace another's drain either, since it could then lift it.
    let drain = state.ledger().node(state.require_node(name)?).status.drain.as_ref();
    match drain.filter(|drain| drain.by != name) {
        Some(drain) => Err(Error::Forbidden(format!(
            "{} has drained {name} ({}), and only an administrator changes that",
            drain.by, drain.reason
        ))),
        None => Ok(()),
    }
}
