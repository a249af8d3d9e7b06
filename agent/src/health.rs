//! The site's health check. No job starts on the node unless the latest has passed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rota_model::Report;
use rota_supervisor::hooks::Hooks;
use tokio::sync::{Mutex, mpsc};
use tokio::task::spawn_blocking;
use tracing::warn;

use crate::facts::Facts;
use crate::link::NodeNews;

const HOOK: &str = "health";

/// The error is the reason for a drain.
type Verdict = Result<(), String>;

pub struct Health {
    node: String,
    hooks: Hooks,
    interval: Duration,
    has_passed: AtomicBool,
    /// With the time at which it ended. It is locked while a check runs.
    latest: Mutex<Option<(Instant, Verdict)>>,
}

impl Health {
    pub fn new(node: String, hooks: Hooks, interval: Duration) -> Self {
        Self { has_passed: AtomicBool::new(!hooks.has(HOOK)), node, hooks, interval, latest: Mutex::default() }
    }

    pub async fn keep_checking(self: Arc<Self>, facts: Facts, news: mpsc::Sender<NodeNews>) {
        loop {
            if let Err(fault) = self.check().await {
                warn!(fault, "the node is not healthy");
                let _ = news.send(NodeNews::Report(Report::Fault(fault))).await;
            }
            facts.edit(|facts| facts.awaits_health_check = false).await;
            tokio::time::sleep(self.interval).await;
        }
    }

    /// For a job that is about to start. A node that was resumed after a failure is checked anew.
    pub async fn require(self: Arc<Self>) -> Verdict {
        if self.has_passed.load(Ordering::Relaxed) {
            return Ok(());
        }
        // A task of its own, since the job may be cancelled meanwhile, and no two checks are to run at once.
        let check = tokio::spawn(async move { self.check().await });
        check.await.unwrap_or_else(|error| Err(format!("{HOOK}: {error}")))
    }

    /// Those who ask while a check runs share its verdict.
    async fn check(&self) -> Verdict {
        let asked = Instant::now();
        let mut latest = self.latest.lock().await;
        if let Some((_, verdict)) = latest.as_ref().filter(|(ended, _)| *ended > asked) {
            return verdict.clone();
        }
        let (hooks, node) = (self.hooks.clone(), self.node.clone());
        let run = move || hooks.run(HOOK, || [("SLURMD_NODENAME".into(), node.into())].into_iter().collect());
        let verdict = spawn_blocking(run).await.unwrap_or_else(|error| Err(format!("{HOOK}: {error}")));
        self.has_passed.store(verdict.is_ok(), Ordering::Relaxed);
        *latest = Some((Instant::now(), verdict.clone()));
        verdict
    }
}
