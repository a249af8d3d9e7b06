//! Clusters that start from a site's `slurm.conf`.

use crate::harness::Cluster;

const SITE: &str = "NodeName=n1 CPUs=4 RealMemory=8000
NodeName=n2 CPUs=4 RealMemory=8000 State=DRAIN Reason=repair
PartitionName=main Nodes=ALL Default=YES
PartitionName=lab Nodes=n1 AllowGroups=games
PartitionName=whole Nodes=n1 OverSubscribe=EXCLUSIVE";

#[test]
fn an_import_opens_no_partition_and_says_so_first() {
    let cluster = Cluster::start(SITE);
    assert!(cluster.refused("sbatch -p lab --wrap true").contains("partition lab takes no new jobs"));
    assert_eq!(cluster.run("srun -p whole printenv SLURM_CPUS_ON_NODE"), "4");
    cluster.write("slurm.conf", format!("SlurmctldHost=head\n{SITE}"));
    let import = cluster.try_run("rota config import slurm.conf");
    for text in [import.stdout, import.stderr] {
        let first = text.lines().next().unwrap();
        assert!(first.contains("partition lab is closed") && first.ends_with("AllowGroups=games"), "{text}");
    }
}

#[test]
fn a_drained_node_stays_drained_until_it_is_resumed() {
    let cluster = Cluster::start(SITE);
    let job = cluster.submit("-w n2 --wrap true");
    cluster.await_output("squeue -h -o %r; sinfo -h -p main -n n2 -o '%T %E'", "ReqNodeNotAvail\ndrained repair");
    cluster.run("rota resume n2");
    cluster.await_state(&job, "COMPLETED");
    cluster.run("scontrol update partition=main MaxTime=60");
    assert_eq!(cluster.run("srun -w n2 printenv SLURMD_NODENAME"), "n2");
}

#[test]
fn where_memory_is_not_scheduled_no_job_has_a_limit() {
    let cluster = Cluster::start("SelectTypeParameters=CR_Core\nNodeName=n1 CPUs=4 RealMemory=40");
    cluster.write(
        "job.sh",
        "#!/bin/sh\nsrun --mem=10M sh -c 'x=$(yes | head -c 60M); touch $0; until [ -e go ]; do sleep 0.1; done' $1",
    );
    let jobs = [cluster.submit("job.sh a"), cluster.submit("--mem=30M job.sh b"), cluster.submit("--mem=30M job.sh c")];
    ["a", "b", "c"].into_iter().for_each(|name| cluster.await_file(name));
    assert_eq!(cluster.run("scontrol -d show job | grep -c ' Mem=0 '"), "3");
    cluster.write("go", "");
    jobs.iter().for_each(|job| cluster.await_state(job, "COMPLETED"));
    assert!(cluster.refused("sbatch --mem=50M --wrap true").contains("the largest has 40M"));
}
