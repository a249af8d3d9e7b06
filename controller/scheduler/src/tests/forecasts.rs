//! Each waiting job and task is told its place in line, and when it will start.

use rota_model::{JobId, Seconds};

use super::{World, minutes, spec};

fn outlook(world: &World, id: JobId, index: Option<u32>) -> (Option<u64>, Option<Seconds>) {
    let mut job = world.job_with_forecast(id);
    job.show_turn(index.and_then(|index| job.turn_of(index)));
    (job.place_in_line, job.expected_start.map(|start| (start - world.now).into()))
}

fn hours(count: u64) -> Seconds {
    minutes(60 * count)
}

#[test]
fn a_task_waits_for_the_waves_before_it() {
    for (cpus, throttle) in [(48, ""), (64, "%48")] {
        let mut world = World::new(&format!("NodeName=n1 CPUs={cpus} RealMemory=65536"));
        // A quick test says nothing about the array.
        let test = world.submit("-t 5");
        world.exit(test, 0);
        let array = world.submit(&format!("--array=1-999{throttle} -t 60"));
        let of_task = |index| outlook(&world, array, Some(index));
        assert_eq!(of_task(49), (Some(1), Some(hours(1))));
        assert_eq!(of_task(120), (Some(72), Some(hours(2))));
        assert_eq!(of_task(999), (Some(951), Some(hours(20))));
    }
}

#[test]
fn the_last_of_many_jobs_is_told_its_place() {
    let mut world = World::new("NodeName=n[1-2] CPUs=4 RealMemory=4096");
    let last = (0..192).map(|_| world.enqueue("ada", spec("-t 300")).unwrap()).last().unwrap();
    world.schedule();
    assert!(
        world.why(last).contains("it is number 184 in line, and expected to start in 4d 19h"),
        "{}",
        world.why(last)
    );
}

#[test]
fn a_forecast_learns_from_jobs_with_the_same_limit() {
    let mut world = World::new("NodeName=n1 CPUs=1 RealMemory=1024");
    let jobs = [(); 4].map(|()| world.submit("-t 600"));
    assert_eq!(outlook(&world, jobs[3], None), (Some(3), Some(hours(30))));
    world.wait(60);
    world.exit(jobs[0], 0);
    assert_eq!(outlook(&world, jobs[3], None), (Some(2), Some(hours(2))));
}

#[test]
fn a_forecast_follows_dependencies_and_begin_times_and_stops_at_holds() {
    let mut world = World::new("NodeName=n1 CPUs=8 RealMemory=8192");
    let first = world.submit("-t 60");
    let second = world.submit(&format!("-t 120 -d afterok:{first}"));
    let third = world.submit(&format!("-d afterok:{second}"));
    let [late, held] = ["--begin=now+2hours", "--hold"].map(|options| world.submit(options));
    let after_held = world.submit(&format!("-d afterok:{held}"));
    let starts = [second, third, late, held, after_held].map(|id| outlook(&world, id, None).1);
    assert_eq!(starts, [Some(hours(1)), Some(hours(3)), Some(hours(2)), None, None]);
}

#[test]
fn behind_a_job_without_a_time_limit_only_the_place_is_known() {
    let mut world = World::new("NodeName=n1 CPUs=1 RealMemory=1024");
    let jobs = [(); 3].map(|()| world.submit(""));
    assert_eq!(outlook(&world, jobs[2], None), (Some(2), None));
}

#[test]
fn beyond_what_can_be_played_through_the_work_ahead_tells() {
    let mut world = World::new("NodeName=n[1-10] CPUs=100 RealMemory=102400");
    let [adas, bobs] = [("ada", 1_000_000), ("bob", 100_000)]
        .map(|(owner, tasks)| world.submit_as(owner, &format!("--array=1-{tasks} -t 60")));
    // A thousand start each hour, and half of them are Bob's for as long as he has any.
    for (array, index, place) in [(bobs, 100_000, 200_000), (adas, 50_000, 100_000), (adas, 1_000_000, 1_100_000)] {
        let (found_place, wait) = outlook(&world, array, Some(index));
        let ratios =
            [found_place.unwrap() as f64 / place as f64, wait.unwrap().0 as f64 / hours(place / 1000).0 as f64];
        assert!(ratios.iter().all(|ratio| (0.95..1.05).contains(ratio)), "task {index}: {ratios:?}");
    }
}

#[test]
fn a_job_that_failed_at_once_teaches_nothing() {
    let mut world = World::new("NodeName=n1 CPUs=1 RealMemory=1024");
    let jobs = [(); 3].map(|()| world.submit("-t 600"));
    world.exit(jobs[0], 1);
    assert_eq!(outlook(&world, jobs[2], None), (Some(1), Some(hours(10))));
}

#[test]
fn the_last_of_very_many_waves_or_begin_times_still_gets_its_start() {
    let mut world = World::new("NodeName=n1 CPUs=8 RealMemory=8192");
    let last =
        (1..=200).map(|hour| world.enqueue("ada", spec(&format!("--begin=now+{hour}hours -t 5"))).unwrap()).last();
    assert_eq!(outlook(&world, last.unwrap(), None), (Some(200), Some(hours(200))));

    let mut world = World::new("NodeName=n1 CPUs=8 RealMemory=8192");
    let array = world.submit("--array=1-24000 -t 10");
    assert_eq!(outlook(&world, array, Some(24_000)).1.map(|wait| (wait.0 + 1800) / 3600), Some(500));
}

#[test]
fn a_forecast_tells_where_and_until_when_each_job_runs() {
    let mut world = World::new("NodeName=n[1-2] CPUs=1 RealMemory=1024");
    for options in ["-t 60 -w n1", "-t 120 -w n2", "-t 180"] {
        world.submit(options);
    }
    let forecast = crate::Forecast::new(&world.state, world.now);
    let from_now = |moment: rota_model::Moment| Seconds::from(moment - world.now);
    let runs = forecast.runs.values().map(|run| {
        let allocation = run.job.allocation().unwrap();
        (allocation.shares[0].node.as_str(), from_now(allocation.started), from_now(run.end), run.has_begun)
    });
    let expected =
        [("n1", hours(0), hours(1), true), ("n2", hours(0), hours(2), true), ("n1", hours(1), hours(4), false)];
    assert_eq!((runs.collect::<Vec<_>>(), forecast.rehearsed_until), (expected.into(), None));
}
