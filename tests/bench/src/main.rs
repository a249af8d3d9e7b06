//! The workloads that need rota's own API or agent. Each prints its figures as one JSON object.
//!
//! They run inside `rota local --slurm-conf tests/bench/bench.conf`, and check that the work was done.

mod blocked;
mod cluster;
mod depth;
mod intake;
mod policy;
mod pretenders;
mod width;

use std::time::Duration;

use anyhow::Result;
use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Workload {
    /// One held job per call, over 64 connections
    Api {
        #[arg(default_value_t = 100_000)]
        jobs: u64,
    },
    /// Distinct held jobs, a thousand per call
    Bulk {
        #[arg(default_value_t = 300_000)]
        jobs: u64,
    },
    /// One user's sbatch, alone and while another floods the intake
    Fairness,
    /// From the leader's death until sbatch has an answer
    Failover,
    /// Everyday operations with 10,000 pending jobs, and with many more
    Depth {
        #[arg(default_value_t = 1_000_000)]
        jobs: u64,
    },
    /// Queries of a long history
    History {
        #[arg(default_value_t = 5_000_000)]
        jobs: u64,
    },
    /// Agents that speak the real protocol, and start no process
    Width {
        #[arg(default_value_t = 10_000)]
        nodes: usize,
        /// How many leaders die, one after the other
        #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
        failovers: u32,
        /// For how many seconds the idle cluster is watched
        #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..))]
        idle: u64,
    },
    /// A job that fits, behind distinct requests that do not, on 1,000 nodes
    Blocked {
        #[arg(default_value_t = 100_000)]
        requests: u64,
    },
    /// Submissions and starts beside a deep queue of 10,000 accounts
    Policy {
        #[arg(default_value_t = 1_000_000)]
        jobs: u64,
        /// The accounts are only labels
        #[arg(long)]
        without: bool,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let figures = match Workload::parse() {
        Workload::Api { jobs } => intake::api(jobs).await,
        Workload::Bulk { jobs } => intake::bulk(jobs).await,
        Workload::Fairness => intake::fairness().await,
        Workload::Failover => intake::failover().await,
        Workload::Depth { jobs } => depth::queue(jobs).await,
        Workload::History { jobs } => depth::history(jobs).await,
        Workload::Width { nodes, failovers, idle } => {
            tokio::task::LocalSet::new().run_until(width::measure(nodes, failovers, Duration::from_secs(idle))).await
        }
        Workload::Blocked { requests } => tokio::task::LocalSet::new().run_until(blocked::measure(requests)).await,
        Workload::Policy { jobs, without } => {
            tokio::task::LocalSet::new().run_until(policy::measure(jobs, !without)).await
        }
    };
    println!("{}", figures?);
    Ok(())
}
