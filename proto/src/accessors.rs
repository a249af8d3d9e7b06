//! Reads a message field that is absent as its default, as protobuf means it.

use std::sync::LazyLock;

use crate::log::{
    AdmittedJob, Caller, CancelMatching, ChangeJobs, ChangeNodes, Class, Family, Invitation, Join, NodeStatus, Submit,
    Terms, Token, Waits,
};
use crate::*;

macro_rules! accessors {
    ($($message:ident { $($field:ident: $kind:ident),+ })+) => {$(
        impl $message {$(
            pub fn $field(&self) -> &$kind {
                static DEFAULT: LazyLock<$kind> = LazyLock::new($kind::default);
                self.$field.as_ref().unwrap_or_else(|| &DEFAULT)
            }
        )+}
    )+};
}

accessors! {
    Account { user: User }
    Assignment { id: AttemptId, job: Job }
    Config { settings: Settings, qsub: Qsub }
    ConfigReply { config: Config }
    Daemon { build: Build }
    Explanation { job: Job }
    Job { user: User, spec: JobSpec, allocation: Allocation, outcome: Outcome, usage: Usage }
    JobProgress { outcome: Outcome }
    JobRefusal { refusal: Refusal }
    JobSpec { request: Request, launch: Launch, dependencies: Dependencies }
    NewJob { spec: JobSpec }
    Node { facts: NodeFacts }
    Removal { host: HostId }
    Report { id: AttemptId }
    Step { outcome: Outcome, usage: Usage }
}

accessors! {
    AdmittedJob { spec: JobSpec }
    Caller { user: User }
    CancelMatching { caller: Caller, filter: JobFilter }
    ChangeJobs { caller: Caller }
    ChangeNodes { caller: Caller, request: ChangeNodesRequest }
    Class { user: User, request: Request }
    Family { outcome: Outcome }
    Invitation { host: HostId, terms: Terms }
    Join { host: HostId }
    NodeStatus { facts: NodeFacts }
    Submit { caller: Caller }
    Token { caller: Caller }
    Waits { dependencies: Dependencies }
}
