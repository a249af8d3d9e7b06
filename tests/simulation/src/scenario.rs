//! One run: a cluster is founded, suffers faults under load, heals, and must finish all its work.

use std::cell::Cell;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Result, ensure};

use crate::faults::Faults;
use crate::host::{Host, USERS};
use crate::network;
use crate::seeded::{self, now_ms, pick, within};
use crate::users::Users;
use crate::world::{DEADLINE_MS, World};

/// Many short runs try more mixes of faults than a few long ones.
const FAULTS_MS: [u64; 4] = [2000, 3000, 5000, 10_000];
/// An election and a job's whole life take about a dozen syncs in a row.
const SYNCS_FOR_A_FAILOVER: u64 = 40;

pub fn play(dir: &Path) -> Result<String> {
    rota_transport::replace_network(network::dial);
    let mut world = World::found(dir)?;
    let (login, checker) = (world.credentials[&USERS].clone(), world.checker.clone());
    let users = world.finish(world.spawn(async move { Users::sign_in(&login, checker).await }))??;

    let (mut faults, until_ms) = (Faults::new(users.clone()), now_ms() + pick(&FAULTS_MS));
    let busy = Rc::new(Cell::new(3));
    for user in 0..busy.get() {
        let (work, busy, checker) = (users.clone().work(user, until_ms), busy.clone(), world.checker.clone());
        world.spawn(async move {
            work.await.unwrap_or_else(|error| checker.fail(format!("user {user}: {error:#}")));
            busy.set(busy.get() - 1);
        });
    }
    while now_ms() < until_ms || busy.get() > 0 || faults.is_changing_members() {
        faults.act(&mut world, now_ms() < until_ms)?;
        world.tick()?;
    }
    world.finish(world.spawn(users.clone().await_the_end()))??;
    if seeded::one_in(4) {
        fail_over_on_slow_disks(&mut world, users)?;
    }
    Ok(world.checker.summary(faults.count))
}

/// Neither the disks nor the leader come back, and a job must run all the same.
fn fail_over_on_slow_disks(world: &mut World, users: Users) -> Result<()> {
    let slowest_ms = pick(&[100, 250, 600, 1500]);
    tracing::warn!(slowest_ms, "all disks turn slow, and the leader dies");
    world.disks.values().for_each(|disk| disk.wear_out(within(slowest_ms / 2..slowest_ms)));
    let asking = users.clone();
    let leader = world.finish(world.spawn(async move { asking.leader().await }))?;
    world.crash(leader.and_then(|name| Host::named(&name)).unwrap_or(world.controllers[0]), DEADLINE_MS);

    let (job, limit_ms) = (world.spawn(users.run_one_job()), now_ms() + 10_000 + SYNCS_FOR_A_FAILOVER * slowest_ms);
    while !job.is_finished() {
        ensure!(now_ms() < limit_ms, "no job runs while syncs take up to {slowest_ms} ms");
        world.tick()?;
    }
    world.finish(job)?
}
