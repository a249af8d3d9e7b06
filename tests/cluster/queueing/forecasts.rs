//! Every command shows the same forecast.

use crate::harness::{Cluster, assert_mentions};

#[test]
fn each_task_and_a_job_that_is_only_tested_get_a_place_and_a_start() {
    let cluster = Cluster::start("NodeName=n1 CPUs=2 RealMemory=4000");
    let array = cluster.submit("--array=1-9 -t 1-0 --wrap 'sleep 600'");
    cluster.await_output("squeue -h -t R -o %K", "1\n2");

    let why = cluster.run(format!("rota why {array}_9"));
    assert_mentions(&why, "it is number 7 in line, and expected to start in ");
    assert!(why.contains(" in 4d") || why.contains(" in 3d 23h"), "{why}");

    let seconds = |line: &str| line.parse::<i64>().unwrap();
    let began = seconds(&cluster.run(format!("SLURM_TIME_FORMAT=%s squeue -h -j {array}_1 -o %S")));
    let starts = cluster.run("SLURM_TIME_FORMAT=%s squeue -h -r --start -o %S");
    let days: Vec<_> = starts.lines().map(|line| (seconds(line) - began + 3600) / 86_400).collect();
    assert_eq!(days, [1, 1, 2, 2, 3, 3, 4]);

    assert_mentions(
        cluster.run("sbatch --test-only --wrap true 2>&1"),
        "number 8 in line, and is expected to start at ",
    );
    assert_eq!(cluster.run("squeue -h -r | wc -l"), "9");
}
