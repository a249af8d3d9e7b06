//! `scontrol reboot` and `cancel_reboot`, and the states of `scontrol update` that switch nodes.

use anyhow::{Result, bail};
use rota_dialects::spelling::choose;
use rota_model::{AfterReboot, NodeChange, PowerGoal, PowerRequest, Urgency};

use super::Session;
use crate::native::reservations::named_or_all;

const STATES: &[(&str, PowerGoal, Urgency)] = &[
    ("POWER_UP", PowerGoal::Start, Urgency::WhenIdle),
    ("POWER_DOWN", PowerGoal::Stop, Urgency::WhenIdle),
    ("POWER_DOWN_ASAP", PowerGoal::Stop, Urgency::Soon),
    ("POWER_DOWN_FORCE", PowerGoal::Stop, Urgency::Now),
];

/// `state` is in upper case.
pub fn change_for(state: &str, reason: Option<&str>) -> Option<NodeChange> {
    if state == "CANCEL_REBOOT" {
        return Some(NodeChange::CancelReboot);
    }
    let &(_, goal, urgency) = STATES.iter().find(|(name, ..)| *name == state)?;
    Some(NodeChange::Power(PowerRequest::new(goal, urgency, reason.unwrap_or_default().into())))
}

pub fn reboot(session: &Session, words: &[String]) -> Result<()> {
    let (mut request, mut lists) = (PowerRequest::new(PowerGoal::Reboot, Urgency::WhenIdle, String::new()), Vec::new());
    for word in words {
        match word.split_once('=') {
            None if word.eq_ignore_ascii_case("asap") => request.urgency = Urgency::Soon,
            None => lists.push(word.as_str()),
            Some((key, reason)) if key.eq_ignore_ascii_case("reason") => request.reason = reason.into(),
            Some((key, state)) if key.eq_ignore_ascii_case("nextstate") => {
                request.after_reboot = choose(state, &[("RESUME", AfterReboot::Resume), ("DOWN", AfterReboot::Down)])?;
            }
            Some((key, _)) => bail!("{key:?} is not one of nextstate, reason"),
        }
    }
    change(session, &lists, NodeChange::Power(request))
}

pub fn cancel_reboot(session: &Session, words: &[String]) -> Result<()> {
    change(session, &Vec::from_iter(words.iter().map(String::as_str)), NodeChange::CancelReboot)
}

fn change(session: &Session, lists: &[&str], change: NodeChange) -> Result<()> {
    if lists.iter().all(|list| list.is_empty()) {
        bail!("name the nodes, or ALL");
    }
    let cluster = session.cluster()?;
    cluster.change_nodes(named_or_all(cluster, &lists.join(","))?, change)
}
