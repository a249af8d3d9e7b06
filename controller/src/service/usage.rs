//! Sums the use within a period.
//!
//! The quarters of an hour that lie inside it come ready summed, by the attempts that ended in them. Only the attempts
//! around its two ends are read one by one, and cut there.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::time::Duration;

use rota_model::{AccountName, Job, Moment, Tally};
use rota_state::{Attempt, QUARTER, Quarter, State, tally_of};

use crate::store::{CLOCK_SLACK, History};

pub fn sum(state: &State, history: &History, period: Range<Moment>, now: Moment) -> io::Result<Vec<Tally>> {
    let inner = next_quarter(period.start)..Quarter::start_for(period.end);
    let (length, mut sums) = (state.header().history_length, Sums::default());
    let open = Some(state.open_quarter()).filter(|open| inner.contains(&open.start));
    for quarter in history.quarters(inner.clone(), length).chain(open.map(Ok)) {
        quarter?.tallies.iter().for_each(|tally| sums.of(&tally.user, &tally.account).add(tally));
    }

    let mut seen = BTreeSet::new();
    for edge in [period.start..inner.start, inner.end..next_quarter(period.end)] {
        let first = history.position_at(edge.start, length)?;
        let last = history.position_at(edge.end + CLOCK_SLACK + CLOCK_SLACK, length)?;
        for stored in history.attempts(first..last).chain(history.attempts_across(edge.end, length)) {
            let (position, job) = stored?;
            if seen.insert(position) {
                sums.cut_ended(&job, &period, &inner);
            }
        }
    }
    state.ledger().attempts().for_each(|attempt| sums.add_running(attempt, &period, now));

    let rows = sums.0.into_iter().map(|((user, account), sum)| Tally { user, account, ..sum });
    Ok(rows.filter(|row| row.attempts > 0).collect())
}

/// The start of a quarter, at or after `moment`.
fn next_quarter(moment: Moment) -> Moment {
    let start = Quarter::start_for(moment);
    if start == moment { start } else { start + QUARTER }
}

/// How long a run lies in the period, if it touches it.
fn overlap(run: Range<Moment>, period: &Range<Moment>) -> Option<Duration> {
    (run.start < period.end && run.end >= period.start).then(|| run.end.min(period.end) - run.start.max(period.start))
}

#[derive(Default)]
struct Sums(BTreeMap<(String, Option<AccountName>), Tally>);

impl Sums {
    fn of(&mut self, user: &str, account: &Option<AccountName>) -> &mut Tally {
        self.0.entry((user.into(), account.clone())).or_default()
    }

    /// An attempt that ended within `summed` has already been counted whole.
    fn cut_ended(&mut self, job: &Job, period: &Range<Moment>, summed: &Range<Moment>) {
        let (Some(allocation), Some(ended)) = (&job.allocation, job.ended) else { return };
        let Some(inside) = overlap(allocation.started..ended, period) else { return };
        let ran = job.run_time(ended).unwrap_or_default();
        let whole = tally_of(allocation, job.usage, job.spec.request.time_limit.length(), ran);
        let sum = self.of(&job.user.name, &job.spec.account);
        sum.add(&whole.clone().prorated(inside, ended - allocation.started));
        if summed.contains(&ended) {
            sum.subtract(&whole);
        }
    }

    fn add_running(&mut self, attempt: &Attempt, period: &Range<Moment>, now: Moment) {
        let started = attempt.allocation.started;
        let (Some(ran), Some(inside)) = (attempt.run_time(now), overlap(started..now, period)) else { return };
        let mut held = tally_of(&attempt.allocation, None, None, ran).prorated(inside, now - started);
        (held.running_cpu_ms, held.running_memory_mib_seconds) = (held.cpu_ms, held.memory_mib_seconds);
        self.of(&attempt.class.user.name, &attempt.class.account).add(&held);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rota_model::{Allocation, BitSet, JobId, JobSpec, Seconds, Share, Uid, User};
    use rota_proto::convert::store;
    use rota_proto::log::history_entry::Entry;
    use rota_proto::log::record::Record;
    use rota_proto::log::{Header, HistoryEntry};
    use rota_state::Restorer;

    use super::*;
    use crate::store::Sled;

    fn minute(minute: u64) -> Moment {
        Moment::EPOCH + Seconds(60 * minute)
    }

    /// A job of one CPU, and the part of a quarter that counts it.
    fn entries(id: u64, run: Range<Moment>) -> [HistoryEntry; 2] {
        let user = User { uid: Uid(1000), gid: 1000, groups: Vec::new(), name: "alice".into() };
        let shares = vec![Share { cpus: BitSet::first_n(1), ..Share::default() }];
        let allocation = Allocation::new("main", run.start, shares);
        let tally = Tally { user: user.name.clone(), ..tally_of(&allocation, None, None, run.end - run.start) };
        let pending = Job::pending(JobId(id), user, JobSpec::default(), run.start);
        let job = Job { allocation: Some(allocation), ended: Some(run.end), ..pending };
        let quarter = Quarter { start: Quarter::start_for(run.end), tallies: vec![tally] };
        [Entry::Job(store(job)), Entry::Quarter(store(quarter))].map(|entry| HistoryEntry {
            ended_ms: run.end.as_millis(),
            entry: Some(entry),
            ..HistoryEntry::default()
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 16, ..rota_model::seeded!() })]

        #[test]
        fn use_is_cut_at_the_ends_of_any_period(
            runs in prop::collection::vec((1..300u64, prop_oneof![0..20u64, 0..300u64]), 40),
            periods in prop::collection::vec((0..400u64, prop_oneof![1..20u64, 1..400u64]), 40),
        ) {
            let mut runs: Vec<_> = runs.into_iter().map(|(start, length)| start..start + length).collect();
            runs.sort_by_key(|run| run.end);
            let dir = tempfile::tempdir().unwrap();
            let history = History::open(&Sled, dir.path(), 0).unwrap();
            let stored = (1..).zip(&runs).flat_map(|(id, run)| entries(id, minute(run.start)..minute(run.end)));
            history.add((0..).zip(stored)).unwrap();
            let mut restorer = Restorer::default();
            restorer.add(Record::Header(Header { history_length: 2 * runs.len() as u64, ..Header::default() })).unwrap();
            let state = restorer.finish().unwrap();

            for (since, until) in periods.into_iter().map(|(since, length)| (since, since + length)) {
                let rows = sum(&state, &history, minute(since)..minute(until), minute(1000)).unwrap();
                let minutes: u64 = runs.iter().map(|run| run.end.min(until).saturating_sub(run.start.max(since))).sum();
                let attempts = runs.iter().filter(|run| run.start < until && run.end >= since).count() as u64;
                prop_assert_eq!(rows.first().map_or((0, 0), |row| (row.cpu_ms, row.attempts)), (minutes * 60_000, attempts));
            }
        }
    }
}
