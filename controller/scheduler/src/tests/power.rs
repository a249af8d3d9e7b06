//! Idle nodes are switched off, and as many are started as the queue needs.

use super::*;
use crate::PowerPolicy;

const POWER: &str = "SuspendProgram=/stop\nResumeProgram=/start\nSuspendTime=600\nResumeTimeout=300\n";
const FOUR_NODES: &str = "NodeName=n[1-4] CPUs=4 RealMemory=8000";

/// Its programs succeed at once. A node comes up only when a test says so.
struct Site {
    world: World,
    policy: PowerPolicy,
}

impl Site {
    fn new(lines: &str) -> Self {
        let world = World::new(&format!("{POWER}{lines}"));
        let mut site = Self { policy: PowerPolicy::new(world.now), world };
        site.wait(0);
        site
    }

    fn all_off(lines: &str) -> Self {
        let mut site = Self::new(lines);
        site.wait(11);
        site
    }

    fn nodes(&self, state: &str) -> String {
        let nodes = self.world.state.show_nodes(self.world.now).nodes;
        hostlist::fold(nodes.iter().filter(|node| node.state() == state).map(|node| &node.name))
    }

    /// Steps are taken each minute.
    fn wait(&mut self, count: u64) {
        for minute in 0..=count {
            self.world.wait(minute.min(1));
            let absent = hostlist::expand(&self.nodes("stopping")).unwrap_or_default().into_iter().collect();
            for step in self.policy.decide(&self.world.state, self.world.now, &absent) {
                let ran = AdvancePower { step: PowerStep::Ran, before: u64::MAX, ..step.clone() };
                self.world.must(Action::AdvancePower(step));
                self.world.must(Action::AdvancePower(ran));
            }
        }
    }

    fn submit(&mut self, options: &str) -> JobId {
        let job = self.world.submit(options);
        self.wait(0);
        job
    }

    fn come_up(&mut self, nodes: &str) {
        let boot_id = self.world.state.next_event().to_string();
        hostlist::expand(nodes).unwrap().iter().for_each(|node| self.world.boot(node, &boot_id));
        self.wait(0);
    }

    fn change(&mut self, node: &str, change: NodeChange) {
        self.world.must(Action::ChangeNodes(ChangeNodes { caller: user("root"), nodes: vec![node.into()], change }));
        self.wait(0);
    }

    fn ask(&mut self, node: &str, goal: PowerGoal, urgency: Urgency) {
        self.change(node, NodeChange::Power(PowerRequest::new(goal, urgency, String::new())));
    }
}

#[test]
fn nodes_go_off_when_they_have_been_idle_and_start_for_the_jobs_that_may_run() {
    let mut site = Site::new(FOUR_NODES);
    site.wait(5);
    // It comes and goes between two looks.
    let brief = site.world.submit("-w n2");
    site.world.exit(brief, 0);
    site.wait(5);
    assert_eq!([site.nodes("stopping"), site.nodes("idle")], ["n[1,3-4]", "n2"]);
    site.wait(6);
    assert_eq!(site.nodes("off"), "n[1-4]");

    site.submit("--hold -N4");
    let job = site.submit("-a 1-6");
    site.wait(2);
    assert_eq!([site.nodes("starting"), site.world.status(job)], ["n[1-2]", "RESOURCES"]);
    assert_eq!(site.world.why(job), "it waits for nodes to come up (n[1-2]: being started)");
    site.come_up("n2");
    assert_eq!((site.world.running().len(), &*site.nodes("starting")), (4, "n1"));
    site.come_up("n1");
    site.submit("-n2");
    assert_eq!((site.world.running().len(), &*site.nodes("off")), (7, "n[3-4]"));
}

#[test]
fn a_node_that_never_comes_up_is_drained_and_another_is_started() {
    let mut site = Site::all_off(FOUR_NODES);
    let job = site.submit("-n4");
    site.wait(4);
    // A new leader gives it its full time.
    site.policy = PowerPolicy::new(site.world.now);
    site.wait(4);
    assert_eq!(site.nodes("starting"), "n1");
    site.wait(3);
    assert_eq!([site.nodes("starting"), site.nodes("off")], ["n2", "n[1,3-4]"]);
    let drain = site.world.state.ledger().node_named("n1").unwrap().drain().unwrap();
    assert_eq!(drain.reason.to_string(), "it did not come up in time");
    site.come_up("n2");
    assert_eq!((&*site.world.status(job), site.world.job(job).restarts), ("RUNNING", 0));
}

#[test]
fn later_jobs_do_not_take_the_nodes_that_have_come_up_for_a_wide_one() {
    let mut site = Site::all_off(&format!("SuspendTime=60\n{FOUR_NODES}"));
    let wide = site.submit("-N4 --exclusive -t 60");
    site.come_up("n[1-3]");
    let small = site.submit("-t 60");
    site.wait(3);
    assert_eq!([site.nodes("idle"), site.nodes("starting")], ["n[1-3]", "n4"]);
    site.come_up("n4");
    assert_eq!([site.world.status(wide), site.world.status(small)], ["RUNNING", "RESOURCES"]);
}

#[test]
fn nodes_are_started_shortly_before_the_job_in_the_way_must_end() {
    let mut site = Site::new(FOUR_NODES);
    site.submit("-w n1 --exclusive -t 60");
    site.submit("-N4 --exclusive");
    site.wait(54);
    assert_eq!(site.nodes("off"), "n[2-4]");
    site.wait(1);
    assert_eq!(site.nodes("starting"), "n[2-4]");
}

#[test]
fn limits_rates_and_exclusions_hold() {
    let partitions = "PartitionName=main Nodes=ALL Default=YES\nPartitionName=slow Nodes=n9 SuspendTime=3600";
    let exclusions = "SuspendExcNodes=n[1-3]:2,n4\nSuspendRate=3\nResumeRate=2";
    let mut site = Site::new(&format!("{exclusions}\nNodeName=n[1-9] CPUs=4 RealMemory=8000\n{partitions}"));
    site.wait(10);
    assert_eq!(site.nodes("stopping"), "n[6-8]");
    site.wait(2);
    assert_eq!(site.nodes("off"), "n[3,5-8]");
    site.submit("-N9");
    assert_eq!(site.nodes("starting"), "n[3,5]");

    let mut site = Site::all_off(FOUR_NODES);
    site.world.change_directory("[users.ada]\nmax_jobs = 2");
    site.submit("-a 1-4 --exclusive");
    assert_eq!(site.nodes("starting"), "n[1-2]");
}

#[test]
fn a_node_is_started_before_a_job_is_preempted() {
    let partitions = "PartitionName=low Nodes=ALL Default=YES\nPartitionName=high Nodes=ALL PriorityTier=2";
    let preemption = "PreemptType=preempt/partition_prio\nPreemptMode=CANCEL";
    let mut site = Site::new(&format!("{preemption}\nNodeName=n[1-2] CPUs=4 RealMemory=8000\n{partitions}"));
    let low = site.submit("-n4");
    site.wait(11);
    site.submit("-p high -n4");
    assert_eq!([site.world.status(low), site.nodes("starting")], ["RUNNING", "n2"]);
}

#[test]
fn a_node_that_goes_on_answering_returns_to_service() {
    let mut site = Site::new(FOUR_NODES);
    site.ask("n1", PowerGoal::Stop, Urgency::WhenIdle);
    site.world.wait(2);
    for step in site.policy.decide(&site.world.state, site.world.now, &Default::default()) {
        site.world.must(Action::AdvancePower(step));
    }
    assert_eq!(site.nodes("idle"), "n[1-4]");
}

#[test]
fn a_reboot_waits_for_the_jobs_and_ends_only_with_a_new_boot() {
    let mut site =
        Site::new(&format!("RebootProgram=/reboot\nSlurmctldParameters=reboot_from_controller\n{FOUR_NODES}"));
    let first = site.submit("-w n1");
    site.ask("n1", PowerGoal::Reboot, Urgency::WhenIdle);
    let second = site.submit("-w n1");
    site.ask("n1", PowerGoal::Reboot, Urgency::Soon);
    let third = site.submit("-w n1");
    assert_eq!([site.world.status(second), site.nodes("draining")], ["RUNNING", "n1"]);
    [first, second].into_iter().for_each(|job| site.world.exit(job, 0));
    site.wait(0);
    site.world.boot("n1", "first");
    site.change("n1", NodeChange::CancelReboot);
    assert_eq!(site.world.why(third), "it waits for nodes to come up (n1: being rebooted)");
    site.come_up("n1");
    assert_eq!(site.world.status(third), "RUNNING");

    site.change("n2", NodeChange::Drain("old kernel".into()));
    let request = PowerRequest::new(PowerGoal::Reboot, Urgency::Soon, String::new());
    for node in ["n2", "n3"] {
        site.change(node, NodeChange::Power(PowerRequest { after_reboot: AfterReboot::Resume, ..request.clone() }));
    }
    site.wait(1);
    site.change("n3", NodeChange::Drain("a fan, found meanwhile".into()));
    site.come_up("n[2-3]");
    assert_eq!(site.nodes("drained"), "n3");
}

#[test]
fn a_cloud_node_begins_as_off_and_is_replaced_if_it_vanishes() {
    let mut site = Site::new("NodeName=n1 CPUs=1 RealMemory=8000");
    let with_cloud = World::new(&format!("{POWER}NodeName=c1 CPUs=4 RealMemory=8000 State=CLOUD"));
    site.world.must(Action::ApplyConfig(ApplyConfig::new("root", with_cloud.state.config().clone().into())));
    site.wait(0);
    assert_eq!(site.nodes("off"), "c1");
    let job = site.submit("--requeue");
    assert_eq!(site.nodes("starting"), "c1");
    site.come_up("c1");
    site.world.must(Action::Silence(NodeSilence { node: "c1".into(), liveness: Liveness::Lost }));
    site.wait(12);
    assert_eq!(site.nodes("starting"), "c1");
    site.come_up("c1");
    site.wait(3);
    assert_eq!((&*site.world.status(job), site.world.job(job).restarts), ("RUNNING", 1));
}
