//! The memory limit without cgroups, and the peaks that are recorded. `tests/cgroup` has the same with them.

use super::*;

/// A command that runs `body`, with a gigabyte mapped as `m`.
fn python(body: &str) -> String {
    format!("python3 -c 'import mmap, os, time; m = mmap.mmap(-1, 1 << 30)\n{body}'")
}

fn touching(mebibytes: u32, then: &str) -> String {
    python(&format!("for _ in range({mebibytes}): m.write(bytes(1 << 20))\n{then}"))
}

fn hog() -> String {
    touching(300, "time.sleep(600)")
}

/// Of job 1: its own, its script's and each step's.
fn states(cluster: &Cluster) -> String {
    cluster.run("sacct -nP -j 1 -o State | xargs")
}

fn peak_mebibytes(cluster: &Cluster, step: &str) -> f64 {
    cluster.run(format!("sacct -nP -j {step} --units=M -o MaxRSS")).trim_end_matches('M').parse().unwrap()
}

#[test]
fn the_limit_is_on_what_is_resident() {
    let cluster = Cluster::start(ONE_NODE);
    assert_eq!(output_of(&cluster, "--mem=100M", &touching(1, "time.sleep(0.5); print(1)")), "1");
}

#[test]
fn only_the_greedy_process_dies_and_the_job_tells_of_it() {
    let cluster = Cluster::start(ONE_NODE);
    let script = format!("sleep 600 & {}; echo $? >code; kill -0 $! && echo spared", hog());
    let output = output_of(&cluster, "--mem=100M", &script);
    assert_eq!(cluster.read("code"), "137");
    assert_mentions(output, "spared\nrota: job 1: a process was stopped at its memory limit of 100M on n1; its memory");
    assert_eq!(states(&cluster), "OUT_OF_MEMORY OUT_OF_MEMORY");
}

#[test]
fn a_greedy_step_spares_its_sibling() {
    let cluster = Cluster::start(ONE_NODE);
    let script = format!(
        "srun --exact -n1 sh -c 'touch ready; {GATE}' & until [ -e ready ]; do sleep 0.05; done
        srun --exact -n1 {}; echo $? >code; touch go; wait",
        hog()
    );
    output_of(&cluster, "-n2 --mem-per-cpu=100M", &script);
    assert_eq!(cluster.read("code"), "137");
    assert_eq!(states(&cluster), "OUT_OF_MEMORY OUT_OF_MEMORY COMPLETED OUT_OF_MEMORY");
}

#[test]
fn a_greedy_task_on_another_node_spares_the_other_tasks() {
    let cluster = Cluster::start(TWO_NODES);
    let task = format!("if [ $SLURM_PROCID = 0 ]; then {GATE}; touch spared; else {}; touch go; fi", hog());
    cluster.write("task.sh", task);
    output_of(&cluster, "-N2 --mem=100M", "srun bash task.sh; true");
    assert!(cluster.path("spared").exists());
    assert_eq!(states(&cluster), "OUT_OF_MEMORY OUT_OF_MEMORY OUT_OF_MEMORY");
}

#[test]
fn a_step_that_asked_for_less_than_its_job_has_fails_alone() {
    let cluster = Cluster::start(ONE_NODE);
    let output = output_of(&cluster, "--mem=1G", &format!("srun --mem=100M {} || echo the job goes on", hog()));
    assert_mentions(&output, "stopped at its memory limit of 100M on n1");
    assert!(output.ends_with("the job goes on"), "{output}");
    assert_eq!(states(&cluster), "COMPLETED COMPLETED OUT_OF_MEMORY");
}

#[test]
fn memory_that_processes_share_counts_once() {
    let cluster = Cluster::start(ONE_NODE);
    let share = "for _ in range(6):
        if os.fork() == 0: sum(m[at] for at in range(0, 150 << 20, 4096)); time.sleep(1); os._exit(0)
for _ in range(6): os.wait()";
    for (job, limit) in [(1, "400M"), (2, "4G")] {
        assert_eq!(output_of(&cluster, &format!("--mem={limit}"), &touching(150, share)), "");
        let peak = peak_mebibytes(&cluster, &format!("{job}.batch"));
        assert!((150.0..250.0).contains(&peak), "{peak}M under {limit}");
    }
}

#[test]
fn the_peak_of_a_step_is_its_largest_tasks_and_that_of_a_script_its_own() {
    let cluster = Cluster::start(ONE_NODE);
    let meet = r#"os.mkdir(f"held{os.getpid()}")
while sum(name.startswith("held") for name in os.listdir()) < 4: time.sleep(0.05)
time.sleep(1)"#;
    output_of(&cluster, "-n4", &format!("srun {}", touching(150, meet)));
    let (step, script) = (peak_mebibytes(&cluster, "1.0"), peak_mebibytes(&cluster, "1.batch"));
    assert!((150.0..250.0).contains(&step) && script < 150.0, "{step}M and {script}M");
}
