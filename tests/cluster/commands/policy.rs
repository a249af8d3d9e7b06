//! The commands that show and change partitions' rules and jobs' priorities.

use super::*;
use crate::harness::assert_mentions;

#[test]
fn a_partition_is_created_changed_and_deleted_and_the_accounts_stay() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.run("sacctmgr -i add account physics");
    cluster
        .run("scontrol create PartitionName=lab Nodes=n1 Hidden=YES AllowAccounts=Physics PriorityTier=5 MinNodes=2");
    cluster.run("scontrol update PartitionName=lab Nodes+=n2 MaxMemPerCPU=1G JobDefaults=DefCpuPerGPU=2 DenyQos=low");
    let record = cluster.run("scontrol -o show partition lab");
    for words in [" Nodes=n[1-2] ", "AllowAccounts=physics DenyQos=low", "MaxMemPerCPU=1024", "DefCpuPerGPU=2"] {
        assert_mentions(&record, words);
    }
    assert_eq!(cluster.run("sinfo -h -p lab -o '%p %s'"), "5 2-infinite");
    assert_eq!(
        cluster.run("sinfo -h --hide -o %R; rota partitions | grep -c lab; sinfo -ha -o %R"),
        "main\n0\nmain\nlab"
    );
    assert_mentions(cluster.refused("sbatch -p lab -N 2 --wrap true"), "partition lab is not for");
    assert_mentions(cluster.refused("scontrol update PartitionName=lab MaxNodes=1"), "min_nodes is above");
    cluster.run("scontrol delete PartitionName=lab");
    assert_eq!(cluster.run("sinfo -ha -o %R; sacctmgr -nP show account format=Account"), "main\nphysics\nroot");
}

#[test]
fn a_job_is_moved_to_the_top_and_given_a_priority_and_a_qos() {
    let cluster = Cluster::start("NodeName=n1 CPUs=1 RealMemory=1000");
    cluster.run("sacctmgr -i add qos low");
    cluster.await_state(&cluster.submit("--wrap 'sleep 600'"), "RUNNING");
    let [a, b, c] = ["a", "b", "c"].map(|name| cluster.submit(format!("-J {name} -t 60 --wrap true")));
    let order = "squeue -h -t PD -S -Q -o %j | xargs";
    cluster.run(format!("scontrol top {c},{b}"));
    cluster.await_output(order, "c b a");
    cluster.run(format!("scontrol update JobId={a} Priority=0 QOS=low TimeMin=5"));
    assert_eq!(cluster.run(format!("squeue -h -j {a} -O Reason,QOS,TimeMin | xargs")), "JobHeldUser low 5:00");
    cluster.run(format!("scontrol update JobId={a} Priority=4000000000"));
    cluster.await_output(order, "a c b");
    cluster.run(format!("rota update {a} --priority=0 && rota update {b} --top"));
    cluster.await_output(order, "b c a");
}
