//! The faults. Each ends by itself, and they overlap freely: at times no controller is up.

use std::cell::Cell;
use std::rc::Rc;

use anyhow::Result;
use rota_proto::change_members_request::Action;
use tokio::task::JoinHandle;

use crate::host::{Host, NODES, USERS};
use crate::network;
use crate::seeded::{now_ms, one_in, pick, within};
use crate::users::Users;
use crate::world::{World, controller};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Crash,
    PowerCut,
    PowerCutForAll,
    Freeze,
    Isolation,
    OneWayCut,
    Split,
    Reset,
    PacketLoss,
    SlowDisk,
    ClockJump,
    /// The leader sleeps through an election, and wakes where only the nodes reach it.
    Zombie,
    FaultyScheduler,
    Transfer,
    Replacement,
    Removal,
    /// Not a fault, but the others must not make two owners of it.
    Loan,
}

use Fault::*;
const FAULTS: [Fault; 17] = [
    Crash,
    PowerCut,
    PowerCutForAll,
    Freeze,
    Isolation,
    OneWayCut,
    Split,
    Reset,
    PacketLoss,
    SlowDisk,
    ClockJump,
    Zombie,
    FaultyScheduler,
    Transfer,
    Replacement,
    Removal,
    Loan,
];

pub struct Faults {
    pub count: u64,
    users: Users,
    /// Each run has only some kinds, so that rare combinations come up.
    kinds: Vec<Fault>,
    longest_gap_ms: u64,
    next_ms: u64,
    leader: Rc<Cell<Option<Host>>>,
    zombie: Option<(Host, u64)>,
    /// The administrator's work in hand, and a controller to add again after it.
    change: Option<(JoinHandle<()>, Option<Host>)>,
}

impl Faults {
    pub fn new(users: Users) -> Self {
        let kinds = FAULTS.into_iter().filter(|_| one_in(2)).chain([pick(&FAULTS)]).collect();
        let longest_gap_ms = pick(&[600, 1500, 4000]);
        Self {
            count: 0,
            users,
            kinds,
            longest_gap_ms,
            next_ms: now_ms() + 500,
            leader: Rc::default(),
            zombie: None,
            change: None,
        }
    }

    pub fn is_changing_members(&self) -> bool {
        self.change.is_some()
    }

    pub fn act(&mut self, world: &mut World, begins_more: bool) -> Result<()> {
        if let Some((_, Some(removed))) = self.change.take_if(|(work, _)| work.is_finished()) {
            world.wipe(removed)?;
            self.administer(world, Action::Add(controller(removed)), None);
        }
        if let Some((zombie, _)) = self.zombie.take_if(|(_, wakes_ms)| *wakes_ms <= now_ms()) {
            for &other in world.controllers.iter().filter(|&&other| other != zombie) {
                NODES.into_iter().chain([zombie]).for_each(|host| sever(host, other, 3000));
            }
            NODES.into_iter().for_each(network::reset_connections);
        }
        if begins_more && now_ms() + 100 == self.next_ms.next_multiple_of(5) {
            let (users, leader) = (self.users.clone(), self.leader.clone());
            world.spawn(async move {
                users.leader().await.and_then(|name| Host::named(&name)).inspect(|&it| leader.set(Some(it)))
            });
        }
        if begins_more && now_ms() >= self.next_ms {
            self.next_ms = now_ms() + within(110..self.longest_gap_ms);
            self.count += 1;
            self.begin(world, pick(&self.kinds))?;
        }
        Ok(())
    }

    fn begin(&mut self, world: &mut World, fault: Fault) -> Result<()> {
        let daemons = [&world.controllers[..], &NODES].concat();
        let leader = self.leader.get().unwrap_or(world.controllers[0]);
        let member = if one_in(2) { leader } else { pick(&world.controllers) };
        let (host, ms) = (if one_in(3) { pick(&NODES) } else { member }, within(10..pick(&[300, 2000, 5000])));
        tracing::warn!(?fault, ?host, ?member, ms, "fault");
        match fault {
            Crash => world.crash(host, ms),
            PowerCut => cut_power(world, host, ms),
            PowerCutForAll => {
                world.controllers.clone().into_iter().for_each(|host| cut_power(world, host, within(0..ms)))
            }
            Freeze => _ = world.frozen_until.insert(host, now_ms() + ms),
            Isolation => daemons.iter().for_each(|&other| sever(host, other, ms)),
            OneWayCut if one_in(2) => daemons.iter().for_each(|&other| network::cut(host, other, ms)),
            OneWayCut => daemons.iter().for_each(|&other| network::cut(other, host, ms)),
            Split => {
                let (left, right): (Vec<_>, Vec<_>) = daemons.into_iter().chain([USERS]).partition(|_| one_in(2));
                left.iter().for_each(|&a| right.iter().for_each(|&b| sever(a, b, ms)));
            }
            Reset => network::reset_connections(if one_in(2) { USERS } else { host }),
            PacketLoss => network::lose_packets(ms),
            SlowDisk => world.disks[&member].slow_down(ms),
            ClockJump => host.set_clock_error(pick(&[1000, 60_000, 3_600_000]) * (within(0..7) as i64 - 3)),
            Zombie => {
                let wakes_ms = now_ms() + within(2000..4000);
                world.frozen_until.insert(leader, wakes_ms);
                self.zombie = Some((leader, wakes_ms));
            }
            FaultyScheduler => {
                let (users, credentials) = (self.users.clone(), world.credentials[&member].clone());
                world.spawn(async move { users.misplace_a_job(&credentials).await });
            }
            Loan => {
                let (users, node) = (self.users.clone(), pick(&NODES));
                world.spawn(async move { users.lend(node, ms).await });
            }
            // One lost disk at a time is what a cluster of three is promised to survive.
            Transfer | Replacement | Removal if self.change.is_some() => self.count -= 1,
            Transfer => self.administer(world, Action::Transfer(member.name().into()), None),
            Replacement => {
                world.wipe(member)?;
                let replacement = rota_proto::Replacement { old: member.name().into(), new: Some(controller(member)) };
                self.administer(world, Action::Replace(replacement), None);
            }
            Removal => {
                world.leaving.set(Some(member));
                self.administer(world, Action::Remove(member.name().into()), Some(member));
            }
        }
        Ok(())
    }

    fn administer(&mut self, world: &World, action: Action, to_add_again: Option<Host>) {
        let users = self.users.clone();
        self.change = Some((world.spawn(async move { users.change_members(action).await }), to_add_again));
    }
}

fn sever(a: Host, b: Host, for_ms: u64) {
    network::cut(a, b, for_ms);
    network::cut(b, a, for_ms);
}

fn cut_power(world: &mut World, host: Host, for_ms: u64) {
    world.crash(host, for_ms);
    world.disks.get(&host).inspect(|disk| disk.cut_power());
    world.boots.get(&host).inspect(|boot| boot.borrow_mut().reboot());
}
