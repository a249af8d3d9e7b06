//! Nodes go to whichever scheduler has work for them.

use super::*;

impl World {
    fn shared() -> Self {
        let mut world = Self::new("NodeName=n[1-3] CPUs=4 RealMemory=8000");
        let change = LoanChange::Share(Sharing { borrower: "slurm".into(), hold: minutes(10), problem: None });
        let nodes = hostlist::expand("n[1-3]").unwrap();
        world.must(Action::ChangeLoans(ChangeLoans { by: Some("root".into()), nodes, change, force: false }));
        world
    }

    /// Lets the policy and the agents finish, and gives the nodes that are then lent.
    fn lent_while_wanted(&mut self, wanted: &str) -> String {
        let wanted = hostlist::expand(wanted).unwrap().into_iter().collect();
        for command in crate::share(&self.state, self.now, &Default::default(), &wanted) {
            self.must(Action::ChangeLoans(command));
        }
        let loans = |world: &Self| -> Vec<_> {
            world
                .state
                .ledger()
                .nodes()
                .filter_map(|it| Some((it.name().to_owned(), it.status.loan.clone()?)))
                .collect()
        };
        while let Some((node, loan)) = loans(self).into_iter().find(|(_, loan)| loan.phase != LoanPhase::Lent) {
            let report = LoanReport { number: loan.number, is_done: true, problem: None };
            self.must(Action::LoanReport(NodeLoanReport { node, report }));
        }
        self.schedule();
        hostlist::fold(loans(self).into_iter().map(|(node, _)| node))
    }
}

#[test]
fn idle_nodes_are_lent_and_as_many_come_back_as_the_queue_needs() {
    let mut world = World::shared();
    world.submit("-w n1 -n 4 -t 600");
    assert_eq!(world.lent_while_wanted("n1"), "");
    assert_eq!(world.lent_while_wanted("n[1-3]"), "n[2-3]");

    let job = world.submit("-n 4");
    world.wait(9);
    assert_eq!(world.lent_while_wanted("n[1-3]"), "n[2-3]");
    assert!(world.why(job).contains("n[2-3]: lent to slurm"), "{}", world.why(job));
    world.wait(1);
    assert_eq!((&*world.lent_while_wanted("n[1-3]"), &*world.status(job)), ("n3", "RUNNING"));

    world.exit(job, 0);
    assert_eq!(world.lent_while_wanted("n[1-3]"), "n3");
    world.wait(10);
    assert_eq!(world.lent_while_wanted("n[1-3]"), "n[2-3]");
}

#[test]
fn nodes_that_a_wide_job_waits_for_are_not_lent_away() {
    let mut world = World::shared();
    let first = world.submit("-w n1 -n 4 -t 60");
    assert_eq!(world.lent_while_wanted("n3"), "n3");
    let wide = world.submit("-N 3 --exclusive");
    assert_eq!(world.lent_while_wanted("n[1-3]"), "n3");
    world.wait(10);
    assert_eq!(world.lent_while_wanted("n[1-3]"), "");
    world.exit(first, 0);
    assert_eq!(world.status(wide), "RUNNING");
}

#[test]
fn another_node_is_reclaimed_in_place_of_one_that_is_slow_to_come() {
    let mut world = World::shared();
    assert_eq!(world.lent_while_wanted("n[1-3]"), "n[1-3]");
    world.submit("");
    let reclaimed_after = [10, 9, 1].map(|minutes| {
        world.wait(minutes);
        let command = crate::share(&world.state, world.now, &Default::default(), &BTreeSet::new()).pop()?;
        world.must(Action::ChangeLoans(command.clone()));
        Some(command.nodes.concat())
    });
    assert_eq!(reclaimed_after, [Some("n1".into()), None, Some("n2".into())]);
}
