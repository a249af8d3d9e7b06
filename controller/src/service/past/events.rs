//! The events about one subject, on either side of the moment. They are in the history, or still in the state.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use rota_model::Event;

use super::Past;
use crate::store::Subject;

const MOST_CACHED: usize = 16_384;

/// The events that are kept together with the one of this number. If that has expired, the oldest that are kept.
pub fn read(past: &Past, number: u64) -> io::Result<Vec<Arc<Event>>> {
    let journal = past.state.journal();
    Ok(match past.history().pages(number..journal.archived(), false).next().transpose()? {
        Some(page) => page.events,
        None => journal.recent().cloned().map(Arc::new).collect(),
    })
}

pub struct Events<'a> {
    past: &'a Past,
    /// The number of the first event after the moment.
    first_later: u64,
    /// The numbers of those that the history does not have yet, by the hash of each subject.
    recent: HashMap<u64, Vec<u64>>,
    cache: RefCell<BTreeMap<u64, Arc<Event>>>,
}

impl<'a> Events<'a> {
    pub fn new(past: &'a Past) -> io::Result<Self> {
        let journal = past.state.journal();
        let mut first_later = past.history().event_at(past.at, journal.archived())?;
        while first_later < journal.next() {
            let events = read(past, first_later)?;
            let later = events.iter().find(|event| event.time > past.at);
            first_later = later.map(|it| it.number).or(events.last().map(|it| it.number + 1)).unwrap_or(journal.next());
            if later.is_some() {
                break;
            }
        }
        let mut recent = HashMap::<_, Vec<_>>::new();
        for event in journal.recent() {
            Subject::all_of(event)
                .iter()
                .for_each(|subject| recent.entry(subject.hash()).or_default().push(event.number));
        }
        Ok(Self { past, first_later, recent, cache: RefCell::default() })
    }

    pub fn last_before(&self, subject: &Subject) -> io::Result<Option<Arc<Event>>> {
        let below = self.first_later.min(self.past.state.journal().archived());
        match self.recent_numbers(subject, 0..self.first_later).last() {
            Some(number) => self.get(number),
            None => self.past.history().last_event_about(subject, below)?.map_or(Ok(None), |number| self.get(number)),
        }
    }

    pub fn first_after(&self, subject: &Subject) -> io::Result<Option<Arc<Event>>> {
        self.among(subject, self.first_later..u64::MAX).next().transpose()
    }

    /// Oldest first.
    pub fn all_before(&self, subject: &Subject) -> io::Result<Vec<Arc<Event>>> {
        self.among(subject, 0..self.first_later).collect()
    }

    pub fn all_after(&self, subject: &Subject) -> io::Result<Vec<Arc<Event>>> {
        self.among(subject, self.first_later..u64::MAX).collect()
    }

    fn among(&self, subject: &Subject, numbers: Range<u64>) -> impl Iterator<Item = io::Result<Arc<Event>>> {
        let archived = numbers.start..numbers.end.min(self.past.state.journal().archived());
        let numbers =
            self.past.history().events_about(subject, archived).chain(self.recent_numbers(subject, numbers).map(Ok));
        numbers.filter_map(|number| number.and_then(|number| self.get(number)).transpose())
    }

    fn recent_numbers(&self, subject: &Subject, among: Range<u64>) -> impl Iterator<Item = u64> {
        self.recent.get(&subject.hash()).into_iter().flatten().copied().filter(move |number| among.contains(number))
    }

    /// `None` if it has just expired.
    fn get(&self, number: u64) -> io::Result<Option<Arc<Event>>> {
        let mut cache = self.cache.borrow_mut();
        if !cache.contains_key(&number) {
            if cache.len() > MOST_CACHED {
                cache.clear();
            }
            cache.extend(read(self.past, number)?.into_iter().map(|event| (event.number, event)));
        }
        Ok(cache.get(&number).cloned())
    }
}
