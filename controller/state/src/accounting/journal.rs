//! Who did what and when. Events gather here, and move to the history a page at a time.

use std::sync::Arc;

use imbl::Vector;
use rota_proto::log::history_entry::Entry as Archived;
use rota_proto::log::{Caller, Staging, Totals};
use rota_proto::units::counted;
use rota_proto::{Allocation, Event, EventKind, EventList, JobState, Outcome, hostlist};

use crate::{Job, State};

/// The upper bounds of the histogram of waits. One more bucket has the rest.
pub const WAIT_BUCKETS_MS: [u64; 9] =
    [100, 1000, 10_000, 60_000, 600_000, 3_600_000, 21_600_000, 86_400_000, 604_800_000];
const EVENTS_PER_PAGE: usize = 256;
const MAX_DETAIL_BYTES: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Journal {
    /// Those that the history does not have yet.
    recent: Vector<Arc<Event>>,
    next: u64,
    pub totals: Totals,
}

impl Journal {
    pub fn recent(&self) -> impl DoubleEndedIterator<Item = &Event> {
        self.recent.iter().map(Arc::as_ref)
    }

    /// The number that the next event will get.
    pub fn next(&self) -> u64 {
        self.next
    }

    /// How many events have gone to the history.
    pub fn archived(&self) -> u64 {
        self.next - self.recent.len() as u64
    }

    pub(crate) fn page(&self) -> EventList {
        EventList { events: self.recent().cloned().collect(), next: self.next }
    }

    pub(crate) fn restore(&mut self, EventList { events, next }: EventList) {
        (self.recent, self.next) = (events.into_iter().map(Arc::new).collect(), next);
    }
}

/// Makes `event` one about a job, or about the tasks that it stands for.
pub(crate) fn about(job: &Job, event: Event) -> Event {
    let tasks = job.tasks.as_ref().map(|tasks| tasks.indices.to_string()).unwrap_or_default();
    Event { owner: job.class.user().name.clone(), first_job: job.family().0, jobs: 1, tasks, ..event }
}

fn count(counts: &mut Vec<u64>, position: usize, more: u64) {
    counts.resize(counts.len().max(position + 1), 0);
    counts[position] += more;
}

impl State {
    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    pub(crate) fn note(&mut self, mut event: Event) {
        (event.number, event.time_ms) = (self.journal.next, self.now());
        event.detail.truncate(event.detail.floor_char_boundary(MAX_DETAIL_BYTES));
        self.journal.totals.mismatches += u64::from(event.kind() == EventKind::ControllerDiffers);
        self.journal.next += 1;
        self.journal.recent.push_back(event.into());
        if self.journal.recent.len() == EVENTS_PER_PAGE {
            self.archive(Archived::Events(self.journal.page()));
            self.journal.recent.clear();
        }
    }

    pub(crate) fn note_nodes(&mut self, nodes: impl IntoIterator<Item = impl AsRef<str>>, event: Event) {
        self.note(Event { nodes: hostlist::fold(nodes), ..event });
    }

    /// `job` is any one of the submission's.
    pub(crate) fn note_submission(&mut self, staging: &Staging, caller: &Caller, job: Option<&Job>) {
        let name = &caller.user().name;
        self.journal.totals.submitted += staging.tasks;
        self.note(match job.filter(|_| staging.total == 1) {
            Some(job) => about(job, Event::new(EventKind::JobSubmitted, name, &*job.name)),
            None => {
                let event = Event::new(EventKind::JobSubmitted, name, counted(staging.total, "job"));
                Event { owner: name.clone(), first_job: staging.first_id, jobs: staging.total, ..event }
            }
        });
    }

    pub(crate) fn note_start(&mut self, job: &Job, index: Option<u32>, allocation: &Allocation) {
        let (waited_ms, totals) = (self.now().saturating_sub(job.submitted_ms), &mut self.journal.totals);
        totals.started += 1;
        if job.restarts == 0 {
            count(&mut totals.waits, WAIT_BUCKETS_MS.partition_point(|&bound| bound < waited_ms), 1);
            totals.waited_ms = totals.waited_ms.saturating_add(waited_ms);
        }
        let (owner, tasks) = (job.class.user().name.clone(), index.map(|it| it.to_string()).unwrap_or_default());
        let event =
            Event { owner, first_job: job.family().0, jobs: 1, tasks, ..Event::new(EventKind::JobStarted, "", "") };
        self.note_nodes(allocation.shares.iter().map(|share| &share.node), event);
    }

    pub(crate) fn note_end(&mut self, job: &Job, outcome: &Outcome) {
        count(&mut self.journal.totals.ended, outcome.state() as usize, job.count());
        let state = outcome.state().name().replace('_', " ").to_lowercase();
        let detail = match (outcome.state(), &outcome.message) {
            (JobState::Completed, _) => state,
            (_, message) if message.is_empty() => format!("{state}: exit code {}", outcome.exit_status()),
            (_, message) if message.starts_with(&state) => message.clone(),
            (_, message) => format!("{state}: {message}"),
        };
        self.note(about(job, Event::new(EventKind::JobEnded, "", detail)));
    }
}
