//! Opens and closes this node in another scheduler, through the site's hook `lend-NAME`.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rota_model::{Loan, LoanOrder, LoanPhase, LoanReport, Sharing};
use rota_supervisor::hooks::{Hooks, LENDING_HOOKS};
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::link::NodeNews;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// Outlasts reboots, so that a cluster which has forgotten a loan is told of it.
const BORROWER_FILE: &str = "borrower";

#[derive(Clone)]
pub struct Lender {
    pub node: String,
    /// The agent's folder.
    pub dir: PathBuf,
    pub hooks: Hooks,
}

impl Lender {
    /// The scheduler in which the node may be open. Empty if there is none.
    pub fn borrower(&self) -> Result<String> {
        let path = self.dir.join(BORROWER_FILE);
        match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
            name => name.with_context(|| path.display().to_string()),
        }
    }

    /// A hook is never broken off for a new order, and no two run at once.
    pub async fn serve(self, mut orders: watch::Receiver<LoanOrder>, news: mpsc::Sender<NodeNews>) {
        loop {
            let order = orders.borrow_and_update().clone();
            let is_superseded = match order {
                LoanOrder { loan: Some(loan), .. } => self.finish_phase(loan, &mut orders, &news).await,
                LoanOrder { sharing: Some(sharing), .. } => self.watch_demand(sharing, &mut orders, &news).await,
                _ => false,
            };
            if !is_superseded && orders.changed().await.is_err() {
                return;
            }
        }
    }

    /// Returns whether a new order came first.
    async fn finish_phase(
        &self,
        loan: Loan,
        orders: &mut watch::Receiver<LoanOrder>,
        news: &mpsc::Sender<NodeNews>,
    ) -> bool {
        if loan.phase == LoanPhase::Lent {
            return false;
        }
        let (mut pause, mut told) = (FIRST_PAUSE, None);
        loop {
            let (lender, own) = (self.clone(), loan.clone());
            let report = match spawn_blocking(move || lender.try_phase(&own)).await.unwrap_or_else(|it| Err(it.into()))
            {
                Ok(is_done) => LoanReport { number: loan.number, is_done, problem: None },
                Err(error) => LoanReport { number: loan.number, is_done: false, problem: Some(format!("{error:#}")) },
            };
            let is_done = report.is_done;
            if told.as_ref() != Some(&report) {
                let _ = news.send(NodeNews::Loan(told.insert(report).clone())).await;
            }
            if is_done {
                return false;
            } else if timeout(pause, orders.changed()).await.is_ok_and(|changed| changed.is_ok()) {
                return true;
            }
            pause = LONGEST_PAUSE.min(pause * 3 / 2);
        }
    }

    /// Goes on until a new order comes. It waits first, so a node that is idle only between jobs asks nothing.
    async fn watch_demand(
        &self,
        sharing: Sharing,
        orders: &mut watch::Receiver<LoanOrder>,
        news: &mpsc::Sender<NodeNews>,
    ) -> bool {
        let pause = Duration::from_secs((sharing.hold.0 / 10).clamp(1, 60));
        loop {
            tokio::select! {
                changed = orders.changed() => return changed.is_ok(),
                () = sleep(pause.mul_f64(rand::random_range(0.5..1.0))) => {}
            }
            let (lender, borrower) = (self.clone(), sharing.borrower.clone());
            let waiting = spawn_blocking(move || lender.count(&borrower, "waiting")).await;
            let waiting = waiting.unwrap_or_else(|it| Err(it.into()));
            let problem = waiting.as_ref().err().map(|error| format!("{error:#}"));
            if problem != sharing.problem {
                let _ = news.send(NodeNews::Loan(LoanReport { number: 0, is_done: false, problem })).await;
            }
            let _ = news.send(NodeNews::Wanted(waiting.is_ok_and(|count| count > 0))).await;
        }
    }

    /// Returns whether the phase is over. Every step is safe to repeat.
    fn try_phase(&self, loan: &Loan) -> Result<bool> {
        let (borrower, noted) = (&loan.borrower, self.borrower()?);
        if loan.is_forced {
            return self.note("").map(|()| true);
        }
        // The cluster may have forgotten an earlier loan to another.
        if !noted.is_empty() && noted != *borrower && !self.close(&noted)? {
            return Ok(false);
        }
        match loan.phase {
            LoanPhase::Emptying | LoanPhase::Lent => self.hook(borrower).map(|_| true),
            LoanPhase::Opening => self.note(borrower).and_then(|()| self.run(borrower, "open")).map(|_| true),
            LoanPhase::Closing => self.close(borrower),
        }
    }

    /// Returns whether the borrower has left the node.
    fn close(&self, borrower: &str) -> Result<bool> {
        self.run(borrower, "close")?;
        if self.count(borrower, "running")? > 0 { Ok(false) } else { self.note("").map(|()| true) }
    }

    fn note(&self, borrower: &str) -> Result<()> {
        let path = self.dir.join(BORROWER_FILE);
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(&self.dir)?;
            file.write_all(borrower.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            File::open(&self.dir)?.sync_all()
        };
        write().with_context(|| path.display().to_string())
    }

    fn hook(&self, borrower: &str) -> Result<String> {
        let name = format!("{LENDING_HOOKS}{borrower}");
        ensure!(self.hooks.has(&name), "there is no hook {}", self.hooks.folder.join(&name).display());
        Ok(name)
    }

    fn count(&self, borrower: &str, verb: &str) -> Result<u64> {
        let said = self.run(borrower, verb)?;
        said.trim().parse().ok().with_context(|| format!("lend-{borrower} {verb} printed {said:?}, and not a number"))
    }

    /// The hook's stdin holds a lock. So one that outlives a killed agent cannot undo what the next agent does.
    fn run(&self, borrower: &str, verb: &str) -> Result<String> {
        let hook = self.hook(borrower)?;
        let lock = File::options().read(true).append(true).create(true).open(self.dir.join("lend.lock"))?;
        lock.try_lock().context("a hook that an earlier agent started still runs")?;
        let said = self.hooks.ask(&hook, &[verb, &self.node], lock.try_clone()?);
        // Unlocked by hand, since a daemon that the hook has started may keep the file open.
        lock.unlock()?;
        said.with_context(|| format!("{hook} {verb}"))
    }
}
