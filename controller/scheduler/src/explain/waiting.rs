//! Why one job waits: the cause in numbers, what is in the way, and what would start it now.

use std::collections::BTreeMap;

use rota_proto::log::Class;
use rota_proto::units::{Bytes, Seconds, counted};
use rota_proto::{
    Condition, ConditionKind, ConditionState, Explanation, HoldCause, Liveness, Reason, Request, hostlist,
};
use rota_state::{Job, JobId, Node, State};

use super::shortage::{impossibility, shortage};
use super::survey::{Survey, node_reason, own_reason};
use super::{NOBODY_ABSENT, explain_ended, listed, remedies};
use crate::pass::{Block, Pass};
use crate::placement::{Offer, place};
use crate::shape::Shape;
use crate::timeline::{Claim, Pool};

/// How many of the jobs in the way are named.
const NAMED: usize = 5;

pub fn explain(state: &State, now_ms: u64, job: &Job) -> Explanation {
    let shown = Survey::new(state, now_ms).show(job);
    if shown.allocation.is_some() || shown.state().has_ended() {
        return explain_ended(shown, now_ms);
    }
    let mut explanation = Explanation { job: Some(shown), ..Explanation::default() };
    if let Some(reason) = own_reason(state, job) {
        (explanation.cause, explanation.details) = own_cause(state, now_ms, job, reason);
        return explanation;
    }
    let mut pass = Pass::new(state, now_ms, &NOBODY_ABSENT);
    pass.run(Some(job));
    let turn = Turn { pass: &pass, job, shape: Shape::of_class(state, &job.class) };
    match pass.fit(&job.class, &turn.shape) {
        Ok(_) => explanation.cause = "it is about to start".into(),
        Err(block) => turn.explain(&block, &mut explanation),
    }
    explanation
}

fn own_cause(state: &State, now_ms: u64, job: &Job, reason: Reason) -> (String, Vec<String>) {
    let id = job.id;
    let cause = match reason {
        Reason::HeldByUser if job.hold_cause == HoldCause::ExitCode => {
            format!("its script exited with code 100, which holds it; `rota release {id}` runs it again")
        }
        Reason::HeldByUser => format!("it is held; `rota release {id}` lets it start"),
        Reason::HeldByAdministrator => "an administrator holds it".into(),
        Reason::HeldAfterRestore => format!(
            "it is held since the cluster was restored from a backup, after which it may have run; if it has not, \
             `rota release {id}` lets it start"
        ),
        Reason::BeginTime => format!("it may not begin for another {}", from_now(job.not_before_ms, now_ms)),
        Reason::ArrayThrottle => {
            let running = counted(state.running_tasks(job.family()), "task");
            format!("its array runs {running}, which is as many as its throttle allows")
        }
        Reason::EarlierAttempt => {
            let shares = state.attempt_in_the_way(job).into_iter().flat_map(|attempt| attempt.held_shares());
            let nodes = hostlist::fold(shares.map(|(_, share)| &share.node));
            format!(
                "its last attempt may still run on {nodes}, until the agent returns or an administrator declares it dead"
            )
        }
        Reason::DependencyNeverSatisfied => {
            format!("its dependency can never be met: {}", job.waits.as_ref().map_or("", |waits| &waits.broken_by))
        }
        _ => {
            let open: Vec<_> = job.conditions().filter(|it| it.state() == ConditionState::Open).collect();
            let any = job.waits.as_ref().is_some_and(|waits| waits.dependencies().any) && open.len() > 1;
            let awaited = listed(open.iter().map(|condition| awaited(state, job, condition)));
            let parents = open.iter().filter_map(|condition| state.job(JobId(condition.job))).take(NAMED);
            let details = parents.map(|parent| {
                format!("job {} is {}", parent.id, if parent.is_running() { "running" } else { "pending" })
            });
            return (format!("it waits for {}{awaited}", if any { "any of: " } else { "" }), details.collect());
        }
    };
    (cause, Vec::new())
}

fn awaited(state: &State, job: &Job, condition: &Condition) -> String {
    let parent = condition.index.map_or(condition.job.to_string(), |index| format!("{}_{index}", condition.job));
    match condition.kind() {
        ConditionKind::After => format!("job {parent} to start"),
        ConditionKind::AfterAny => format!("job {parent} to end"),
        ConditionKind::AfterOk => format!("job {parent} to succeed"),
        ConditionKind::AfterNotOk => format!("job {parent} to fail"),
        ConditionKind::AfterCorresponding if condition.after_any_outcome => {
            format!("the same task of job {parent} to end")
        }
        ConditionKind::AfterCorresponding => format!("the same task of job {parent} to succeed"),
        ConditionKind::Singleton => {
            format!("job {} of the same name to end", state.singleton_in_the_way(job).unwrap_or_default())
        }
    }
}

fn from_now(moment_ms: u64, now_ms: u64) -> Seconds {
    let seconds = moment_ms.saturating_sub(now_ms).div_ceil(1000);
    Seconds(if seconds < 600 { seconds } else { seconds.next_multiple_of(60) })
}

/// A pass, stopped where it comes to the job.
struct Turn<'a> {
    pass: &'a Pass<'a>,
    job: &'a Job,
    shape: Shape<'a>,
}

impl Turn<'_> {
    fn explain(&self, block: &Block, explanation: &mut Explanation) {
        let (state, request) = (self.pass.state, &self.shape.request);
        explanation.cause = match block {
            Block::PartitionDown => format!("partition {} is down", listed(&request.partitions)),
            Block::OwnReservation => match state.reservation(&request.reservation) {
                Ok(own) if own.start_ms <= self.pass.timeline.now_ms => format!(
                    "its reservation {} ends in {}, before its time limit would; shorten the one, or extend the other",
                    own.name,
                    self.until(own.end_ms)
                ),
                Ok(own) => format!("its reservation {} begins in {}", own.name, self.until(own.start_ms)),
                Err(_) => format!("its reservation {} is gone; cancel the job, or change it", request.reservation),
            },
            Block::Limit(over) => format!(
                "{} has {} running and may have {} ({}); the job needs {} more",
                over.owner(&self.job.class),
                counted(over.running, over.noun),
                over.limit,
                over.setting(),
                over.wanted
            ),
            Block::Licences => self.licence_cause(&mut explanation.details),
            Block::Nodes => self.node_cause(&mut explanation.details),
        };
        if matches!(block, Block::Licences | Block::Nodes) {
            self.add_expected_start(explanation);
        }
        let starts_now = |changed: &Request| {
            let class = Class { request: Some(changed.clone()), ..Class::clone(&self.job.class) };
            self.pass.fit(&class, &Shape::of_class(state, &class)).is_ok()
        };
        explanation.remedies =
            remedies(state, self.job.request(), starts_now).iter().map(|it| it.for_waiting()).collect();
    }

    fn until(&self, moment_ms: u64) -> Seconds {
        from_now(moment_ms, self.pass.timeline.now_ms)
    }

    fn licence_cause(&self, details: &mut Vec<String>) -> String {
        let timeline = &self.pass.timeline;
        let needed = self.shape.licences(self.shape.request.least());
        let free = timeline.free_during(Pool::Licences, timeline.now_ms, self.shape.end_ms(timeline.now_ms));
        let short = needed.counters.iter().filter(|(name, count)| free.counter(name) < **count);
        let causes = short.map(|(name, &count)| {
            let holds_it = |claim: &&Claim| claim.amounts.counter(name) > 0;
            let (holders, claims) = (timeline.holders(Pool::Licences), timeline.claims(Pool::Licences));
            let in_the_way = holders.iter().chain(claims).filter(holds_it).take(NAMED);
            details.extend(in_the_way.map(|it| self.in_the_way(it, &format!("{} {name}", it.amounts.counter(name)))));
            let total = self.pass.state.config().licences.get(name).copied().unwrap_or(0);
            format!(
                "needs {}; {} of {total} are free for it",
                counted(count, &format!("{name} licence")),
                free.counter(name)
            )
        });
        causes.collect::<Vec<_>>().join("; ")
    }

    fn node_cause(&self, details: &mut Vec<String>) -> String {
        let (shape, timeline) = (&self.shape, &self.pass.timeline);
        let Some(partition) = self.pass.open_partitions(shape).next() else { return String::new() };
        let reason = node_reason(self.pass, self.job);
        if reason == Reason::Impossible {
            return format!("the cluster has changed, and it no longer fits: {}", impossibility(shape, partition));
        }
        let named_only = shape.required.len() as u64 >= *shape.request.task_groups()[0].node_counts().end();
        let mut closed = BTreeMap::<String, Vec<&str>>::new();
        let asked = Shape::new(self.pass.state, self.job.request());
        for (_, node) in asked.candidates(partition).filter(|(id, _)| !named_only || shape.requires(*id)) {
            self.closed_because(node).into_iter().for_each(|why| closed.entry(why).or_default().push(node.name()));
        }
        let closed: Vec<_> = closed.iter().map(|(why, nodes)| format!("{}: {why}", hostlist::fold(nodes))).collect();
        if reason == Reason::NodesUnavailable {
            return format!("nodes that it needs are not available ({})", closed.join("; "));
        }
        self.name_jobs_in_the_way(details);
        details.extend(closed);
        let offers = timeline.offers(shape, partition, timeline.now_ms);
        let now = |offer: &Offer| timeline.free_during(Pool::Node(offer.node), timeline.now_ms, timeline.now_ms + 1);
        let idle: Vec<_> = offers.iter().map(|offer| Offer { node: offer.node, free: now(offer) }).collect();
        match place(shape, idle.clone(), shape.most_nodes(partition)) {
            Some(_) => "there is room for it, but it could delay a job that is ahead of it".into(),
            None => shortage(shape, &idle),
        }
    }

    fn closed_because(&self, node: &Node) -> Option<String> {
        let timeline = &self.pass.timeline;
        match (node.drain(), node.status.liveness()) {
            (Some(drain), _) => Some(format!("drained by {}, {}", drain.by, drain.reason)),
            (None, Liveness::Unknown) => Some("its agent has never connected".into()),
            (None, Liveness::Silent | Liveness::Lost) => Some("not responding".into()),
            (None, Liveness::Up) if let Some(loan) = &node.status.loan => Some(loan.describe()),
            (None, Liveness::Up) if !node.knows_user(self.job.uid()) => {
                Some(format!("{} has no account there", self.job.class.user().name))
            }
            (None, Liveness::Up) => {
                timeline.reservation_against(&self.shape, node, timeline.now_ms).map(|reservation| {
                    let begins = Some(reservation.start_ms).filter(|&start| start > timeline.now_ms);
                    let begins =
                        begins.map_or(String::new(), |start| format!(" in {}, before it would end", self.until(start)));
                    format!("reserved for {}{begins}", reservation.name)
                })
            }
        }
    }

    /// Those on the nodes where it is expected to run, that must be gone by then.
    fn name_jobs_in_the_way(&self, details: &mut Vec<String>) {
        let Some((start_ms, placement)) = self.pass.earliest(&self.shape) else { return };
        let timeline = &self.pass.timeline;
        let mut jobs = BTreeMap::<JobId, (Claim, Vec<&str>)>::new();
        for &id in placement.0.keys() {
            let holders = timeline.holders(Pool::Node(id));
            for claim in holders.iter().chain(timeline.claims(Pool::Node(id))).filter(|it| it.until_ms <= start_ms) {
                let (sum, nodes) =
                    jobs.entry(claim.job).or_insert((Claim { amounts: Default::default(), ..*claim }, Vec::new()));
                sum.amounts.add(&claim.amounts);
                nodes.push(self.shape.node(id).name());
            }
        }
        details.extend(jobs.values().take(NAMED).map(|(claim, nodes)| {
            let (cpus, memory) = (counted(claim.amounts.cpus, "CPU"), Bytes(claim.amounts.memory));
            self.in_the_way(claim, &format!("{cpus} and {memory} on {}", hostlist::fold(nodes)))
        }));
        if jobs.len() > NAMED {
            details.push(format!("and {}", counted(jobs.len() - NAMED, "other job")));
        }
    }

    fn in_the_way(&self, claim: &Claim, what: &str) -> String {
        let owner = self.pass.state.job(claim.job).map_or("a silent node", |job| &job.class.user().name);
        let job = format!("job {} of {owner}", claim.job);
        match (claim.from_ms > self.pass.timeline.now_ms, self.pass.is_foreseeable(claim.until_ms)) {
            (true, _) => format!("{job} is ahead of it, and has reserved {what}"),
            (false, true) => format!("{job} holds {what} for up to {}", self.until(claim.until_ms)),
            (false, false) => format!("{job} holds {what}, with no time limit"),
        }
    }

    fn add_expected_start(&self, explanation: &mut Explanation) {
        let start_ms = self.pass.earliest(&self.shape).map(|(start_ms, _)| start_ms);
        let is_reserved = explanation.job().expected_start_ms > 0;
        explanation.details.extend(start_ms.map(|start_ms| match self.pass.is_foreseeable(start_ms) {
            true if is_reserved => {
                format!("expected to start in {}, or sooner if jobs end early", self.until(start_ms))
            }
            true => {
                format!("there is room for it in {}, unless jobs that are ahead of it take that", self.until(start_ms))
            }
            false => "its start cannot be foreseen, since a job in its way has no time limit".into(),
        }));
    }
}
