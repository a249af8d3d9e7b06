//! Controllers die, and jobs neither vanish nor run twice.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};

use nix::sys::signal::Signal;

use super::{UNTIL_GO, status, three_controllers, with_role};
use crate::harness::{Cluster, Options, eventually};

#[test]
fn every_job_of_a_burst_runs_once_while_leaders_die() {
    let cluster = three_controllers("");
    let burst = cluster.spawn(
        "until [ -e enough ]; do sbatch --parsable -o /dev/null --wrap 'echo $SLURM_JOB_ID >>ran' >>accepted || exit; done",
    );
    for _ in 0..3 {
        let accepted = cluster.read("accepted").lines().count();
        eventually(|| cluster.read("accepted").lines().count() > accepted + 5, true);
        cluster.revive(&cluster.kill("leader"));
    }
    cluster.write("enough", "");
    assert_eq!(burst.finish().code, 0);
    cluster.run("rota wait $(cat accepted)");
    cluster.await_output("squeue -h", "");
    assert_eq!(cluster.run("sort -n ran"), cluster.run("sort -n accepted"));
}

#[test]
fn a_job_that_ends_while_there_is_no_controller_keeps_its_exit_status() {
    let cluster = three_controllers("");
    let job = cluster.submit(format!("--wrap 'touch began; {UNTIL_GO}; touch ended; exit 7'"));
    let waiting = cluster.spawn(format!("rota wait {job}"));
    cluster.await_file("began");
    cluster.run("for name in c1 c2 c3; do rota local kill $name; done");
    cluster.write("go", "");
    cluster.await_file("ended");
    ["c1", "c2"].into_iter().for_each(|name| cluster.revive(name));
    assert_eq!(waiting.finish().code, 7);
}

#[test]
fn a_frozen_leader_is_replaced_and_then_follows() {
    let cluster = three_controllers("");
    let leader = with_role(&cluster, "leader");
    cluster.signal(&leader, Signal::SIGSTOP);
    let ran = cluster.try_run("sbatch --wait --wrap 'echo once >>ran'");
    cluster.signal(&leader, Signal::SIGCONT);
    assert_eq!((ran.code, &*cluster.read("ran")), (0, "once"));
    eventually(|| status(&cluster)["members"].as_array().unwrap().iter().all(|member| member["lag"] == 0), true);
}

#[test]
fn a_reply_that_is_lost_after_the_commit_makes_no_second_job() {
    let cluster = Cluster::start("NodeName=n1 CPUs=1 RealMemory=1000");
    let proxy = UnixListener::bind(cluster.path("proxy")).unwrap();
    let connect = || (proxy.accept().unwrap().0, UnixStream::connect(cluster.socket()).unwrap());
    let pipe = |from: &UnixStream, to: &UnixStream| {
        let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        std::thread::spawn(move || io::copy(&mut from, &mut to));
    };
    let submission = cluster.spawn("ROTA_SOCKET=proxy sbatch --parsable --hold --wrap true");

    let (command, agent) = connect();
    pipe(&command, &agent);
    cluster.await_output("squeue -h -o %i", "1");
    command.shutdown(Shutdown::Both).unwrap();

    let (command, agent) = connect();
    pipe(&command, &agent);
    pipe(&agent, &command);
    assert_eq!(submission.finish().stdout, "1");
    assert_eq!(cluster.run("squeue -h -o %i"), "1");
}

#[test]
fn without_a_quorum_commands_say_so_and_a_retry_is_safe() {
    let cluster = three_controllers("");
    let held = cluster.submit("--hold --wrap true");
    let leader = with_role(&cluster, "leader");
    super::leave_alone(&cluster, &leader);

    let complaint = cluster.refused("ROTA_TIMEOUT=9 rota submit --hold --wrap true");
    assert!(complaint.contains("quorum"), "{complaint}");
    let key = complaint.split_whitespace().find(|word| word.contains("--idempotency-key=")).expect(&complaint);
    let key = key.trim_matches(['`', '.', ',']);
    let stale = cluster.try_run("rota jobs --stale --json");
    assert!(stale.stdout.contains(&format!("\"id\": {held}")) && stale.stderr.contains("out of date"), "{stale:?}");

    ["c1", "c2", "c3"].into_iter().filter(|name| *name != leader).for_each(|name| cluster.revive(name));
    cluster.run(format!("for _ in 1 2; do rota submit {key} --hold --wrap true || exit; done"));
    assert_eq!(cluster.run("squeue -h -o %i"), "1\n2");
}

#[test]
fn a_new_leader_finds_every_node_alive() {
    let config =
        "[[nodes]]\nnames = \"n[1-24]\"\ncpus = 1\nmemory = \"1G\"\n[[partitions]]\nname = \"main\"\nnodes = \"ALL\"";
    let cluster = Options::toml(config).controllers(3).start();
    let job = cluster.submit(format!("-N 24 --wrap 'touch began; {UNTIL_GO}'"));
    let next = cluster.submit("-N 24 --wrap true");
    cluster.await_file("began");
    cluster.kill("leader");
    cluster.write("go", "");
    cluster.run(format!("rota wait {job} {next}"));
    assert!(["c1", "c2", "c3"].iter().all(|name| !cluster.log(name).contains("does not answer")));
}

#[test]
fn a_stopped_cluster_resumes_and_runs_nothing_again() {
    let mut cluster = three_controllers("");
    cluster.run("sbatch --wait --wrap 'echo first >>ran'");
    let held = cluster.submit("--hold --wrap 'echo second >>ran'");
    cluster.stop();
    cluster.resume();
    cluster.run(format!("rota release {held}; rota wait {held}"));
    assert_eq!(cluster.read("ran"), "first\nsecond");
    assert_eq!((&*cluster.state("1"), &*cluster.submit("--wrap true")), ("COMPLETED", "3"));
}
