//! The site's hook `reboot`. There is no default, since an agent's host need not be a machine of its own.

use std::time::Duration;

use rota_model::Report;
use rota_supervisor::hooks::Hooks;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;

use crate::facts::Facts;
use crate::link::NodeNews;

pub const HOOK: &str = "reboot";
const LOOK_AGAIN: Duration = Duration::from_secs(2);

/// Tells whether the hook is there, and runs it whenever `orders` changes.
pub async fn serve(hooks: Hooks, facts: Facts, mut orders: watch::Receiver<Option<u64>>, news: mpsc::Sender<NodeNews>) {
    loop {
        let is_ordered = match tokio::time::timeout(LOOK_AGAIN, orders.changed()).await {
            Ok(Err(_)) => return,
            changed => changed.is_ok(),
        };
        let hooks = hooks.clone();
        let look_and_run = move || (hooks.has(HOOK), is_ordered.then(|| hooks.run(HOOK, Default::default)));
        let Ok((has_hook, result)) = spawn_blocking(look_and_run).await else { return };
        facts.edit(|facts| facts.has_reboot_hook = has_hook).await;
        if let Some(Err(fault)) = result {
            let _ = news.send(NodeNews::Report(Report::Fault(fault))).await;
        }
    }
}
