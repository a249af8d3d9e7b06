//! Who may take a node out of service, or put it back: an administrator, and the node itself.

use rota_proto::ChangeNodesRequest;
use rota_proto::change_nodes_request::Action;
use rota_proto::log::Caller;
use rota_rpc::status_of;
use rota_state::State;
use tonic::{Code, Request, Status};

use super::Api;
use super::identity::Claim;

impl Api {
    /// Health checks and epilogs run as root on a node, which has no other power in the cluster.
    pub(super) async fn node_changer(
        &self,
        request: Request<ChangeNodesRequest>,
    ) -> Result<(Caller, ChangeNodesRequest), Status> {
        let (node, change) = (Claim::of(&request)?.as_node(), request.get_ref().clone());
        match (self.administrator(request, "changes nodes").await, node) {
            (Err(refusal), Some(node)) if refusal.code() == Code::PermissionDenied => {
                check_own_change(&self.consensus.replica.state(), &node.origin, &change)?;
                Ok((node, change))
            }
            (verdict, _) => verdict,
        }
    }
}

fn check_own_change(state: &State, name: &str, change: &ChangeNodesRequest) -> Result<(), Status> {
    if change.nodes != [name] || matches!(change.action, Some(Action::DeclareDead(_))) {
        return Err(Status::permission_denied(format!(
            "root on the compute node {name} may drain and resume only {name}; the rest is for an administrator"
        )));
    }
    // It may not replace another's drain either, since it could then lift it.
    let drain = state.ledger().node(state.require_node(name).map_err(status_of)?).status.drain.as_ref();
    match drain.filter(|drain| drain.by != name) {
        Some(drain) => Err(Status::permission_denied(format!(
            "{} has drained {name} ({}), and only an administrator changes that",
            drain.by, drain.reason
        ))),
        None => Ok(()),
    }
}
