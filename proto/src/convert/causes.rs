//! Outcomes, drains and events, whose causes are sent as words and stored as facts.

use rota_model::{Cause, Detail, Drain, Event, EventKind, JobRefusal, Outcome, Refusal, RefusalKind, Tally};

use super::{Convert, Form, Malformed, read};
use crate::{convert_enums, convert_message, convert_structs, convert_variants, generated as wire};

convert_variants!(Cause = wire::Cause, wire::CauseKind {
    Text { text },
    Cancelled { user },
    Requeued { user },
    ScriptExited { exit_code },
    DependencyNeverMet { failure },
    ParentEnded { job, name, state },
    ParentTaskSucceeded { job, name },
    ParentTaskFailed { job, name },
    NodeRebooted { node },
    NodeFellSilent { node },
    NodeDeclaredDead { user, node },
    NodeTakenDown { user, node, reason },
    HostRemoved {},
    RestoredFromBackup {},
    Preempted { job },
    DeadlineMissed {},
    DidNotComeUp { reason },
});

convert_variants!(Detail = wire::Detail, wire::DetailKind {
    Text { text },
    Because { cause },
    JobCount { count },
    JobEnded { outcome },
    OnlyStep { step },
    ByFilter {},
    Signal { signal },
    Updated { fields },
    AfterReboot {},
    TakenDown { cause },
    TooLittleHardware { shortfall },
    LoanChanged { loan },
    Reclaimed {},
    Shared { sharing },
    NoLongerShared {},
    PowerChanged { power },
    PoweredOn {},
    StayedOn {},
    PowerRequested { request },
    PowerRequestCancelled {},
    Revision { revision },
    ValidFor { lifetime },
    RotationReached { phase },
    Reserved { reservation },
});

convert_structs! {
    Refusal = wire::Refusal { kind, message }
    JobRefusal = wire::JobRefusal { position, refusal }
    Tally = wire::Tally {
        user, account, attempts, cpu_ms, gpu_ms, memory_mib_seconds, used_cpu_ms, used_memory_mib_seconds, limit_ms,
        used_limit_ms, running_cpu_ms, running_memory_mib_seconds, surcharge_ms,
    }
}

convert_enums! {
    RefusalKind = wire::RefusalKind {
        Invalid, NotFound, AlreadyEnded, Forbidden, WrongState, OverLimit, OutcomeUnknown, LookAgain,
    }
    EventKind = wire::EventKind {
        JobSubmitted, JobStarted, JobEnded, JobQueuedAgain, JobCancelled, JobHeld, JobReleased, JobRequeued,
        JobSignalled, JobUpdated, NodeUp, NodeSilent, NodeLost, NodeDrained, NodeResumed, NodeDeclaredDead, NodeLoan,
        ConfigApplied, ReservationCreated, ReservationUpdated, ReservationDeleted, TokenCreated, TokenRevoked,
        HostInvited, HostJoined, HostRemoved, AuthorityRotation, ControllerElected, ControllerChanged,
        ControllerDiffers, DirectoryChanged, JobSuspended, JobResumed, JobPreempted, NodePower,
    }
}

impl Convert<Option<Box<wire::Cause>>> for Box<Cause> {
    fn read(wire: Option<Box<wire::Cause>>) -> Result<Self, Malformed> {
        read(wire.map(|cause| *cause)).map(Self::new)
    }

    fn write(self, form: Form) -> Option<Box<wire::Cause>> {
        Some(Box::new((*self).write(form)))
    }
}

/// A message has two fields for a cause, and sets at most one.
pub fn into_words_or_facts(cause: Option<Cause>, form: Form) -> (String, Option<wire::Cause>) {
    match (cause, form) {
        (None, _) => (String::new(), None),
        (Some(Cause::Text { text }), _) => (text, None),
        (Some(cause), Form::Sent) => (cause.to_string(), None),
        (Some(cause), Form::Stored) => (String::new(), cause.write(form)),
    }
}

pub fn from_words_or_facts(words: String, facts: Option<wire::Cause>) -> Result<Option<Cause>, Malformed> {
    let cause = read::<Option<Cause>, _>(facts)?.unwrap_or(words.into());
    Ok((!cause.is_empty()).then_some(cause))
}

/// Only controllers state facts. A user or a node has only words, whatever else it sends.
pub(super) fn drop_facts(outcome: &mut wire::Outcome) {
    outcome.cause = None;
}

impl Convert<wire::Outcome> for Outcome {
    fn read(wire: wire::Outcome) -> Result<Self, Malformed> {
        let wire::Outcome { state, exit_code, signal, message, cancelled_by, cause } = wire;
        let cause = from_words_or_facts(message, cause)?;
        Ok(Self { state: read(state)?, exit_code, signal, cause, cancelled_by: read(cancelled_by)? })
    }

    fn write(self, form: Form) -> wire::Outcome {
        let Self { state, exit_code, signal, cause, cancelled_by } = self;
        let (message, cause) = into_words_or_facts(cause, form);
        let (state, cancelled_by) = (state.write(form), cancelled_by.write(form));
        wire::Outcome { state, exit_code, signal, message, cancelled_by, cause }
    }
}
convert_message!(Outcome = wire::Outcome);

impl Convert<wire::Drain> for Drain {
    fn read(wire::Drain { reason, by, since_ms, down, cause }: wire::Drain) -> Result<Self, Malformed> {
        let reason = from_words_or_facts(reason, cause)?.unwrap_or_else(|| "".into());
        Ok(Self { reason, by, since: read(since_ms)?, down })
    }

    fn write(self, form: Form) -> wire::Drain {
        let Self { reason, by, since, down } = self;
        let (reason, cause) = into_words_or_facts(Some(reason), form);
        wire::Drain { reason, by, since_ms: since.write(form), down, cause }
    }
}
convert_message!(Drain = wire::Drain);

impl Convert<wire::Event> for Event {
    fn read(wire: wire::Event) -> Result<Self, Malformed> {
        let wire::Event { number, time_ms, kind, by, owner, first_job, jobs, tasks, nodes, detail, facts } = wire;
        let (time, kind, first_job) = (read(time_ms)?, read(kind)?, read(first_job)?);
        let detail = read::<Option<Detail>, _>(facts)?.or(Detail::text(detail));
        Ok(Self { number, time, kind, by, owner, first_job, jobs, tasks, nodes, detail })
    }

    fn write(self, form: Form) -> wire::Event {
        let Self { number, time, kind, by, owner, first_job, jobs, tasks, nodes, detail } = self;
        let (time_ms, kind, first_job) = (time.write(form), kind.write(form), first_job.write(form));
        let (detail, facts) = match (detail, form) {
            (None, _) => (String::new(), None),
            (Some(Detail::Text { text }), _) => (text, None),
            (Some(detail), Form::Sent) => (detail.to_string(), None),
            (Some(detail), Form::Stored) => (String::new(), detail.write(form)),
        };
        wire::Event { number, time_ms, kind, by, owner, first_job, jobs, tasks, nodes, detail, facts }
    }
}
convert_message!(Event = wire::Event);

#[cfg(test)]
mod tests {
    use rota_model::{JobChange, JobId, JobState};

    use super::*;
    use crate::convert::{store, write};

    #[test]
    fn a_user_cannot_state_facts() {
        let forged = Outcome::because(JobState::Cancelled, Cause::Cancelled { user: "root".into() });
        let change: wire::JobChange = store(JobChange::Finish(forged));
        assert_eq!(read(change), Ok(JobChange::Finish(Outcome::new(JobState::Cancelled))));
    }

    #[test]
    fn a_cause_is_stored_as_facts_and_sent_as_words() {
        let failure = Cause::ParentEnded { job: JobId(7), name: "build".into(), state: JobState::Failed }.into();
        let outcome = Outcome::because(JobState::Cancelled, Cause::DependencyNeverMet { failure });
        let (stored, sent): (wire::Outcome, wire::Outcome) = (store(outcome.clone()), write(outcome.clone()));
        assert_eq!((stored.message.clone(), read(stored)), (String::new(), Ok(outcome)));
        assert_eq!(
            (&*sent.message, sent.cause),
            ("its dependency can never be met: job 7 (build) ended as FAILED", None)
        );
    }
}
