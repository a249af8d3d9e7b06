//! What the link needs of the node. Simulations and benchmarks bring their own, which starts no process.

use std::io;

use anyhow::Result;
use rota_model::{Assignment, AttemptId, LoanOrder, LoanReport, NodeFacts, Report};
use rota_proto::{NodeSample, SampleOrder};

use super::Term;

pub enum NodeNews {
    Report(Report),
    /// Nothing is left of it, not even its record.
    Dropped(AttemptId),
    Facts(NodeFacts),
    Loan(LoanReport),
    /// Whether the scheduler with which the node is shared has jobs waiting.
    Wanted(bool),
    Sample(NodeSample),
}

pub trait Launcher {
    /// The attempts that earlier agents started on this boot. Their news comes as that of any other.
    fn adopt_all(&mut self) -> Result<Vec<AttemptId>>;

    fn term(&self) -> Term;

    fn save_term(&mut self, term: Term) -> io::Result<()>;

    fn set_cluster(&mut self, name: String);

    /// An error means that only a restart of the agent helps. The attempt then still may start, under the next.
    fn start(&mut self, assignment: Assignment) -> Result<()>;

    fn instruct(&mut self, assignment: Assignment);

    /// Has the attempt killed and its record dropped. False if it has neither.
    fn dismiss(&mut self, id: AttemptId) -> bool;

    /// The other scheduler in which the node may be open, even after a reboot. Empty if there is none.
    fn borrower(&self) -> Result<String>;

    /// Even an order that is the same as the last is carried out and reported anew.
    fn lend(&mut self, order: LoanOrder);

    /// The answer comes as news. A launcher that starts no process has nothing to measure.
    fn sample(&mut self, _order: SampleOrder) {}

    /// Once for each number, however often it is ordered. A node that is only simulated has nothing to reboot.
    fn reboot(&mut self, _number: u64) {}

    /// Dropping the future loses nothing.
    fn news(&mut self) -> impl Future<Output = NodeNews>;
}
