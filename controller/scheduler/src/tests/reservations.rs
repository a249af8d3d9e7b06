//! Reservations that repeat, or have only some CPUs.

use super::*;

impl World {
    /// Of n1, for ada. The times are in minutes from now.
    fn reserve(&mut self, name: &str, start: u64, length: u64, terms: Reservation) -> Result<(), String> {
        let (start, nodes, users) = (self.now + minutes(start), vec!["n1".into()], vec!["ada".into()]);
        let reservation =
            Reservation { name: name.into(), nodes, users, start, end: Some(start + minutes(length)), ..terms };
        let change = ReservationChange::Create(reservation);
        let mut action = Action::ChangeReservation(ChangeReservation { by: "root".into(), change });
        self.state.prepare(&mut action, self.now).map_err(|refusal| refusal.message)?;
        let (mut replies, _) = self.state.apply(Entry { time: self.now, commands: vec![Ok(action.into())] });
        replies.remove(0).map(drop).map_err(|refused| refused.to_string())
    }
}

fn of_cpus(cpus: u32) -> Reservation {
    Reservation { cpus_per_node: Some(cpus), ..Reservation::named("") }
}

fn hourly() -> Reservation {
    Reservation {
        repetition: Some(Repetition { recurrence: Recurrence::Hourly, utc_offset: 0 }),
        ..Reservation::named("")
    }
}

#[test]
fn jobs_within_and_without_each_keep_to_their_part_of_a_node() {
    let mut world = World::new("NodeName=n1 CPUs=8 RealMemory=8000");
    world.reserve("course", 10, 60, of_cpus(3)).unwrap();
    let short = world.submit_as("bob", "-c8 -t5");
    assert_eq!(world.status(short), "RUNNING");
    world.exit(short, 0);
    let outside = [(); 6].map(|()| world.submit_as("bob", "-c1 -t120"));
    assert_eq!(outside.map(|id| world.is_waiting(id)), [false, false, false, false, false, true]);
    assert!(world.why(outside[5]).contains("n1: 3 CPUs reserved for course"), "{}", world.why(outside[5]));

    world.wait(10);
    world.change(outside[5], JobChange::Cancel);
    world.exit(outside[0], 0);
    let inside = [(); 4].map(|()| world.submit("-c1 -t30 --reservation=course"));
    assert_eq!(inside.map(|id| world.is_waiting(id)), [false, false, false, true]);
    let last = world.submit_as("bob", "-c1 -t120");
    assert_eq!(world.status(last), "RUNNING");
    assert!(world.refusal("-c4 -t5 --reservation=course").contains("has only 3 CPUs on each"));
}

#[test]
fn reservations_share_a_node_as_far_as_its_cpus_go() {
    let mut world = World::new("NodeName=n1 CPUs=8 RealMemory=8000");
    world.reserve("a", 0, 60, of_cpus(5)).unwrap();
    let refusal = world.reserve("b", 30, 60, of_cpus(4)).unwrap_err();
    assert_eq!(refusal, "node n1 has 3 CPUs that no other reservation has at that time, not 4");
    world.reserve("b", 30, 60, of_cpus(3)).unwrap();
    assert_eq!(world.reserve("c", 70, 10, hourly()).unwrap_err(), "node n1 is in reservation b at that time");
    assert!(world.reserve("c", 90, 61, hourly()).unwrap_err().ends_with("lasts at most 1h"));
}

#[test]
fn jobs_run_between_occurrences_or_wait_for_the_next() {
    let mut world = World::new("NodeName=n1 CPUs=8 RealMemory=8000");
    world.reserve("tests", 0, 20, hourly()).unwrap();
    world.wait(10);
    let [too_long, between] = ["-t45", "-t40"].map(|options| world.submit_as("bob", options));
    let inside = world.submit("-t15 --reservation=tests");
    assert_eq!(world.job_with_forecast(inside).expected_start, Some(world.now + minutes(50)));
    world.wait(10);
    assert_eq!([too_long, between, inside].map(|id| world.is_waiting(id)), [true, false, true]);
    world.run_to_next_end();
    assert_eq!([too_long, inside].map(|id| world.is_waiting(id)), [true, false]);
}
