//! Jobs, requests, nodes and the configuration, as rota's own code works with them.
//!
//! Nothing here can be serialized. `rota-proto` has the messages, and converts them at the edges.

mod allocation;
mod array;
mod assignment;
pub mod binding;
mod bits;
mod cause;
mod change;
pub mod config;
mod container;
mod dependency;
mod event;
pub mod features;
mod filter;
pub mod gpu;
mod heterogeneous;
pub mod hostlist;
mod hosts;
mod ids;
mod indices;
mod interruption;
mod job;
mod launch;
pub mod live;
mod loan;
mod mpi;
mod node;
mod outcome;
pub mod output;
pub mod policy;
mod power;
mod refusal;
pub mod request;
mod reservation;
mod spec;
mod step;
mod tally;
pub mod text;
mod time;
mod timetable;
mod topology;
pub mod trace;
mod turn;
pub mod units;
mod user;

pub use crate::allocation::{Allocation, Share};
pub use crate::array::{ArrayOutline, ArrayPart, ArraySpec, ArraySummary, ArrayTasks, Failures};
pub use crate::assignment::{Assignment, Ended, JobFiles, NumberedSignal, Report, StepEnded, StopOrder};
pub use crate::bits::BitSet;
pub use crate::cause::Cause;
pub use crate::change::{JobChange, JobUpdate, RequeueJob, Signal, SignalTarget};
pub use crate::config::{Config, ConfigRevision, Network, NodeGroup, Partition, PartitionState, Switch};
pub use crate::config::{ParallelEnvironment, PowerConfig, PowerGroup, Qsub, Settings, SiteResource, SlotRule};
pub use crate::container::{Container, Mount};
pub use crate::dependency::{Condition, ConditionKind, ConditionState, Dependencies};
pub use crate::event::{Detail, Event, EventKind};
pub use crate::filter::{JobFilter, JobRef};
pub use crate::heterogeneous::{HetPart, MAX_HET_PARTS};
pub use crate::hosts::{HostId, Removal, Rotation, RotationPhase};
pub use crate::ids::{AccountName, AttemptId, JobId, PartitionName, Uid};
pub use crate::indices::{IndexRange, Indices, IndicesError};
pub use crate::interruption::{Preempted, Suspension};
pub use crate::job::{Explanation, Hold, HoldCause, Job, JobProgress, JobState, Reason};
pub use crate::launch::{AppliedLimit, Dialect, Launch, LimitOrigin, ProcessLimit};
pub use crate::loan::{Loan, LoanChange, LoanOrder, LoanPhase, LoanReport, Sharing};
pub use crate::mpi::Mpi;
pub use crate::node::{Confinement, Drain, Hardware, Licence, Liveness, Node, NodeChange, NodeFacts, NodeList};
pub use crate::node::{Device, Shape, Shortfall};
pub use crate::outcome::{Outcome, Usage};
pub use crate::power::{AfterReboot, Power, PowerGoal, PowerPhase, PowerRequest, Urgency};
pub use crate::refusal::{JobRefusal, Refusal, RefusalKind};
pub use crate::request::{
    Amounts, Arrangement, Company, Demand, JobTerms, Layout, Request, Scope, TaskGroup, TimeLimit,
};
pub use crate::reservation::{Recurrence, Repetition, Reservation, ReservationChange};
pub use crate::spec::{JobKind, JobSpec, Mail, Requeue, WarningSignal};
pub use crate::step::{Distribution, Step, StepRequest, StepShare};
pub use crate::tally::Tally;
pub use crate::time::{Moment, Seconds};
pub use crate::timetable::Timetable;
pub use crate::topology::Topology;
pub use crate::turn::Turn;
pub use crate::units::Bytes;
pub use crate::user::{Caller, Rights, User, UserAccount};

/// The configuration of every property test: the same cases on each run, unless
/// `PROPTEST_RNG_SEED` names others.
#[macro_export]
macro_rules! seeded {
    () => {{
        use proptest::test_runner::{Config, RngSeed};
        let config = Config { failure_persistence: None, ..Config::default() };
        let rng_seed = if config.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { config.rng_seed };
        Config { rng_seed, ..config }
    }};
}
