//! `sbcast` and `sattach`.

use super::*;
use crate::harness::Options;

#[test]
fn sbcast_copies_a_file_whole_and_is_no_step() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.run("head -c 3000001 /dev/urandom >data; chmod 750 data; touch -d @1000000000 data; : >empty; mkdir in");
    let script = "sbcast -p data copy; sbcast empty in/; srun -n1 -N1 printenv SLURM_STEP_ID
        sbcast empty copy; echo $?; sbcast data none/copy; sbcast -f data in";
    let output = output_of(&cluster, "-N2", script);
    assert!(output.starts_with("0\nsbcast: error: n"), "{output}");
    for words in ["copy exists; give --force to replace it\n1\n", "No such file or directory", "is not a plain file"] {
        assert_mentions(&output, words);
    }
    assert_eq!(cluster.run("cmp data copy && stat -c '%a %Y' copy && ls -A in"), "750 1000000000\nempty");
    assert_eq!(cluster.run("find . -name '.sbcast*'"), "");
}

#[test]
fn sbcast_does_not_replace_a_link_to_a_folder() {
    let cluster = Cluster::start(ONE_NODE);
    cluster.run("mkdir in; ln -s in link; echo hello >data");
    assert_mentions(output_of(&cluster, "", "sbcast -f data link; true"), "is not a plain file");
    assert_eq!(cluster.run("readlink link"), "in");
}

#[test]
fn a_job_that_ends_during_sbcast_leaves_no_draft() {
    let cluster = Cluster::start(ONE_NODE);
    let job = start(&cluster, "", "touch ready; sleep 600");
    let _copy = cluster.spawn(format!("truncate -s 20G large; sbcast -j {job} large copy"));
    cluster.await_output("find . -name '.sbcast*' | wc -l", "1");
    cluster.run(format!("scancel {job}"));
    cluster.await_state(&job, "CANCELLED");
    assert_eq!(cluster.run("find . -name '.sbcast*' -o -name copy"), "");
}

#[test]
#[ignore = "needs root"]
fn sbcast_reaches_each_nodes_own_disk_as_the_jobs_user() {
    let cluster = Options::slurm_conf(TWO_NODES).shared().start();
    cluster.run("mkdir -m 777 local; mkdir -m 755 closed; echo hello >small; head -c 9M /dev/zero >large");
    ["n1", "n2"].iter().for_each(|node| restart_with_mounts(&cluster, node, "mount -t tmpfs -o size=1m none local"));
    let alice = cluster.as_user(1);
    let job = start(&alice, "-N2", "touch ready; sleep 600");
    alice.run(format!("sbcast -j {job} small local/copy"));
    assert_mentions(alice.refused(format!("sbcast -j {job} small closed/copy")), "Permission denied");
    assert_mentions(alice.refused(format!("sbcast -fj {job} large local/copy")), "No space left on device");
    alice.await_output(
        format!("srun --jobid {job} -N2 sh -c 'cat local/copy; ls -A local; stat -c %u local/copy' | sort | xargs"),
        "1 1 copy copy hello hello",
    );
    assert_eq!(cluster.run("ls -A local"), "");
}

#[test]
fn sattach_shows_what_was_and_is_written_and_ends_as_the_step_does() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.write("task.sh", format!("echo early; echo oops >&2; {GATE}; printf late; exit $SLURM_PROCID"));
    let job = cluster.submit("-N2 -n3 -o out --wrap 'srun sh task.sh'");
    cluster.await_output("grep -c early out", "3");
    assert_mentions(cluster.run(format!("sattach --layout {job}.0")), "Node 1 (n2), 1 task(s): 2");
    let all = cluster.spawn(format!("sattach -l {job}.0 >all"));
    let one = cluster.spawn(format!("sattach --output-filter=1 --error-filter=2 {job}.0 >one"));
    cluster.await_output("cat all one | grep -c early", "4");
    cluster.write("go", "");
    assert_eq!((all.finish().code, one.finish().stderr), (2, "oops".into()));
    assert_eq!(cluster.run("sort all | xargs"), "0: early 0: late 1: early 1: late 2: early 2: late");
    assert_eq!(cluster.read("one"), "early\nlate");
    cluster.await_state(&job, "FAILED");
    assert_eq!(cluster.run("grep -o late out | wc -l"), "3");
    assert_mentions(cluster.refused(format!("sattach {job}.0")), "does not run");
}

#[test]
fn sattach_passes_input_and_one_that_does_not_read_holds_nothing_up() {
    let cluster = Cluster::start(ONE_NODE);
    let task = "echo $SLURM_JOB_ID >job; echo waiting; read -r word; echo $word >heard; head -c 50M /dev/zero";
    let step = cluster.spawn(format!("mkfifo input; exec 3<>input; srun sh -c '{task}' <input | wc -c"));
    eventually(|| cluster.read("job").is_empty(), false);
    let _stuck = cluster.spawn(format!("echo hello | sattach {}.0 | sleep 600", cluster.read("job")));
    assert_eq!(step.finish().stdout, ((50 << 20) + "waiting\n".len()).to_string());
    assert_eq!(cluster.read("heard"), "hello");
}
