//! The account and the groups that a node finds for a job's owner when the job starts.

use super::*;
use crate::harness::Options;

/// Every system has this user.
const DAEMON: u32 = 1;
const ROOT_ENTRY: &str = "root:x:0:0::/:/bin/sh\n";
const DAEMON_ENTRY: &str = "daemon:x:1:1::/:/bin/sh\n";

/// Each node has the files `passwd.NODE` and `group` of the test's folder in place of the system's.
fn with_own_accounts() -> Cluster {
    let cluster = Options::slurm_conf(TWO_NODES).shared().start();
    cluster.write("group", "");
    for node in ["n1", "n2"] {
        cluster.write(format!("passwd.{node}"), [ROOT_ENTRY, DAEMON_ENTRY].concat());
        let mounts = format!("mount --bind passwd.{node} /etc/passwd; mount --bind group /etc/group");
        restart_with_mounts(&cluster, node, &mounts);
    }
    cluster
}

#[test]
#[ignore = "needs root, and mount namespaces"]
fn a_queued_job_gets_the_groups_of_the_time_when_it_starts() {
    let cluster = with_own_accounts();
    let submit = "sbatch --parsable --hold -o out --wrap 'id -G; srun id -G'";
    let job = cluster.run(format!("setpriv --reuid {DAEMON} --regid 700 --groups 1,700 {submit}"));
    cluster.write("group", "root:x:0:daemon\nleft:x:700:\njoined:x:800:daemon\n");
    cluster.run(format!("rota release {job} && rota wait {job}"));
    assert_eq!(cluster.read("out"), "1 800\n1 800");
}

#[test]
#[ignore = "needs root, and mount namespaces"]
fn a_job_starts_only_where_its_owner_has_an_account_and_drains_no_node() {
    let cluster = with_own_accounts();
    let user = cluster.as_user(DAEMON);
    cluster.write("passwd.n1", ROOT_ENTRY);
    user.submit("--wait -a 1-12 -o /dev/null --wrap 'echo $SLURMD_NODENAME >>ran'");
    assert_eq!(cluster.run("uniq -c ran | xargs"), "12 n2");

    cluster.write("passwd.n2", ROOT_ENTRY);
    let job = user.submit("-o /dev/null --wrap 'touch late'");
    eventually(|| cluster.run(format!("rota why {job}")).contains("n[1-2]: daemon has no account there"), true);
    cluster.run("srun -N2 true; test ! -e late");
    cluster.write("passwd.n1", [ROOT_ENTRY, DAEMON_ENTRY].concat());
    cluster.await_state(&job, "COMPLETED");
}

#[test]
#[ignore = "needs root, and mount namespaces"]
fn a_node_whose_directory_does_not_answer_is_drained_and_loses_no_job() {
    let cluster = Cluster::start(ONE_NODE);
    let mounts = "mkfifo silent; mount --bind silent /etc/group; export ROTA_AGENT_HOOK_TIMEOUT=1s";
    restart_with_mounts(&cluster, "n1", mounts);
    let job = cluster.submit("--wrap true");
    await_drain(&cluster, "n1", "cannot look up user root: no answer within 1s");
    cluster.await_state(&job, "PENDING");
}

#[test]
#[ignore = "needs root, and mount namespaces"]
fn a_job_does_not_run_as_the_next_owner_of_its_uid() {
    let cluster = with_own_accounts();
    let job = cluster.as_user(DAEMON).submit("--hold -w n1 -o /dev/null --wrap 'touch ran'");
    cluster.write("passwd.n1", [ROOT_ENTRY, "newcomer:x:1:1::/:/bin/sh\n"].concat());
    cluster.run(format!("rota release {job}"));
    cluster.await_state(&job, "FAILED");
    assert_mentions(cluster.run(format!("rota why {job}")), "uid 1 is newcomer and no longer daemon");
    assert!(!cluster.path("ran").exists());
}
