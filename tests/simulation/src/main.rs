//! Runs the real controllers, agents and client over a simulated network, clock, disk and launcher.
//!
//! Everything follows from a seed. Each seed gets a process of its own, so that it replays exactly.

mod borrower;
mod checker;
mod disk;
mod faults;
mod host;
mod launcher;
mod network;
mod process;
mod scenario;
mod seeded;
mod users;
mod world;

use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Result, ensure};
use clap::Parser;

#[derive(Parser)]
enum Task {
    /// Run many seeds, on all cores, and stop at the first that fails
    Run {
        count: u64,
        #[arg(long, default_value_t = 1)]
        first: u64,
    },
    /// Run one seed, and show what happens
    Replay {
        seed: u64,
        /// A filter such as "debug" or "info,openraft=debug"
        #[arg(long, default_value = "info,openraft=off")]
        log: String,
    },
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Run { count, first } => run(first, count),
        Task::Replay { seed, log } => replay(seed, &log),
    };
    result.map_or_else(
        |error| {
            println!("{error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn replay(seed: u64, log: &str) -> Result<()> {
    let dir = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir())?;
    seeded::begin(seed);
    let stamp: fn(&mut tracing_subscriber::fmt::format::Writer) -> std::fmt::Result =
        |line| write!(line, "{:6} {:5}", seeded::now_ms(), host::current().name());
    tracing_subscriber::fmt().with_env_filter(log).with_timer(stamp).with_ansi(false).with_target(false).init();
    println!("{}", scenario::play(dir.path())?);
    Ok(())
}

fn run(first: u64, count: u64) -> Result<()> {
    let play = |seed: u64| {
        let output =
            Command::new(std::env::current_exe()?).args(["replay", "--log=off", &seed.to_string()]).output()?;
        let [said, complaints] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it).trim().to_owned());
        // A daemon's task that panics does not end the process.
        let panic = complaints.find("panicked").map_or("", |at| &complaints[at..]);
        ensure!(
            output.status.success() && panic.is_empty(),
            "seed {seed} fails: {said}{panic} ({})\nreplay it with: make sim-replay SEED={seed}",
            output.status
        );
        Ok(said)
    };
    ensure!(play(first)? == play(first)?, "seed {first} does not replay exactly");

    let (next, totals) = (AtomicU64::new(first), [(); 4].map(|()| AtomicU64::new(0)));
    let work = || -> Result<()> {
        while let seed = next.fetch_add(1, Relaxed)
            && seed < first + count
        {
            let said = play(seed).inspect_err(|_| next.store(first + count, Relaxed))?;
            let numbers = said.split(' ').filter_map(|word| word.parse().ok());
            totals.iter().zip(numbers).for_each(|(total, number)| _ = total.fetch_add(number, Relaxed));
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..std::thread::available_parallelism()?.get()).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().unwrap())
    })?;
    let [jobs, starts, faults, preemptors] = totals.map(AtomicU64::into_inner);
    println!(
        "ok: {count} seeds, with {jobs} acknowledged jobs, {starts} starts, {preemptors} preemptors and {faults} faults"
    );
    Ok(())
}
