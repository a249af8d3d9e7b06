//! What each released level has stored still opens, whole. `tests/upgrade/record` wrote the files.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use prost::Message;
use ring::digest::{Context, SHA256};
use rota_model::{Job, Moment};
use rota_proto::LEVELS;
use rota_proto::log::{HistoryEntry, Record, history_entry::Entry};

use super::{backup, founding};

/// The jobs and nodes in words, and a hash of every record.
fn describe(backup: &Path, scratch: &Path) -> (String, String) {
    let (mut lines, mut hash) = (Vec::new(), Context::new(&SHA256));
    let line = |job: &Job| format!("job {} {}: {}", job.label(), job.spec.name, job.state.name());
    let (header, state) = backup::read(backup, scratch, |piece| {
        for entry in &piece.entries {
            let entry = HistoryEntry::decode(&entry[..])?;
            hash.update(&entry.encode_to_vec());
            if let Some(Entry::Job(job)) = entry.entry {
                lines.push(line(&job.try_into()?));
            }
        }
        Ok(())
    })
    .unwrap();
    assert_eq!(state.check(), Ok(()));
    state.records().for_each(|record| hash.update(&Record { record: Some(record) }.encode_to_vec()));
    lines.extend(state.jobs().map(|job| line(&state.show(job))));
    let nodes = state.show_nodes(Moment::from_millis(header.taken_ms)).nodes;
    lines.extend(nodes.iter().map(|node| format!("node {}: {}", node.name, node.state())));
    lines.push(format!("level {}, digest {:016x}\n{:?}\n", state.header().level, state.header().digest, hash.finish()));
    (header.cluster_id, lines.join("\n"))
}

#[track_caller]
fn expect(path: &Path, state: &str) {
    // Once written, it never changes.
    if !path.exists() && std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, state).unwrap();
    }
    assert_eq!(state, fs::read_to_string(path).unwrap(), "{}", path.display());
}

#[test]
fn every_levels_backup_and_data_folder_give_the_state_that_they_gave() {
    for level in 1..=*LEVELS.end() {
        let kept = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../tests/upgrade/level-{level}"));
        let scratch = tempfile::tempdir().unwrap();
        let (scratch, data) = (scratch.path(), scratch.path().join("data"));
        let (cluster_id, state) = describe(&kept.join("backup"), scratch);
        expect(&kept.join("backup.txt"), &state);

        let mut unpack = Command::new("tar");
        assert!(unpack.arg("-xzf").arg(kept.join("data.tar.gz")).current_dir(scratch).status().unwrap().success());
        founding::open(&data, &cluster_id).unwrap();
        // This loads the snapshot and applies the log, so it also shows that the level's commands act as they did.
        backup::write_from(&data, scratch, &mut File::create(scratch.join("replayed")).unwrap()).unwrap();
        expect(&kept.join("data.txt"), &describe(&scratch.join("replayed"), scratch).1);
    }
}
