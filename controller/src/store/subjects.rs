//! What an event changes, by which it is found again without reading the events around it.

use ring::digest::{SHA256, digest};
use rota_model::{Detail, Event, EventKind, JobId, hostlist};

#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    /// Its holds and updates. A task's are its array's.
    Job(JobId),
    /// These six are of the named node.
    Liveness(String),
    Drain(String),
    Shortfall(String),
    Loan(String),
    Power(String),
    Joining(String),
    Reservations,
    Config,
}

impl Subject {
    /// Most events are of these kinds, which attempts record better.
    pub fn has_none(kind: EventKind) -> bool {
        matches!(kind, EventKind::JobSubmitted | EventKind::JobStarted | EventKind::JobEnded)
    }

    pub fn all_of(event: &Event) -> Vec<Self> {
        use EventKind::*;
        let of_node = match event.kind {
            JobHeld | JobReleased | JobUpdated => return vec![Self::Job(event.first_job)],
            ReservationCreated | ReservationUpdated | ReservationDeleted => return vec![Self::Reservations],
            ConfigApplied => return vec![Self::Config],
            NodeUp | NodeSilent | NodeLost | NodeDeclaredDead => Self::Liveness,
            NodeDrained if matches!(event.detail, Some(Detail::TooLittleHardware { .. })) => Self::Shortfall,
            NodeDrained | NodeResumed => Self::Drain,
            NodeLoan if !is_about_sharing(event) => Self::Loan,
            NodePower if !is_about_a_request(event) => Self::Power,
            HostJoined => Self::Joining,
            _ => return Vec::new(),
        };
        hostlist::expand(&event.nodes).into_iter().flatten().map(of_node).collect()
    }

    /// It is stored, so it never changes.
    pub fn hash(&self) -> u64 {
        let name = match self {
            Self::Job(id) => format!("job {id}"),
            Self::Liveness(node) => format!("liveness {node}"),
            Self::Drain(node) => format!("drain {node}"),
            Self::Shortfall(node) => format!("shortfall {node}"),
            Self::Loan(node) => format!("loan {node}"),
            Self::Power(node) => format!("power {node}"),
            Self::Joining(node) => format!("joining {node}"),
            Self::Reservations => "reservations".into(),
            Self::Config => "config".into(),
        };
        u64::from_be_bytes(*digest(&SHA256, name.as_bytes()).as_ref().first_chunk().expect("a hash has 32 bytes"))
    }
}

fn is_about_a_request(event: &Event) -> bool {
    matches!(event.detail, Some(Detail::PowerRequested { .. } | Detail::PowerRequestCancelled {}))
}

fn is_about_sharing(event: &Event) -> bool {
    match &event.detail {
        // Release 0.2 has stored only its words.
        Some(Detail::Text { text }) => text.starts_with("shared with ") || text == "no longer shared",
        detail => matches!(detail, Some(Detail::Shared { .. } | Detail::NoLongerShared {})),
    }
}
