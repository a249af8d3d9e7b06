//! What is stored comes back whole, and damage is found and named.

use std::fs;
use std::ops::Range;
use std::path::Path;

use prost::Message;
use rota_model::{
    Allocation, ArrayPart, ArrayTasks, Event, EventKind, Job, JobId, JobSpec, Moment, Seconds, Uid, User,
};
use rota_proto::EventList;
use rota_proto::log::{Founding, HistoryEntry, HistoryPiece, LogId, Quarter, SnapshotHeader, history_entry};
use rota_state::State;
use tempfile::TempDir;

use super::database::{Batch, Database};
use super::history_index::entry_keys;
use super::{History, Sled, Snapshots, Subject, founding};

pub fn folder() -> TempDir {
    let dir = TempDir::new().unwrap();
    founding::create(dir.path(), &Founding::default()).unwrap();
    dir
}

pub fn id(index: u64) -> LogId {
    LogId { term: 1, leader: 1, index }
}

/// The files as a crash at this moment would leave them.
pub fn copy(from: &Path) -> TempDir {
    let to = TempDir::new().unwrap();
    assert!(std::process::Command::new("cp").arg("-rT").args([from, to.path()]).status().unwrap().success());
    to
}

#[test]
fn a_snapshot_with_a_flipped_or_missing_byte_is_refused() {
    let dir = folder();
    let (snapshots, path) = (Snapshots::in_dir(dir.path()), dir.path().join("snapshot"));
    snapshots.save(&SnapshotHeader { last: Some(id(7)), ..Default::default() }, &State::default()).unwrap();
    let whole = fs::read(&path).unwrap();
    for offset in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[offset] ^= 1;
        for bytes in [&flipped, &whole[..offset]] {
            fs::write(&path, bytes).unwrap();
            assert!(snapshots.load().unwrap_err().to_string().contains("snapshot is damaged"));
        }
    }
}

#[test]
fn an_older_snapshot_never_replaces_a_newer() {
    let dir = folder();
    let snapshots = Snapshots::in_dir(dir.path());
    for index in [9, 4] {
        snapshots.save(&SnapshotHeader { last: Some(id(index)), ..Default::default() }, &State::default()).unwrap();
    }
    assert_eq!(snapshots.load().unwrap().unwrap().0.last, Some(id(9)));
}

fn hour(hour: u64) -> Moment {
    Moment::EPOCH + Seconds(3600 * hour)
}

fn ended_at(time: Moment, entry: history_entry::Entry) -> HistoryEntry {
    HistoryEntry { ended_ms: time.as_millis(), entry: Some(entry), ..HistoryEntry::default() }
}

fn job_of_root(id: u64) -> Job {
    let root = User { uid: Uid::ROOT, gid: 0, groups: Vec::new(), name: "root".into() };
    Job::pending(JobId(id), root, JobSpec::default(), Moment::EPOCH)
}

#[test]
fn the_history_is_found_by_id_array_and_time_until_it_expires() {
    let dir = folder();
    let history = History::open(&Sled, dir.path(), 0).unwrap();
    let task = |position: u64| {
        let array = Some(ArrayPart { array_id: JobId(position % 2), tasks: ArrayTasks::One(0) });
        let job = Job { array, ..job_of_root(100 + position) };
        (position, ended_at(hour(position), history_entry::Entry::Job(job.into())))
    };
    // Batches differ after a restart, and overlap what is stored.
    [0..3, 1..4, 4..9, 9..10].into_iter().for_each(|positions| history.add(positions.map(task)).unwrap());
    assert_eq!(
        [99, 100, 105, 109, 110].map(|id| history.job(JobId(id), 10).unwrap().map(|job| job.id.0 - 100)),
        [None, Some(0), Some(5), Some(9), None]
    );
    assert_eq!([0, 1].map(|uid| history.attempts_of(Uid(uid), 2..7).count()), [5, 0]);
    let odd = || history.tasks(JobId(1), 0..8).map(|stored| stored.unwrap().1.id.0).collect::<Vec<_>>();
    assert_eq!((odd(), history.position_at(hour(4), 10).unwrap()), (vec![101, 103, 105, 107], 4));
    assert_eq!([7, 8].map(|length| history.job(JobId(107), length).unwrap().is_some()), [false, true]);

    history.expire(hour(4), 10).unwrap();
    assert_eq!((odd(), history.job(JobId(103), 10).unwrap()), (vec![105, 107], None));
    history.expire(Moment::NEVER, 10).unwrap();
    history.sync().unwrap();
    assert!(History::open(&Sled, copy(dir.path()).path(), 10).is_ok());
    assert!(History::open(&Sled, copy(dir.path()).path(), 11).is_err());
}

#[test]
fn spans_that_the_last_release_has_stored_are_indexed_when_the_history_opens() {
    let dir = folder();
    let allocation = Allocation::new("main", hour(1), Vec::new());
    let job = Job { allocation: Some(allocation), ended: Some(hour(9)), ..job_of_root(1) };
    let entries = vec![ended_at(hour(9), history_entry::Entry::Job(job.into())).encode_to_vec()];
    let (database, mut batch) = (Database::open(&Sled, &dir.path().join("history")).unwrap(), Batch::default());
    batch.put(entry_keys(0..1).start, &HistoryPiece { first_position: 0, entries }).unwrap();
    database.write(batch).and_then(|()| database.sync()).unwrap();

    let later = copy(dir.path());
    let history = History::open(&Sled, later.path(), 1).unwrap();
    assert_eq!([1, 2, 9, 10].map(|at| history.attempts_across(hour(at), 1).count()), [0, 1, 1, 0]);
    assert_eq!([0, 9].map(|at| history.unfinished_at(hour(at), 1).unwrap().len()), [1, 1]);
}

#[test]
fn the_jobs_of_a_moment_are_found_without_reading_the_others() {
    let dir = folder();
    let history = History::open(&Sled, dir.path(), 0).unwrap();
    // One ends every hour, after two of waiting and one of running. Number 900 has waited from the beginning.
    for id in 0..1000 {
        let started = hour(id + 2);
        let allocation = Some(Allocation::new("main", started, Vec::new()));
        let submitted = hour(if id == 900 { 0 } else { id });
        let job = Job { submitted, allocation, ended: Some(hour(id + 3)), ..job_of_root(id) };
        history.add([(id, ended_at(hour(id + 3), history_entry::Entry::Job(job.into())))]).unwrap();
    }
    let moment = hour(100) + Seconds(1000);
    let positions = |found: std::io::Result<Vec<Range<u64>>>| Vec::from_iter(found.unwrap().into_iter().flatten());
    assert_eq!(positions(history.running_at(moment, 1000)), [98]);
    // The index knows lengths only within a factor of two, so it also gives two that were submitted later.
    assert_eq!(positions(history.unfinished_at(moment, 1000)), [98, 99, 100, 101, 102, 900]);
    assert_eq!(positions(history.unfinished_at(moment, 100)), [98, 99]);

    assert_eq!(history.expired_before(1000).unwrap(), None);
    history.expire(hour(500), 1000).unwrap();
    assert_eq!(history.expired_before(1000).unwrap(), Some(hour(500)));
    assert_eq!(positions(history.unfinished_at(moment, 1000)), [900]);
}

#[test]
fn a_job_that_runs_again_leaves_its_neighbours_and_earlier_readers_as_they_were() {
    let dir = folder();
    let history = History::open(&Sled, dir.path(), 0).unwrap();
    let end = |id, restarts| history_entry::Entry::Job(Job { restarts, ..job_of_root(id) }.into());
    let rerun = history_entry::Entry::Rerun(rota_proto::AttemptId { job: 2, attempt: 0 });
    for (position, entry) in (0..).zip([end(1, 0), end(2, 0), end(3, 0), rerun, end(2, 1)]) {
        let entry = HistoryEntry { script: vec![1; 32], environment: vec![2; 32], ..ended_at(hour(position), entry) };
        history.add([(position, entry)]).unwrap();
    }
    history.sync().unwrap();
    let copy = copy(dir.path());
    let history = History::open(&Sled, copy.path(), 5).unwrap();
    let restarts = |id, length| history.job(JobId(id), length).unwrap().map(|job| job.restarts);
    assert_eq!([3, 4, 5].map(|length| restarts(2, length)), [Some(0), None, Some(1)]);
    assert_eq!([1, 3].map(|id| restarts(id, 5)), [Some(0); 2]);
    assert_eq!(history.jobs(0..5).map(|it| it.unwrap().1.id.0).collect::<Vec<_>>(), [1, 3, 2]);

    history.expire(hour(3), 5).unwrap();
    assert_eq!((restarts(2, 5), history.file_hashes(JobId(2), 5).unwrap()), (Some(1), Some([[1; 32], [2; 32]])));
}

#[test]
fn the_last_attempts_of_a_job_are_found_however_they_share_pieces() {
    for per_piece in [1, 2, 7, 30] {
        let dir = folder();
        let history = History::open(&Sled, dir.path(), 0).unwrap();
        let attempt = |restarts| {
            let job = Job { restarts, was_requeued: true, ..job_of_root(1) };
            (u64::from(restarts), ended_at(hour(0), history_entry::Entry::EarlierAttempt(job.into())))
        };
        Vec::from_iter((0..30).map(attempt)).chunks(per_piece).for_each(|piece| history.add(piece.to_vec()).unwrap());
        let before = |attempt, count| {
            let found = history.attempts_before(rota_model::AttemptId { job: JobId(1), attempt }, count, 30).unwrap();
            Vec::from_iter(found.iter().map(|job| job.restarts))
        };
        assert_eq!([before(30, 3), before(29, 3)], [[27, 28, 29], [26, 27, 28]]);
        assert_eq!(before(30, 99), Vec::from_iter(0..30));
    }
}

#[test]
fn events_and_use_are_found_by_time_and_kind_until_they_expire() {
    let dir = folder();
    let history = History::open(&Sled, dir.path(), 0).unwrap();
    let of_hour = |at: u64| {
        let kind = if at == 6 { EventKind::NodeLost } else { EventKind::JobEnded };
        let event =
            |number| Event { number, time: hour(at), nodes: "n[1-2]".into(), ..Event::new(kind, "", None) }.into();
        let page = EventList { events: (3 * at..3 * at + 3).map(event).collect(), next: 3 * at + 3 };
        let quarter = Quarter { start_ms: hour(at).as_millis(), tallies: Vec::new() };
        [history_entry::Entry::Events(page), history_entry::Entry::Quarter(quarter)]
            .map(|entry| ended_at(hour(at), entry))
    };
    (0..10).for_each(|at| history.add((2 * at..).zip(of_hour(at))).unwrap());
    let pages = |numbers, notable| history.pages(numbers, notable).map(|it| it.unwrap().next).collect::<Vec<_>>();
    let hours = |length| {
        let quarters = history.quarters(hour(2)..hour(6), length);
        quarters.map(|it| it.unwrap().start.as_secs() / 3600).collect::<Vec<_>>()
    };
    assert_eq!([0, 4, 20].map(|at| history.event_at(hour(at), 30).unwrap()), [0, 12, 30]);
    assert_eq!((pages(4..12, false), pages(0..30, true)), (vec![6, 9, 12], vec![21]));
    assert_eq!((hours(20), hours(8)), (vec![2, 3, 4, 5], vec![2, 3]));
    let last_of_n2 = |below| history.last_event_about(&Subject::Liveness("n2".into()), below).unwrap();
    assert_eq!([18, 20, 30].map(last_of_n2), [None, Some(19), Some(20)]);

    history.expire(hour(4), 20).unwrap();
    assert_eq!((pages(0..18, false), hours(20)), (vec![15, 18], vec![4, 5]));
    history.expire(hour(8), 20).unwrap();
    assert_eq!(last_of_n2(30), None);
}
