//! `scontrol update`, `create` and `delete`, which take `Key=value` words.

use anyhow::{Context, Result, bail, ensure};
use bstr::BString;
use rota_dialects::array::{job_ref, split_ids};
use rota_dialects::moment::{self, Tense};
use rota_dialects::quantity::number;
use rota_dialects::slurm::Options;
use rota_dialects::spelling::{choose, items, yes_or_no};
use rota_dialects::time;
use rota_model::policy::GROUP_MARK;
use rota_model::{
    AccountName, JobChange, Moment, Node, NodeChange, NodeList, Recurrence, Reservation, ReservationChange, Seconds,
    TimeLimit,
};

use super::show::named;
use super::{Session, abbreviated, partitions, power};
use crate::cluster::Cluster;
use crate::facts::NodeFacts;
use crate::native::reservations::{jobs_in_the_way, named_or_all, repetition};

use crate::{caller, clock, console};

/// A job's keys, each with the option of `rota update` that it stands for.
pub const JOB_KEYS: &[(&str, &str)] = &[
    ("JobName", "--job-name"),
    ("Name", "--job-name"),
    ("TimeLimit", "--time"),
    ("Partition", "--partition"),
    ("Account", "--account"),
    ("QOS", "--qos"),
    ("TimeMin", "--time-min"),
    ("Comment", "--comment"),
    ("Dependency", "--dependency"),
    ("StartTime", "--begin"),
    ("EligibleTime", "--begin"),
    ("Deadline", "--deadline"),
    ("Nice", "--nice"),
    ("NumTasks", "--ntasks"),
    ("NumNodes", "--nodes"),
    ("CPUsPerTask", "--cpus-per-task"),
    ("TasksPerNode", "--ntasks-per-node"),
    ("MinCPUsNode", "--mincpus"),
    ("MinMemoryNode", "--mem"),
    ("MinMemoryCPU", "--mem-per-cpu"),
    ("Gres", "--gres"),
    ("Licenses", "--licenses"),
    ("Features", "--constraint"),
    ("Prefer", "--prefer"),
    ("Switches", "--switches"),
    ("MinTmpDiskNode", "--tmp"),
    ("SocketsPerNode", "--sockets-per-node"),
    ("CoresPerSocket", "--cores-per-socket"),
    ("ThreadsPerCore", "--threads-per-core"),
    ("ReqNodeList", "--nodelist"),
    ("NodeList", "--nodelist"),
    ("ExcNodeList", "--exclude"),
    ("ReservationName", "--reservation"),
    ("ArrayTaskThrottle", "--throttle"),
    ("MailUser", "--mail-user"),
    ("MailType", "--mail-type"),
    ("StdOut", "--output"),
    ("StdErr", "--error"),
];

type Set<T> = fn(&mut T, &str, &Cluster) -> Result<()>;

macro_rules! keys {
    (|$target:ident, $value:ident, $cluster:ident| $($key:literal => $effect:expr;)+) => {
        &[$(($key, |$target, $value, $cluster| {
            let _ = $cluster;
            $effect;
            Ok(())
        })),+]
    };
}

/// In the order in which they are applied.
pub const RESERVATION_KEYS: &[(&str, Set<Reservation>)] = keys! { |it, value, cluster|
    "StartTime" => move_start(it, future(value)?);
    "EndTime" => it.end = Some(future(value)?);
    "Duration" => it.end = length(value)?.map(|length| it.start + length);
    "Flags" => set_flags(it, value)?;
    "Nodes" => it.nodes = named_or_all(cluster, value)?;
    "NodeCnt" => it.nodes = spare_nodes(cluster, it, number(value)?)?;
    "CoreCnt" => reserve_cpus(cluster, it, number(value)?)?;
    "Users" => set_users(it, "", value);
    "Groups" => set_users(it, &GROUP_MARK.to_string(), value);
    "Accounts" => it.accounts = items(value).map(Into::into).collect();
};

/// `None` for one without an end.
fn length(text: &str) -> Result<Option<Seconds>> {
    Ok(TimeLimit::new(time::slurm(text)?).length())
}

/// The `Key=value` words of one command.
struct Pairs<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Pairs<'a> {
    /// An entity may come first, as in `job 7` or `reservation`.
    fn new(words: &'a [String]) -> Result<Self> {
        let (first, rest) = match words {
            [entity, name, rest @ ..] if !entity.contains('=') && !name.contains('=') => {
                (Some((&**entity, &**name)), rest)
            }
            [entity, rest @ ..] if !entity.contains('=') => (Some((&**entity, "")), rest),
            _ => (None, words),
        };
        let pair = |word: &'a String| word.split_once('=').with_context(|| format!("{word:?} is not Key=value"));
        Ok(Self(first.map(Ok).into_iter().chain(rest.iter().map(pair)).collect::<Result<_>>()?))
    }

    /// Removes the key, which may be cut short down to `least` letters.
    fn take(&mut self, key: &str, least: usize) -> Option<&'a str> {
        let is_it =
            |written: &str| key.get(..written.len().max(least)).is_some_and(|it| it.eq_ignore_ascii_case(written));
        self.0.extract_if(.., |(written, _)| is_it(written)).last().map(|(_, value)| value)
    }

    fn ignores_jobs(&self) -> bool {
        let is_flags = |key: &str| "flags".starts_with(&key.to_lowercase());
        let mut flags = self.0.iter().filter(|(key, _)| is_flags(key)).flat_map(|(_, value)| items(value));
        flags.any(|flag| flag.eq_ignore_ascii_case("IGNORE_JOBS"))
    }

    fn apply<T>(self, keys: &[(&'static str, Set<T>)], target: &mut T, cluster: &Cluster) -> Result<()> {
        let positions = || keys.iter().enumerate().map(|(position, (key, _))| (*key, position));
        let find = |(key, value)| Ok((abbreviated(key, positions())?, value));
        let mut found = self.0.into_iter().map(find).collect::<Result<Vec<_>>>()?;
        found.sort_by_key(|(position, _)| *position);
        found
            .into_iter()
            .try_for_each(|(position, value)| keys[position].1(target, value, cluster).context(keys[position].0))
    }
}

pub fn update(session: &Session, words: &[String]) -> Result<()> {
    let (mut pairs, cluster) = (Pairs::new(words)?, session.cluster()?);
    if let Some(ids) = pairs.take("JobId", 3) {
        update_jobs(session, ids, pairs)
    } else if let Some(name) = pairs.take("ReservationName", 3) {
        let list = cluster.nodes()?;
        let earlier = &named(&list.reservations, Some(name), |it| &it.name, "reservation")?[0];
        let (mut reservation, ignores_jobs) = (earlier.clone(), pairs.ignores_jobs());
        pairs.apply(RESERVATION_KEYS, &mut reservation, cluster)?;
        if !ignores_jobs {
            require_free_nodes(cluster, &reservation, Some(earlier))?;
        }
        cluster.change_reservation(ReservationChange::Update(reservation))?;
        session.tell("Reservation updated.")
    } else if let Some(name) = pairs.take("PartitionName", 4) {
        partitions::update(cluster, name, &pairs.0)
    } else if let Some(names) = pairs.take("NodeName", 4).or_else(|| pairs.take("Nodes", 5)) {
        update_nodes(cluster, names, pairs)
    } else {
        bail!("name what to change, with JobId=, NodeName=, PartitionName= or ReservationName=")
    }
}

fn update_jobs(session: &Session, ids: &str, mut pairs: Pairs) -> Result<()> {
    let jobs = split_ids(ids).map(job_ref).collect::<Result<Vec<_>>>()?;
    ensure!(!jobs.is_empty() && !pairs.0.is_empty(), "name a job and a change, as in: update JobId=7 TimeLimit=30");
    let priority = pairs.take("Priority", 3).map(number::<u32>).transpose().context("Priority")?;
    let requeue = pairs.take("Requeue", 4).map(yes_or_no).transpose().context("Requeue")?;
    let mut arguments: Vec<BString> =
        Vec::from_iter(requeue.map(|it| if it { "--requeue" } else { "--no-requeue" }.into()));
    arguments.extend(priority.filter(|&it| it > 0).map(|it| format!("--priority={it}").into()));
    for (written, value) in pairs.0 {
        let key = written.trim_end_matches(['+', '-']);
        arguments
            .push(format!("{}={}{value}", abbreviated(key, JOB_KEYS.iter().copied())?, &written[key.len()..]).into());
    }
    let caller = caller::current()?;
    if !arguments.is_empty() {
        for job in &jobs {
            session.cluster()?.amend(job, |job| Options::amend(&caller, &job.spec, &arguments))?;
        }
    }
    // To Slurm, a hold is a priority of 0, so any other ends it.
    priority.map_or(Ok(()), |it| session.change(&jobs, if it == 0 { JobChange::Hold } else { JobChange::Release }))
}

fn update_nodes(cluster: &Cluster, names: &str, mut pairs: Pairs) -> Result<()> {
    let (state, reason) = (pairs.take("State", 2), pairs.take("Reason", 2).filter(|it| !it.is_empty()));
    // Programs that start cloud nodes give these.
    let of_cloud = ["NodeAddr", "NodeHostName", "InstanceId", "InstanceType"];
    let unused: Vec<_> = of_cloud.into_iter().filter(|key| pairs.take(key, key.len()).is_some()).collect();
    if !unused.is_empty() {
        console::warn(format_args!("{} ignored: a node's agent says where it is", unused.join(", ")));
    }
    if let Some((key, _)) = pairs.0.first() {
        bail!("a node takes State and Reason here; change {key} with `rota config apply`");
    }
    let names = named_or_all(cluster, names)?;
    if state.is_none() && reason.is_none() && !unused.is_empty() {
        return Ok(());
    }
    let given_reason = reason;
    let reason = || reason.map(String::from).context("give the reason, as in Reason=\"bad disk\"");
    let action = match &*state.context("give a State: DRAIN, DOWN or RESUME")?.to_uppercase() {
        "DRAIN" | "FAIL" => NodeChange::Drain(reason()?),
        "DOWN" => NodeChange::Down(reason()?),
        "RESUME" | "UNDRAIN" | "IDLE" => NodeChange::Resume,
        other if let Some(change) = power::change_for(other, given_reason) => change,
        other => bail!("{other:?} is not one of DRAIN, DOWN, RESUME, POWER_UP, POWER_DOWN"),
    };
    cluster.change_nodes(names, action)
}

pub fn create(session: &Session, words: &[String]) -> Result<()> {
    let (mut pairs, cluster) = (Pairs::new(words)?, session.cluster()?);
    if let Some(name) = pairs.take("ReservationName", 3) {
        let mut reservation = Reservation { start: clock::now(), ..Reservation::named(name) };
        let ignores_jobs = pairs.ignores_jobs();
        pairs.apply(RESERVATION_KEYS, &mut reservation, cluster)?;
        if reservation.name.is_empty() {
            let account = reservation.accounts.first().map(AccountName::as_str);
            let stem = account
                .or(reservation.users.first().map(|name| name.trim_start_matches(GROUP_MARK)))
                .unwrap_or("reservation");
            let taken = cluster.nodes()?.reservations;
            let mut names = (1..=taken.len() + 1).map(|number| format!("{stem}_{number}"));
            reservation.name = names.find(|name| taken.iter().all(|it| it.name != *name)).unwrap_or_default();
        }
        if !ignores_jobs {
            require_free_nodes(cluster, &reservation, None)?;
        }
        cluster.change_reservation(ReservationChange::Create(reservation.clone()))?;
        session.tell(&format!("Reservation created: {}", reservation.name))
    } else if let Some(name) = pairs.take("PartitionName", 4) {
        partitions::create(cluster, name, &pairs.0)
    } else {
        bail!("name what to create, with ReservationName= or PartitionName=")
    }
}

pub fn delete(session: &Session, words: &[String]) -> Result<()> {
    let (mut pairs, cluster) = (Pairs::new(words)?, session.cluster()?);
    if let Some(name) = pairs.take("ReservationName", 3) {
        return cluster.change_reservation(ReservationChange::Delete(name.into()));
    }
    let name =
        pairs.take("PartitionName", 4).context("name what to delete, with ReservationName= or PartitionName=")?;
    partitions::delete(cluster, name)
}

fn future(text: &str) -> Result<Moment> {
    moment::slurm(text, &clock::local(clock::now()), Tense::Future)
}

/// It keeps its length.
fn move_start(reservation: &mut Reservation, start: Moment) {
    reservation.end = reservation.end.map(|end| start + (end - reservation.start));
    reservation.start = start;
}

/// Nodes in service that no other reservation has at that time, the least busy first.
fn spare_nodes(cluster: &Cluster, wanted: &Reservation, count: usize) -> Result<Vec<String>> {
    let mut list = cluster.nodes()?;
    list.reservations.retain(|it| it.name != wanted.name && it.coincides_with(wanted));
    list.nodes.retain(|node| node.takes_jobs() && !list.reservations.iter().any(|it| it.has_node(&node.name)));
    ensure!(list.nodes.len() >= count, "only {} nodes are free of reservations and in service", list.nodes.len());
    list.nodes.sort_by_key(|node| node.jobs.len());
    Ok(list.nodes.into_iter().take(count).map(|node| node.name).collect())
}

fn require_free_nodes(cluster: &Cluster, wanted: &Reservation, earlier: Option<&Reservation>) -> Result<()> {
    match jobs_in_the_way(cluster, wanted, earlier)? {
        Some(conflict) => {
            bail!("Requested nodes are busy: {conflict}; add the flag IGNORE_JOBS to reserve them anyway")
        }
        None => Ok(()),
    }
}

/// Replaces either the users or the groups, which are among them with their mark.
fn set_users(reservation: &mut Reservation, mark: &str, names: &str) {
    reservation.users.retain(|name| name.starts_with(GROUP_MARK) == mark.is_empty());
    reservation.users.extend(items(names).map(|name| format!("{mark}{name}")));
}

/// Without nodes, it takes the first that has so many.
fn reserve_cpus(cluster: &Cluster, reservation: &mut Reservation, total: u32) -> Result<()> {
    if reservation.nodes.is_empty() {
        let NodeList { nodes, reservations, .. } = cluster.nodes()?;
        let rivals: Vec<_> = reservations.iter().filter(|other| other.coincides_with(reservation)).collect();
        let has_them = |node: &&Node| {
            let reserved =
                rivals.iter().filter(|it| it.has_node(&node.name)).map(|it| it.cpus_per_node.unwrap_or(node.cpus));
            node.takes_jobs() && reserved.fold(total, u32::saturating_add) <= node.cpus
        };
        let node = nodes.iter().filter(has_them).min_by_key(|node| node.used_cpus);
        reservation.nodes.push(node.context("no node has so many to spare; give Nodes or NodeCnt too")?.name.clone());
    }
    let nodes = reservation.nodes.len() as u32;
    ensure!(total.is_multiple_of(nodes), "{total} cores cannot be divided evenly among {nodes} nodes");
    reservation.cpus_per_node = Some(total / nodes);
    Ok(())
}

/// Flags are added to those that it has, and one with a `-` is taken away.
fn set_flags(reservation: &mut Reservation, flags: &str) -> Result<()> {
    #[derive(Clone, Copy, PartialEq)]
    enum Flag {
        Maintenance,
        Repeats(Recurrence),
        Moot,
    }
    let others = [
        ("MAINT", Flag::Maintenance),
        ("MAINTENANCE", Flag::Maintenance),
        ("IGNORE_JOBS", Flag::Moot),
        ("SPEC_NODES", Flag::Moot),
    ];
    let known: Vec<_> =
        others.into_iter().chain(Recurrence::NAMES.map(|(name, it)| (name, Flag::Repeats(it)))).collect();
    for flag in items(flags) {
        match (choose(flag.trim_start_matches(['+', '-']), &known)?, !flag.starts_with('-')) {
            (Flag::Maintenance, is_set) => reservation.maintenance = is_set,
            (Flag::Repeats(recurrence), true) => {
                reservation.repetition = Some(repetition(recurrence, reservation.start))
            }
            (Flag::Repeats(recurrence), false) => _ = reservation.repetition.take_if(|it| it.recurrence == recurrence),
            (Flag::Moot, _) => {}
        }
    }
    Ok(())
}

impl Session {
    fn tell(&self, text: &str) -> Result<()> {
        if self.options.quiet { Ok(()) } else { Ok(console::say(text)?) }
    }
}
