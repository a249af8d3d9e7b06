//! What the log carries. A command is a decision, with every default resolved, and `apply` only checks that it is safe.

use std::time::Duration;

use bytes::Bytes;
use rota_model::policy::{Edit, UsageReset};
use rota_model::{
    AccountName, Allocation, ArrayPart, ArraySummary, AttemptId, Caller, Event, HostId, JobChange, JobFilter, JobId,
    Outcome,
};
use rota_model::{JobRef, Liveness, LoanChange, LoanReport, Moment, NodeChange, NodeFacts, Removal, Report, Request};
use rota_model::{ReservationChange, Rotation, Seconds, Signal, Step};

use crate::{AdmittedJob, Hash, JobRefused, Payer, Refused, State, WrittenConfig};

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// By the leader's clock. It is the only time that the state knows.
    pub time: Moment,
    /// One that could not be read keeps its place, since each gets a reply.
    pub commands: Vec<Result<Command, Refused>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    /// Set if a repeat must not take effect again.
    pub once: Option<Once>,
    pub action: Action,
}

impl From<Action> for Command {
    fn from(action: Action) -> Self {
        Self { once: None, action }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Found(Found),
    Submit(Submit),
    Rerun(Box<Rerun>),
    ChangeJobs(ChangeJobs),
    CancelMatching(CancelMatching),
    Plan(Plan),
    StartStep(StartStep),

    Hello(NodeHello),
    Report(NodeReport),
    Silence(NodeSilence),
    ChangeNodes(ChangeNodes),
    ChangeLoans(ChangeLoans),
    LoanReport(NodeLoanReport),
    AdvancePower(AdvancePower),
    ChangeReservation(ChangeReservation),

    ApplyConfig(ApplyConfig),
    ChangeDirectory(ChangeDirectory),
    CreateToken(Token),
    RevokeTokens(RevokeTokens),
    Invite(Invite),
    Join(Join),
    RemoveHosts(RemoveHosts),
    /// `Moment::EPOCH` stands for every certificate so far.
    RemoveController(Removal),
    /// Begins a rotation, or takes it to its next phase.
    Rotate(Rotation),

    /// Records what happened among the controllers.
    Note(Event),
    /// Each replica keeps its state as of this entry under this number.
    Audit(u64),
    RaiseLevel(u32),
    /// Brings the time, and does a share of the work that earlier entries left.
    Sweep,
}

/// Nothing has changed if it is refused.
pub type Reply = Result<Accepted, Refused>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Accepted {
    pub made: Made,
    /// The jobs that were left as they are, by their position in the command.
    pub job_refusals: Vec<(u32, JobRefused)>,
}

/// What a command has brought about, where its sender must know.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Made {
    #[default]
    Nothing,
    /// A part of a submission that lacks others.
    Staged,
    Jobs {
        first: JobId,
    },
    Step(u32),
    /// The time goes into the host's certificate.
    Host {
        joined: Moment,
    },
    /// One of the above, from a receipt or from another controller. Only its command says which.
    Number(u64),
}

impl Made {
    /// As messages carry it.
    pub(crate) fn number(self) -> u64 {
        match self {
            Self::Nothing | Self::Staged => 0,
            Self::Jobs { first } => first.0,
            Self::Step(step) => step.into(),
            Self::Host { joined } => joined.as_millis(),
            Self::Number(number) => number,
        }
    }

    /// For a `Submit`. `None` while the submission lacks parts.
    pub fn first_job(self) -> Option<JobId> {
        Some(JobId(self.number())).filter(|&first| first != JobId(0))
    }

    /// For a `StartStep`.
    pub fn step(self) -> u32 {
        self.number() as u32
    }

    /// For a `Join`.
    pub fn joined(self) -> Moment {
        Moment::from_millis(self.number())
    }
}

/// A hash of a user and of their idempotency key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub u64, pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Once {
    pub key: Key,
    /// A hash of the request, to tell a repeat from another request under the same key.
    pub fingerprint: u64,
    /// Since the first try.
    pub age: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Found {
    pub cluster_id: String,
    pub level: u32,
    pub format: u32,
    pub config: WrittenConfig,
    /// Of past use. `State::prepare` sets it.
    pub half_life: Option<Seconds>,
}

/// A submission, or one part of a large one. The last part makes all of it take effect.
#[derive(Clone, Debug, PartialEq)]
pub struct Submit {
    pub caller: Caller,
    /// The configuration under which the jobs were admitted.
    pub config_revision: u64,
    /// That revision was the latest when they were, so a later change to the directory does not void it.
    pub was_current: bool,
    /// The most unfinished jobs that the cluster may have, and how many of those are not for this user.
    /// `State::prepare` sets both.
    pub max_jobs: Option<u64>,
    pub kept_for_others: u64,
    /// They count the jobs of this part and of those after it.
    pub bounds: Vec<QueueBound>,
    /// How many jobs the submission has, and how many come before this part.
    pub total: u32,
    pub offset: u32,
    pub jobs: Vec<AdmittedJob>,
    /// The jobs' accounts and requests, each once.
    pub classes: Vec<Asked>,
    /// The scripts and environments that the state did not seem to have.
    pub files: Vec<File>,
    /// Jobs depended on that are in the history, which `apply` never reads.
    pub ended_parents: Vec<ArraySummary>,
    /// If there are any, each job came in a call of its own, with this key. All are accepted, or none.
    pub calls: Vec<Once>,
}

/// Puts one job, or records of one array, back in the queue from the history. All come back, or none.
#[derive(Clone, Debug, PartialEq)]
pub struct Rerun {
    pub by: String,
    /// The jobs, admitted anew. Its caller is their owner.
    pub submit: Submit,
    /// One for each of those.
    pub comebacks: Vec<Comeback>,
    /// From the history, if all of the array has ended.
    pub ended_array: Option<ArraySummary>,
    /// The header's count when the history was read. If it has risen, these jobs may have run again since.
    pub reruns: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Comeback {
    /// The attempt with which the job ended.
    pub ended: AttemptId,
    pub array: Option<ArrayPart>,
    pub outcome: Outcome,
}

/// A command is refused if the payer's jobs that wait or run, with so many more, would pass the limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueBound {
    pub payer: Payer,
    pub more: u64,
    pub limit: u64,
}

/// A class without its user, who is the caller.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Asked {
    pub account: Option<AccountName>,
    pub request: Request,
}

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub hash: Hash,
    pub content: Bytes,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ChangeJobs {
    pub caller: Caller,
    /// One that intake has refused is `None`, so that a retry has the same positions.
    pub targets: Vec<Option<Target>>,
    pub ended_parents: Vec<ArraySummary>,
    /// For the payers to which jobs move.
    pub bounds: Vec<QueueBound>,
}

impl ChangeJobs {
    pub fn new(caller: Caller, targets: Vec<Option<Target>>) -> Self {
        Self { caller, targets, ended_parents: Vec::new(), bounds: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub job: JobRef,
    pub change: JobChange,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CancelMatching {
    pub caller: Caller,
    pub filter: JobFilter,
}

/// The scheduler's decisions. Each is checked against the ledger. A reply counts starts, then resumes, then takeovers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub starts: Vec<Start>,
    /// Blocked jobs that keep their place while nodes are emptied for them.
    pub promised: Vec<JobId>,
    /// Suspended attempts that go on.
    pub resumes: Vec<AttemptId>,
    pub takeovers: Vec<Takeover>,
    /// The numbers of the preemptors that wait no longer.
    pub settled: Vec<u64>,
}

impl Plan {
    /// How many of its parts can be refused.
    pub fn decisions(&self) -> usize {
        self.starts.len() + self.resumes.len() + self.takeovers.len()
    }

    pub fn changes(&self, state: &State) -> bool {
        self.decisions() > 0 || !self.settled.is_empty() || self.promised != state.header().promised
    }
}

/// It takes effect whole, and only if the preemptor's allocation is free once all that is leaving has left.
#[derive(Clone, Debug, PartialEq)]
pub struct Takeover {
    pub preemptor: Preemptor,
    /// None, if others are leaving anyway.
    pub victims: Vec<Victim>,
}

/// A job, or one task of an array, that waits for others to give way, and what it then gets.
#[derive(Clone, Debug, PartialEq)]
pub struct Preemptor {
    /// `apply` gives it.
    pub number: u64,
    pub job: JobId,
    pub request_hash: u64,
    pub allocation: Allocation,
    /// It starts with this shorter time limit.
    pub cut_to: Option<Seconds>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Victim {
    pub id: AttemptId,
    pub fate: Fate,
    /// A job that is to be suspended gets none.
    pub grace: Option<Seconds>,
    /// Sent as the grace time begins.
    pub warning: Option<Signal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Cancel,
    Requeue,
    Suspend,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Start {
    pub job: JobId,
    pub attempt: u32,
    /// The task to start, if the job stands for several.
    pub index: Option<u32>,
    pub allocation: Allocation,
    /// Of the request that was placed, in case it has been changed since.
    pub request_hash: u64,
    /// For a job whose time limit follows its partition: that partition's.
    pub time_limit: Option<Seconds>,
    /// It starts with this shorter time limit.
    pub cut_to: Option<Seconds>,
    /// If it was its owner's turn: from when another of their jobs may be overdue.
    pub overdue_from: Option<Moment>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StartStep {
    pub id: AttemptId,
    pub step: Step,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeHello {
    pub node: String,
    pub facts: NodeFacts,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeReport {
    pub node: String,
    pub report: Report,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeSilence {
    pub node: String,
    pub liveness: Liveness,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ChangeNodes {
    pub caller: Caller,
    pub nodes: Vec<String>,
    pub change: NodeChange,
}

/// It changes all of the nodes or none.
#[derive(Clone, Debug, PartialEq)]
pub struct ChangeLoans {
    /// `None` for the nodes' sharing, which leaves alone those that are no longer shared or idle.
    pub by: Option<String>,
    pub nodes: Vec<String>,
    pub change: LoanChange,
    /// With a reclaim; see `Loan::is_forced`.
    pub force: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeLoanReport {
    pub node: String,
    pub report: LoanReport,
}

/// The leader's step with those of the nodes that can still take it.
#[derive(Clone, Debug, PartialEq)]
pub struct AdvancePower {
    pub nodes: Vec<String>,
    pub step: PowerStep,
    /// The number of the next event when it was decided. A phase that has begun since is left alone.
    pub before: u64,
    /// For a program that has failed.
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PowerStep {
    /// The phase's program has ended.
    Ran,
    Stop,
    Off,
    Start,
    Reboot,
    /// The phase has taken too long.
    GiveUp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ChangeReservation {
    pub by: String,
    pub change: ReservationChange,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ApplyConfig {
    pub by: String,
    pub config: WrittenConfig,
    /// It is refused if another change came first.
    pub if_revision: Option<u64>,
    /// The directory stays as it is, and a change to that does not count as another.
    pub keeps_directory: bool,
    /// Of past use. `State::prepare` sets it.
    pub half_life: Option<Seconds>,
}

impl ApplyConfig {
    pub fn new(by: &str, config: WrittenConfig) -> Self {
        Self { by: by.into(), config, if_revision: None, keeps_directory: false, half_life: None }
    }
}

/// It makes all of its changes, or none.
#[derive(Clone, Debug, PartialEq)]
pub struct ChangeDirectory {
    pub by: String,
    pub edits: Vec<Edit>,
    pub resets: Vec<UsageReset>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Token {
    pub hash: Vec<u8>,
    /// Whom it stands for.
    pub caller: Caller,
    pub expires: Moment,
    /// The user who made it.
    pub by: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RevokeTokens {
    pub caller: Caller,
    pub hashes: Vec<Vec<u8>>,
}

/// Takes the place of these hosts' earlier invitations.
#[derive(Clone, Debug, PartialEq)]
pub struct Invite {
    pub hosts: Vec<HostId>,
    pub terms: Terms,
    pub by: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    /// Of the token.
    pub hash: Vec<u8>,
    pub grants: Vec<String>,
    pub expires: Moment,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Join {
    pub host: HostId,
    /// Of the invitation's token.
    pub hash: Vec<u8>,
    pub public_key: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RemoveHosts {
    pub caller: Caller,
    /// Agents. A controller is removed as a member.
    pub names: Vec<String>,
    /// Also nodes that have jobs.
    pub force: bool,
}
