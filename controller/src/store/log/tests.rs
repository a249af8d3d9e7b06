//! The log comes back whole from a crash, in either form, and damage is found and named.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rota_proto::log::entry::Payload;
use rota_proto::log::{Ballot, Entry, LogEntry};
use tempfile::TempDir;

use super::Log;
use crate::store::Sled;
use crate::store::disk::Disk;
use crate::store::tests::{copy, folder, id};

const VOTE: Ballot = Ballot { term: 2, leader: 1, committed: true };

fn sled() -> Arc<dyn Disk> {
    Arc::new(Sled)
}

fn entry(index: u64, bytes: usize) -> Entry {
    let commands = vec![vec![index as u8; bytes].into()];
    Entry { id: Some(id(index)), payload: Some(Payload::Commands(LogEntry { time_ms: index, commands })) }
}

async fn append(log: &Log, entries: Vec<Entry>) {
    let (synced, result) = tokio::sync::oneshot::channel();
    log.append(entries, |result| drop(synced.send(result))).await.unwrap();
    result.await.unwrap().unwrap();
}

fn all(log: &Log) -> Vec<Entry> {
    log.entries(0..u64::MAX, usize::MAX).unwrap()
}

async fn in_segments() -> (TempDir, Log) {
    let dir = folder();
    let log = Log::open(&sled(), dir.path()).unwrap();
    log.save_vote(VOTE).await.unwrap();
    log.move_to_segments().await.unwrap();
    (dir, log)
}

fn segments(dir: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(dir.join("log")).unwrap().map(|file| file.unwrap().path()).collect();
    files.sort();
    files
}

fn refusal(dir: &Path) -> String {
    Log::open(&sled(), dir).err().unwrap().to_string()
}

#[tokio::test]
async fn large_entries_survive_a_crash_and_stay_out_of_blob_files() {
    let dir = folder();
    let log = Log::open(&sled(), dir.path()).unwrap();
    let entries: Vec<_> = (0..6).map(|index| entry(index, 3 << 20)).collect();
    append(&log, entries.clone()).await;
    log.truncate_after(Some(id(4))).await.unwrap();
    append(&log, vec![entry(5, 10)]).await;

    let crashed = copy(dir.path());
    let read = Log::open(&sled(), crashed.path()).unwrap().entries(0..u64::MAX, usize::MAX).unwrap();
    assert!(read[..5] == entries[..5] && read[5..] == [entry(5, 10)]);
    assert_eq!(fs::read_dir(dir.path().join("raft/blobs")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_log_that_lost_its_tail_or_its_vote_is_refused() {
    let dir = folder();
    let log = Log::open(&sled(), dir.path()).unwrap();
    append(&log, vec![entry(0, 10)]).await;
    let refusal_of = |older: TempDir| {
        fs::copy(dir.path().join("mark"), older.path().join("mark")).unwrap();
        Log::open(&sled(), older.path()).err().unwrap().to_string()
    };

    let older = copy(dir.path());
    append(&log, vec![entry(1, 10)]).await;
    assert!(refusal_of(older).contains("raft/db is damaged (it ends at entry 1, and had reached 2)"));
    let older = copy(dir.path());
    log.save_vote(Ballot { term: 2, leader: 1, committed: false }).await.unwrap();
    assert!(refusal_of(older).contains("it has lost its latest vote"));
}

#[tokio::test]
async fn no_flipped_byte_changes_the_log_unnoticed() {
    let dir = folder();
    let log = Log::open(&sled(), dir.path()).unwrap();
    let entries: Vec<_> = (0..50).map(|index| entry(index, 100)).collect();
    for entry in &entries {
        append(&log, vec![entry.clone()]).await;
    }
    let used = fs::read(dir.path().join("raft/db")).unwrap().iter().rposition(|&byte| byte != 0).unwrap();
    let mut refused = 0;
    for offset in (0..used).step_by(used / 12) {
        let damaged = copy(dir.path());
        let mut bytes = fs::read(damaged.path().join("raft/db")).unwrap();
        bytes[offset] ^= 0x10;
        fs::write(damaged.path().join("raft/db"), bytes).unwrap();
        match Log::open(&sled(), damaged.path()) {
            Ok(log) => assert!(log.entries(0..u64::MAX, usize::MAX).unwrap() == entries),
            Err(error) => {
                assert!(error.to_string().contains("raft/db is damaged"), "{error}");
                refused += 1;
            }
        }
    }
    assert!(refused > 0);
}

#[tokio::test]
async fn a_log_moves_to_segments_whole_wherever_a_crash_stops_it() {
    let dir = folder();
    let log = Log::open(&sled(), dir.path()).unwrap();
    let entries: Vec<_> = (0..50).map(|index| entry(index, 100)).collect();
    log.save_vote(VOTE).await.unwrap();
    append(&log, entries.clone()).await;
    log.purge_through(id(9)).await.unwrap();
    append(&log, Vec::new()).await;
    let (before_the_mark, after_the_mark) = (copy(dir.path()), copy(dir.path()));
    log.move_to_segments().await.unwrap();
    for crashed in [&before_the_mark, &after_the_mark] {
        fs::rename(copy(&dir.path().join("log")).keep(), crashed.path().join("log")).unwrap();
    }
    fs::copy(dir.path().join("mark"), after_the_mark.path().join("mark")).unwrap();

    for crashed in [before_the_mark, after_the_mark, copy(dir.path())] {
        let log = Log::open(&sled(), crashed.path()).unwrap();
        log.move_to_segments().await.unwrap();
        assert_eq!((log.vote(), log.purged(), log.last().unwrap()), (Some(VOTE), Some(id(9)), Some(id(49))));
        assert!(all(&log) == entries[10..] && !crashed.path().join("raft").exists());
    }
}

#[tokio::test]
async fn segments_are_removed_once_purged_and_the_vote_outlives_them() {
    let (dir, log) = in_segments().await;
    let mut entries: Vec<_> = (0..12).map(|index| entry(index, 4 << 20)).collect();
    for entry in &entries {
        append(&log, vec![entry.clone()]).await;
    }
    log.truncate_after(Some(id(6))).await.unwrap();
    entries.splice(7.., [entry(7, 10)]);
    append(&log, vec![entry(7, 10)]).await;
    assert!(all(&log) == entries && segments(dir.path()).len() == 4);
    for lost in 0..4 {
        let damaged = copy(dir.path());
        fs::remove_file(&segments(damaged.path())[lost]).unwrap();
        assert!(refusal(damaged.path()).contains(" is damaged ("));
    }

    log.purge_through(id(5)).await.unwrap();
    // Space is won back after a sync, and so before the next ends.
    append(&log, Vec::new()).await;
    append(&log, Vec::new()).await;
    assert_eq!(segments(dir.path()).len(), 3);
    let crashed = copy(dir.path());
    let log = Log::open(&sled(), crashed.path()).unwrap();
    assert!(all(&log) == entries[6..] && log.vote() == Some(VOTE));
}

#[tokio::test]
async fn any_part_of_an_unsynced_write_may_be_lost_and_the_rest_stays_dead() {
    let (dir, log) = in_segments().await;
    let entries: Vec<_> = (0..5).map(|index| entry(index, 1000)).collect();
    append(&log, entries[..1].to_vec()).await;
    let before = copy(dir.path());
    append(&log, entries[1..].to_vec()).await;
    let [old, new] = [&before, &dir].map(|dir| fs::read(&segments(dir.path())[0]).unwrap());

    for (lost, kept) in [(1024..1536, 1), (2560..3072, 2), (4608..5120, 4), (8192..8704, 5)] {
        let (crashed, mut torn) = (copy(before.path()), new.clone());
        torn[lost.clone()].copy_from_slice(&old[lost]);
        fs::write(&segments(crashed.path())[0], torn).unwrap();
        let log = Log::open(&sled(), crashed.path()).unwrap();
        assert!(all(&log) == entries[..kept]);
        // It takes just the room of the one that was torn.
        append(&log, vec![entry(kept as u64, 1000)]).await;
        assert_eq!(all(&Log::open(&sled(), copy(crashed.path()).path()).unwrap()).len(), kept + 1);
    }
}

#[tokio::test]
async fn every_flipped_byte_of_a_segment_is_noticed() {
    let (dir, log) = in_segments().await;
    append(&log, vec![entry(0, 5), entry(1, 5), entry(2, 5)]).await;
    log.truncate_after(Some(id(1))).await.unwrap();
    append(&log, vec![entry(2, 6)]).await;
    let path = &segments(dir.path())[0];
    let mut whole = fs::read(path).unwrap();
    whole.truncate(whole.iter().rposition(|&byte| byte != 0).unwrap() + 1);
    for offset in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[offset] ^= 0x10;
        for bytes in [&flipped, &whole[..offset]] {
            fs::write(path, bytes).unwrap();
            assert!(refusal(dir.path()).contains("log/00000000000000000000 is damaged"));
        }
    }
}
