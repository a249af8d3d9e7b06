//! Who did what and when. Events gather here, and move to the history a page at a time.

use std::sync::Arc;
use std::time::Duration;

use imbl::Vector;
use rota_model::{Allocation, Detail, Event, EventKind, Outcome, hostlist};

use crate::jobs::{SHORT_LIST, Staging};
use crate::previous_release::Since3;
use crate::{Archived, JobRecord, State};

/// The upper bounds of the histogram of waits. One more bucket has the rest.
pub const WAIT_BUCKETS: [Duration; 9] = [
    Duration::from_millis(100),
    Duration::from_secs(1),
    Duration::from_secs(10),
    Duration::from_mins(1),
    Duration::from_mins(10),
    Duration::from_hours(1),
    Duration::from_hours(6),
    Duration::from_hours(24),
    Duration::from_hours(7 * 24),
];
const EVENTS_PER_PAGE: usize = 256;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Journal {
    /// Those that the history does not have yet.
    recent: Vector<Arc<Event>>,
    next: u64,
    pub totals: Totals,
}

#[derive(Clone, Debug, PartialEq)]
pub struct EventPage {
    pub events: Vec<Arc<Event>>,
    /// The number of the event after these.
    pub next: u64,
}

/// Counts since the founding, for metrics.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Totals {
    /// An array counts by its tasks, here and in `ended`.
    pub submitted: u64,
    pub started: u64,
    /// By the position of the state in `JobState::ALL`.
    pub ended: Vec<u64>,
    /// Jobs by the time until their first start, in `WAIT_BUCKETS`, and the sum of those times.
    pub waits: Vec<u64>,
    pub waited_ms: u64,
    /// How often a controller has found its state to differ from another's.
    pub mismatches: u64,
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

    pub(crate) fn page(&self) -> EventPage {
        EventPage { events: self.recent.iter().cloned().collect(), next: self.next }
    }

    pub(crate) fn restore(&mut self, EventPage { events, next }: EventPage) {
        (self.recent, self.next) = (events.into(), next);
    }
}

/// Makes `event` one about these tasks of the array that `job` belongs to.
pub fn about_tasks(job: &JobRecord, tasks: String, event: Event) -> Event {
    Event { owner: job.class.user.name.clone(), first_job: job.submission_id(), jobs: 1, tasks, ..event }
}

fn count(counts: &mut Vec<u64>, position: usize, more: u64) {
    counts.resize(counts.len().max(position + 1), 0);
    counts[position] += more;
}

impl State {
    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    /// Makes `event` one about a job, or about the tasks that it stands for.
    pub(crate) fn about(&self, job: &JobRecord, event: Event) -> Event {
        let most = if self.does(Since3::LongListsAreKeptOnce) { SHORT_LIST } else { usize::MAX };
        about_tasks(job, job.array.as_ref().map(|part| part.indices().abridged(most)).unwrap_or_default(), event)
    }

    pub(crate) fn note(&mut self, mut event: Event) {
        (event.number, event.time) = (self.journal.next, self.now());
        // It would be stored as no detail.
        let no_words = Detail::Text { text: String::new() };
        event.detail = self.in_words_if_old_level(event.detail).filter(|detail| *detail != no_words);
        event.detail.iter_mut().for_each(Detail::truncate);
        self.journal.totals.mismatches += u64::from(event.kind == EventKind::ControllerDiffers);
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
    pub(crate) fn note_submission(&mut self, staging: &Staging, user: &str, job: Option<&JobRecord>) {
        self.journal.totals.submitted += staging.tasks;
        self.note(match (staging.total, job) {
            (1, Some(job)) => self.about(job, Event::new(EventKind::JobSubmitted, user, Detail::text(&*job.name))),
            (count, _) => {
                let event = Event::new(EventKind::JobSubmitted, user, Some(Detail::JobCount { count }));
                Event { owner: user.into(), first_job: staging.first_id, jobs: count, ..event }
            }
        });
    }

    pub(crate) fn note_start(&mut self, job: &JobRecord, index: Option<u32>, allocation: &Allocation) {
        let (waited, totals) = (self.now() - job.submitted, &mut self.journal.totals);
        totals.started += 1;
        if job.restarts == 0 {
            count(&mut totals.waits, WAIT_BUCKETS.partition_point(|&bound| bound < waited), 1);
            totals.waited_ms = totals.waited_ms.saturating_add(waited.as_millis() as u64);
        }
        let tasks = index.map(|index| index.to_string()).unwrap_or_default();
        self.note_nodes(allocation.nodes(), about_tasks(job, tasks, Event::new(EventKind::JobStarted, "", None)));
    }

    pub(crate) fn note_end(&mut self, job: &JobRecord, outcome: &Outcome) {
        count(&mut self.journal.totals.ended, outcome.state as usize, job.count());
        let detail = Some(Detail::JobEnded { outcome: outcome.clone() });
        self.note(self.about(job, Event::new(EventKind::JobEnded, "", detail)));
    }
}
