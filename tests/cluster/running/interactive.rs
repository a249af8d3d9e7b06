//! The jobs of `srun` and `salloc` last exactly as long as those commands.

use super::*;
use crate::harness::Cluster;

#[test]
fn salloc_runs_its_command_with_the_allocation_and_ends_the_job_as_that_ended() {
    let cluster = Cluster::start(TWO_NODES);
    let ran =
        cluster.try_run("salloc -N2 sh -c 'echo $SLURM_JOB_ID >id; srun printenv SLURMD_NODENAME | sort; exit 6'");
    assert_eq!((ran.code, &*ran.stdout), (6, "n1\nn2"));
    cluster.await_state(&cluster.read("id"), "FAILED");
}

#[test]
fn a_command_that_vanishes_releases_what_it_held() {
    let cluster = Cluster::start(ONE_NODE);
    let holder = cluster.spawn("exec srun -J holder -c8 sh -c 'echo $$ >task; exec sleep 600'");
    assert!(is_alive(&cluster, "task"));
    let waiter = cluster.spawn("exec salloc -J waiter true");
    cluster.await_output("squeue -h -n waiter -o %T", "PENDING");
    drop(waiter);
    cluster.await_output("squeue -h -o %j", "holder");

    cluster.kill("login");
    drop(holder);
    cluster.revive("login");
    cluster.await_output("squeue -h -t all -o %T", "CANCELLED\nCANCELLED");
    assert!(!is_alive(&cluster, "task"));
}

#[test]
fn a_step_whose_srun_vanishes_ends_and_its_job_goes_on() {
    let cluster = Cluster::start(TWO_NODES);
    let script = "srun -N2 sh -c 'echo $$ >task$SLURM_PROCID; exec sleep 600' &
        until [ -s task0 -a -s task1 ]; do sleep 0.05; done; kill -KILL $!; wait 2>/dev/null
        srun -Q -N2 sh -c 'kill -0 $(cat task$SLURM_PROCID) 2>/dev/null || echo gone'";
    assert!(output_of(&cluster, "-N2", script).ends_with("gone\ngone"));
}

#[test]
fn srun_has_one_step_whether_its_job_starts_at_once_or_waits() {
    let cluster = Cluster::start(ONE_NODE);
    assert_eq!(cluster.run("srun printenv SLURM_STEP_ID"), "0");
    let blocker = start(&cluster, "--exclusive", "touch ready; sleep 600");
    let waiting = cluster.spawn("srun printenv SLURM_STEP_ID 2>told");
    eventually(|| cluster.read("told").contains("queued and waiting"), true);
    cluster.run(format!("scancel {blocker}"));
    assert_eq!(waiting.finish().stdout, "0");
    cluster.await_output("sacct -nP -o JobID,State | grep '\\.[0-9]' | xargs", "1.0|COMPLETED 3.0|COMPLETED");
}

#[test]
fn waiting_ends_at_an_interrupt_or_with_immediate() {
    let cluster = Cluster::start(ONE_NODE);
    let blocker = start(&cluster, "-c8", "touch ready; sleep 600");
    assert_mentions(cluster.refused("srun -I true"), "could not start at once");
    let srun = cluster.spawn("echo $$ >srun; exec srun -J waiter true");
    cluster.await_output("squeue -h -n waiter -o %T", "PENDING");
    cluster.run("kill -INT $(cat srun)");
    assert_mentions(srun.finish().stderr, "interrupted by SIGINT");
    assert_eq!(cluster.run("squeue -h -o %i"), blocker);
}

#[test]
fn srun_says_why_the_cluster_ended_its_job() {
    let cluster = Cluster::start(TWO_NODES);
    let run_until = |disturb: &dyn Fn()| {
        let srun = cluster.spawn("srun -N2 sh -c 'touch ready$SLURM_PROCID; exec sleep 600'");
        cluster.await_output("ls ready* | xargs", "ready0 ready1");
        cluster.run("rm ready*");
        disturb();
        let ran = srun.finish();
        assert_ne!(ran.code, 0);
        ran.stderr
    };
    assert_mentions(run_until(&|| drop(cluster.run("scancel $(squeue -h -o %i)"))), "cancelled by");
    assert_mentions(run_until(&|| cluster.reboot("n2")), "node n2 rebooted");
}

#[test]
fn the_job_of_a_command_whose_host_dies_ends_and_a_batch_job_from_there_goes_on() {
    let config = "nodes = [{ names = 'n1', cpus = 2 }]\npartitions = [{ name = 'main', nodes = 'ALL' }]";
    let cluster = crate::harness::Options::toml(&format!("{config}\nsettings = {{ node_timeout = '4s' }}")).start();
    let token = cluster.run("rota token create");
    cluster.submit("--wrap 'sleep 600'");
    let salloc = cluster.spawn("exec salloc sh -c 'touch ready; exec sleep 600'");
    cluster.await_file("ready");
    cluster.kill("login");
    drop(salloc);
    cluster.await_output(format!("ROTA_TOKEN={token} squeue -h -t all -S i -o %T"), "RUNNING\nNODE_FAIL");
    assert_mentions(cluster.run(format!("ROTA_TOKEN={token} rota why 2")), "login, where its command ran, fell silent");
}
