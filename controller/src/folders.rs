//! The three ways in which a controller's data folder begins: founding, joining, and restoring a backup.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use rota_model::{Config, JobId, Moment, Rotation, RotationPhase};
use rota_proto::log::{self, Found, LogId, Membership, SnapshotHeader, Voters};
use rota_proto::{Controller, LEVELS};

use crate::store::founding::{self, FORMAT};
use crate::store::{History, Sled, Snapshots, backup};

/// Ids are skipped as if the lost cluster had taken this many jobs a second, and a million more.
const IDS_PER_SECOND: u64 = 1000;
const SPARE_IDS: u64 = 1_000_000;

/// What every first member of a cluster must be given alike.
pub struct Founding {
    pub cluster_id: String,
    pub controllers: Vec<Controller>,
    pub config: Config,
    pub level: u32,
}

/// What every first member of a new epoch must be given alike.
pub struct Restoring<'a> {
    pub backup: &'a Path,
    pub cluster_id: &'a str,
    pub controllers: &'a [Controller],
    /// The certificate of the authority that signs for the new controllers, as PEM.
    pub authority: &'a str,
    pub now_ms: u64,
    /// In place of an estimate.
    pub next_job_id: Option<u64>,
}

pub struct Restored {
    pub taken_ms: u64,
    pub next_job_id: u64,
    pub pending: usize,
    pub running: usize,
}

pub fn found(dir: &Path, Founding { cluster_id, controllers, config, level }: Founding) -> Result<()> {
    ensure!(!controllers.is_empty(), "a cluster needs a controller");
    ensure!(LEVELS.contains(&level), "this version has no feature level {level}");
    config.validate().map_err(|cause| anyhow!(cause))?;
    let found = Found { cluster_id, level, format: FORMAT, config: Some(config.into()), ..Found::default() };
    founding::create(dir, &log::Founding { found: Some(found), controllers, member_id: 0 })
}

/// The controller will wait, without a vote, until an administrator adds it.
pub fn prepare_to_join(dir: &Path, cluster_id: &str) -> Result<()> {
    // Founders' ids, which follow from the epoch, never have this bit.
    begin(dir, cluster_id, rand::random::<u64>() | 1 << 63)
}

/// Writes a backup of what a stopped controller has, and changes nothing there. `scratch` needs room for a copy.
pub fn back_up(dir: &Path, cluster_id: &str, scratch: &Path, file: &mut impl std::io::Write) -> Result<()> {
    let _lock = founding::open(dir, cluster_id)?;
    backup::write_from(dir, scratch, file)
}

/// For the controller at `position`. If it fails, `dir` is to be thrown away.
pub fn restore(dir: &Path, position: usize, restoring: &Restoring) -> Result<Restored> {
    let Restoring { backup, cluster_id, controllers, authority, now_ms, next_job_id } = *restoring;
    let epoch = now_ms;
    let id_of = |position: usize| (epoch << 8) + position as u64 + 1;
    begin(dir, cluster_id, id_of(position))?;
    let history = History::open(&Sled, dir, 0)?;
    let (header, mut state) = backup::read(backup, dir, |piece| history.add_piece(piece))?;
    history.sync()?;

    let (shown, last) = (backup.display(), state.header().last_job_id.0);
    ensure!(header.cluster_id == cluster_id, "{shown} is of cluster {}, and not of {cluster_id}", header.cluster_id);
    ensure!(now_ms > header.taken_ms.max(state.header().epoch), "{shown} is from the future; set this host's clock");
    let is_replaced = |it: &Rotation| it.old_authority == authority && it.phase == RotationPhase::Finished;
    ensure!(
        !state.rotation().is_some_and(is_replaced),
        "the folder `ca` is from before the authority was rotated; put a controller's ca.pem and ca.key into it"
    );
    let estimate = last + SPARE_IDS + (now_ms - header.taken_ms) / 1000 * IDS_PER_SECOND;
    let next_job_id = next_job_id.unwrap_or(estimate.next_multiple_of(SPARE_IDS));
    ensure!(next_job_id > last, "the backup has job ids up to {last}");
    state.begin_epoch(Moment::from_millis(epoch), JobId(next_job_id - 1));

    let members: std::collections::BTreeMap<_, _> = (0..).map(id_of).zip(controllers.iter().cloned()).collect();
    let membership = Membership { configs: vec![Voters { ids: members.keys().copied().collect() }], members };
    let first = Some(LogId::default());
    Snapshots::in_dir(dir)
        .save(&SnapshotHeader { last: first, membership_id: first, membership: Some(membership) }, &state)?;
    let running = state.jobs().filter(|job| job.is_running()).count();
    Ok(Restored { taken_ms: header.taken_ms, next_job_id, pending: state.jobs().count() - running, running })
}

fn begin(dir: &Path, cluster_id: &str, member_id: u64) -> Result<()> {
    let found = Found { cluster_id: cluster_id.into(), format: FORMAT, ..Found::default() };
    founding::create(dir, &log::Founding { found: Some(found), controllers: Vec::new(), member_id })
}
