//! Heterogeneous jobs: their parts start at once, on nodes of their own, within limits, and in their turn.

use proptest::prelude::*;
use rota_state::Class;

use super::*;
use crate::check_together;

const FOUR_NODES: &str = "NodeName=n[1-4] CPUs=4 RealMemory=4000";

impl World {
    /// Each part's options, with ` : ` between. Gives the parts' ids.
    fn submit_parts(&mut self, owner: &str, options: &str) -> Result<Vec<JobId>, String> {
        let (caller, mut specs) = (user(owner), Vec::from_iter(options.split(" : ").map(spec)));
        let (mut classes, mut packer, count) = (Vec::new(), Packer::default(), specs.len() as u32);
        for (offset, spec) in (0..).zip(&mut specs) {
            crate::admit(&self.state, &SYNTAX, &caller, &caller.user, spec).map_err(|refusal| refusal.message)?;
            let (account, request) = (spec.account.clone(), spec.request.clone());
            classes.push(Class { user: caller.user.clone(), account, request, origin: String::new() });
            spec.request.terms.het_part = Some(HetPart { leader: JobId(0), offset, count });
            packer.add(JobSpec { kind: JobKind::Standing, ..spec.clone() }, None);
        }
        check_together(&self.state, &classes).map_err(|refusal| refusal.message)?;
        let leader = JobId(self.must(Action::Submit(packer.take(caller, self.state.header().config_revision))));
        self.schedule();
        Ok(HetPart { leader, offset: 0, count }.ids().collect())
    }

    fn nodes_of(&self, parts: &[JobId]) -> Vec<String> {
        parts.iter().map(|&id| hostlist::fold(self.job(id).nodes())).collect()
    }
}

#[test]
fn a_part_leaves_to_another_the_nodes_that_only_that_can_use() {
    let mut world = World::new("NodeName=n1 CPUs=2 RealMemory=900 Features=ssd\nNodeName=n[2-4] CPUs=4 RealMemory=900");
    let parts = world.submit_parts("ada", "-n1 : -N1-3 : -C ssd").unwrap();
    assert_eq!(world.nodes_of(&parts), ["n2", "n[3-4]", "n1"]);
    assert_eq!(world.job(parts[1]).label(), "1+1");

    let mut world = World::new(FOUR_NODES);
    let parts = world.submit_parts("ada", "-n8 : -n5").unwrap();
    assert_eq!(world.nodes_of(&parts), ["n[1-2]", "n[3-4]"]);
}

#[test]
fn parts_that_can_never_run_together_are_refused_with_the_arithmetic() {
    let mut world = World::with(&format!("Licenses=matlab:3\n{FOUR_NODES}"), "[users.ada]\nmax_cpus = 6");
    let mut refusal = |owner, options| world.submit_parts(owner, options).unwrap_err();
    assert_eq!(
        refusal("bob", "-N3 : -n8"),
        "no two parts of a job share a node, and these cannot all fit on 4 nodes: part 0 needs 3 of n[1-4], part 1 \
         needs 2 of n[1-4]"
    );
    assert!(refusal("ada", "-n5 : -N1-2 -c2").contains("ask for 7 CPUs"));
    assert!(refusal("bob", "-w n1 : -w n1").contains("on 1 node"));
    assert!(refusal("bob", "-L matlab:2 : -L matlab:2").ends_with("licences: 4 matlab, and the cluster has 3"));
    assert!(refusal("ada", "-n4 : -n3").starts_with("the job's parts together ask for 7 CPUs, and user ada may use 6"));
}

#[test]
fn a_limit_counts_all_parts_and_a_range_gives_way_to_it() {
    let mut world = World::with(FOUR_NODES, "[users.ada]\nmax_cpus = 6");
    let first = world.submit("-n2 -t10");
    let parts = world.submit_parts("ada", "-c3 -N1-2 : -c3").unwrap();
    assert_eq!([world.status(parts[0]), world.status(parts[1])], ["USER_LIMIT"; 2]);
    world.exit(first, 0);
    assert_eq!([world.status(parts[0]), world.status(parts[1])], ["RUNNING"; 2]);
}

#[test]
fn a_stream_of_later_jobs_does_not_keep_the_parts_from_their_nodes() {
    let mut world = World::new(FOUR_NODES);
    (1..=4).for_each(|node| _ = world.submit_as("bob", &format!("-c4 -t{}", 10 * node)));
    let parts = world.submit_parts("ada", "-N2 -c4 -t30 : -c4 -t30").unwrap();
    assert!(world.why(parts[1]).starts_with("part 0: needs 2 nodes"), "{}", world.why(parts[1]));
    let (submitted, backfilled) = (world.now, world.submit_as("bob", "-c4 -t15"));
    while world.is_waiting(parts[0]) {
        world.submit_as("bob", "-c4 -t45");
        world.run_to_next_end();
    }
    assert_eq!(parts.iter().map(|&id| world.job(id).started()).collect::<Vec<_>>(), [Some(submitted + minutes(30)); 2]);
    assert_eq!(world.status(backfilled), "COMPLETED");
}

#[test]
fn a_job_that_waits_does_not_hold_up_one_with_the_same_first_part() {
    let mut world = World::new(FOUR_NODES);
    world.submit_as("bob", "-w n4 -c4 -t60");
    let blocked = world.submit_parts("ada", "-n1 -t5 : -w n4 -t5").unwrap();
    let free = world.submit_parts("ada", "-n1 -t5 : -w n3 -t5").unwrap();
    assert_eq!([world.status(blocked[1]), world.status(free[0])], ["RESOURCES", "RUNNING"]);
    world.change(blocked[1], JobChange::Hold);
    assert_eq!(world.status(blocked[0]), "HELD_BY_ADMINISTRATOR");
}

proptest! {
    #![proptest_config(rota_model::seeded!())]

    /// Each part may have only some of six nodes, so by Hall's theorem they fit unless some of them need more than
    /// they may have between them.
    #[test]
    fn parts_start_whenever_there_are_nodes_for_all(parts in prop::collection::vec((1..64u32, 1..3u32), 2..4)) {
        let fits = (1..1u32 << parts.len()).all(|subset| {
            let chosen = || (0..).zip(&parts).filter(move |(offset, _)| subset >> offset & 1 == 1).map(|(_, part)| part);
            chosen().fold(0, |all, (usable, _)| all | usable).count_ones() >= chosen().map(|(_, nodes)| nodes).sum()
        });
        let options = parts.iter().map(|(usable, nodes)| {
            let others: String = (0..6).filter(|node| usable >> node & 1 == 0).map(|node| format!(",n{node}")).collect();
            format!("-N{nodes} -x n6{others}")
        });
        let mut world = World::new("NodeName=n[0-6] CPUs=1 RealMemory=100");
        let ids = world.submit_parts("ada", &Vec::from_iter(options).join(" : "));
        prop_assert_eq!(ids.is_ok(), fits);
        prop_assert!(ids.iter().flatten().all(|&id| !world.is_waiting(id)));
    }
}
