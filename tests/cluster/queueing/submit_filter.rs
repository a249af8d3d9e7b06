//! The site's submit filter.

use crate::harness::{Cluster, Options, assert_mentions};

const SITE: &str = r#"
nodes = [{ names = "n1", cpus = 4, memory = "8G", gpus = 1 }]
partitions = [{ name = "main", nodes = "ALL", default = true }, { name = "gpu", nodes = "ALL" }]
"#;

/// Makes `script` the filter. It runs in the test's folder.
fn install(cluster: &Cluster, script: &str) {
    let here = cluster.path("");
    cluster.write("new", format!("#!/bin/bash\ncd {}\necho $$ >>starts\n{script}\n", here.display()));
    let policy = format!("[policy]\nsubmit_filter = {:?}\nsubmit_filter_timeout = \"3s\"", here.join("filter"));
    cluster.write("rota.toml", format!("{SITE}{policy}"));
    cluster.run("install new filter && rota config apply --yes rota.toml");
}

/// Runs `body` for each question, which is in `$line`, and has its id in `$id`.
fn answering(body: &str) -> String {
    format!("while read -r line; do id=${{line#*:}}; id=${{id%%,*}}; {body}; done")
}

#[test]
fn the_example_changes_and_refuses_submissions_and_updates() {
    let cluster = Options::toml(SITE).start();
    install(&cluster, &format!("exec {}/../examples/submit-filter", env!("CARGO_MANIFEST_DIR")));
    let partition_of = |job: &str| cluster.run(format!("squeue -h -j {job} -o %P"));

    assert_mentions(cluster.refused("sbatch --exclusive --wrap true"), "may not take a whole node");
    let moved = cluster.try_run("sbatch --parsable -H --gpus=1 --wrap true");
    assert_mentions(&moved.stderr, "jobs with GPUs run in partition gpu");
    assert_eq!(partition_of(&moved.stdout), "gpu");

    let job = cluster.submit("-H --array=1-3 --wrap true");
    assert_mentions(cluster.refused(format!("rota update {job} --exclusive")), "may not take a whole node");
    assert_eq!(partition_of(&job), "main");
    assert_mentions(cluster.try_run(format!("rota update {job} --gpus=1")).stderr, "run in partition gpu");
    assert_eq!((&*partition_of(&job), cluster.read("starts").lines().count()), ("gpu", 1));
}

#[test]
fn a_large_submission_does_not_wait_for_each_answer() {
    let cluster = Options::toml(SITE).start();
    // It answers only in pairs.
    install(&cluster, &answering(r#"read -r _; printf '{"id":%d,"set":{"hold":true}}\n' $id $((id + 1))"#));
    cluster.write("jobs.toml", "[[jobs]]\ncommand = \"true\"\n".repeat(600));
    cluster.run("rota submit --bulk jobs.toml");
    assert_eq!(cluster.run("squeue -h -o %r | uniq -c | xargs"), "600 JobHeldUser");
}

#[test]
fn no_job_passes_a_filter_that_fails_and_the_next_finds_it_restarted() {
    let cluster = Options::toml(SITE).start();
    let by_name = r#"case $line in
        *hang*) read -r _ ;;
        *crash*) exit 1 ;;
        *typo*) echo "{\"id\":$id,\"refuze\":\"no\"}" ;;
        *stray*) echo '{"id":0}' ;;
        *nowhere*) echo "{\"id\":$id,\"set\":{\"partitions\":[\"moon\"]}}" ;;
        *) echo "{\"id\":$id}" ;;
    esac"#;
    install(&cluster, &answering(by_name));
    let failures = [
        ("hang", "has not answered within 3s"),
        ("crash", "has exited"),
        ("typo", "unknown field `refuze`"),
        ("stray", "it has the id 0"),
        ("nowhere", "there is no partition \"moon\""),
    ];
    for (name, cause) in failures {
        assert_mentions(cluster.refused(format!("sbatch -H -J {name} --wrap true")), cause);
        cluster.submit("-H -J fine --wrap true");
    }
    cluster.run("kill $(tail -1 starts)");
    let job = cluster.submit("-H -J fine --wrap true");

    install(&cluster, &answering(r#"echo "{\"id\":$id,\"refuse\":\"closed today\"}""#));
    assert_mentions(cluster.refused("sbatch --wrap true"), "closed today");
    cluster.run("rm filter");
    assert_mentions(cluster.refused("sbatch --wrap true"), "cannot be started");
    assert_mentions(cluster.refused(format!("rota update {job} --time=1h")), "cannot be started");
    assert_eq!(cluster.run("squeue -h -o %j | uniq -c | xargs"), "6 fine");
}

#[test]
fn srun_runs_in_what_the_filter_has_left_of_its_job() {
    let cluster = Options::toml(SITE).start();
    install(&cluster, &answering(r#"printf '{"id":%d,"set":{"cpus_per_task":2}}\n' $id"#));
    assert_eq!(cluster.run("srun -c4 printenv SLURM_CPUS_PER_TASK"), "2");
}

#[test]
fn a_job_from_before_the_filter_does_not_pass_it_by_a_retry() {
    let cluster = Options::toml(SITE).start();
    cluster.try_run("sbatch -W --exclusive --wrap false; sbatch -W --gpus=1 --wrap false");
    install(&cluster, &format!("exec {}/../examples/submit-filter", env!("CARGO_MANIFEST_DIR")));
    assert_mentions(cluster.refused("rota retry 1"), "may not take a whole node");
    assert_eq!(cluster.run("rota retry --hold 2 >/dev/null; squeue -h -o '%i %P'"), "2 gpu");
}
