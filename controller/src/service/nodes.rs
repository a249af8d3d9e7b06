//! The calls about nodes: listing them, taking them out of service, and lending them.

use rota_model::{Caller, Moment, NodeChange, NodeList, User};
use rota_proto::convert::read;
use rota_proto::{ChangeLoansRequest, ChangeNodesRequest, LOANS_LEVEL, ListNodesRequest};
use rota_state::State;
use rota_state::command::{Action, ChangeLoans, ChangeNodes};

use super::privacy::Privacy;
use super::{Claim, Service};
use crate::error::{Error, Result};
use crate::readers;

impl Service {
    pub async fn list_nodes(&self, claim: &Claim, request: ListNodesRequest) -> Result<NodeList> {
        let caller = self.reader(claim).await?;
        let state = self.state(request.stale).await?;
        let list = move || Ok(Privacy { state: &state, caller: &caller }.nodes(state.show_nodes(Moment::now())));
        let mut list: NodeList = readers::run(list).await?;
        if request.with_loads {
            self.add_loads(&mut list.nodes).await;
        }
        Ok(list)
    }

    pub async fn change_nodes(&self, claim: &Claim, request: ChangeNodesRequest) -> Result {
        let (nodes, change) = (request.nodes, read(request.action)?);
        let caller = self.operator_or_node(claim, &nodes, &change).await?;
        self.commit(&caller, Action::ChangeNodes(ChangeNodes { caller: caller.clone(), nodes, change })).await
    }

    pub async fn change_loans(&self, claim: &Claim, request: ChangeLoansRequest) -> Result {
        let caller = self.administrator(claim, "lends nodes").await?;
        self.local_state().require_level(LOANS_LEVEL, "lending nodes")?;
        let User { name, uid, .. } = &caller.user;
        let by = Some(if name.is_empty() { uid.to_string() } else { name.clone() });
        let ChangeLoansRequest { nodes, action, force } = request;
        self.commit(&caller, Action::ChangeLoans(ChangeLoans { by, nodes, change: read(action)?, force })).await
    }

    /// A node may drain, resume and reboot itself, since health checks and epilogs run as root there.
    async fn operator_or_node(&self, claim: &Claim, nodes: &[String], change: &NodeChange) -> Result<Caller> {
        match (self.operator(claim, "changes nodes").await, claim.as_node()) {
            (Err(Error::Forbidden(_)), Some(node)) => {
                check_own_change(&self.local_state(), &node.origin, nodes, change)?;
                Ok(node)
            }
            (verdict, _) => verdict,
        }
    }
}

fn check_own_change(state: &State, name: &str, nodes: &[String], change: &NodeChange) -> Result {
    if nodes != [name] || *change == NodeChange::DeclareDead {
        return Err(Error::Forbidden(format!(
            "root on the compute node {name} may drain and resume only {name}; the rest is for an administrator"
        )));
    }
    let request = state.ledger().node(state.require_node(name)?).status.power_request.as_ref();
    if let (NodeChange::Power(_) | NodeChange::CancelReboot, Some(request)) =
        (change, request.filter(|it| it.by != name))
    {
        return Err(Error::Forbidden(format!(
            "{} has asked for {name} {}, and only an administrator changes that",
            request.by,
            request.describe()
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
