//! Clusters that start from a site's `slurm.conf`.

use crate::harness::Cluster;

const SITE: &str = "NodeName=n1 CPUs=4 RealMemory=8000
NodeName=n2 CPUs=4 RealMemory=8000 State=DRAIN Reason=repair
PartitionName=main Nodes=ALL Default=YES
PartitionName=lab Nodes=n1 AllocNodes=head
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
        assert!(first.contains("partition lab is closed") && first.ends_with("AllocNodes=head"), "{text}");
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

#[test]
fn an_import_follows_wildcards_and_writes_the_hooks() {
    let cluster = Cluster::start(SITE);
    cluster.run("mkdir conf.d prolog.d; cd prolog.d; for it in a b; do printf '#!/bin/sh\necho %s' $it >$it; chmod +x $it; done");
    cluster.write("conf.d/1.conf", "NodeName=n1 Port=5");
    cluster.write("conf.d/2.conf", "PartitionName=p Nodes=n1\nJobSubmitPlugins=lua");
    cluster.write("conf.d/2.conf.old", "not a setting");
    cluster.write("slurm.conf", "Include conf.d/*.conf\nProlog=prolog.d/*");
    let lists = [
        "# Left out, and this changes who may run what:\n#   conf.d/2.conf, line 2: JobSubmitPlugins=lua: every",
        "# Left out, and this does not matter:\n#   conf.d/1.conf, line 1: Port\n",
    ];
    let text = cluster.run("rota config import slurm.conf --hooks made");
    assert!(lists.iter().all(|list| text.contains(list)), "{text}");
    assert_eq!(cluster.run("made/prolog"), "b\na");
}

#[test]
fn a_dry_run_predicts_a_refusal() {
    let cluster = Cluster::start(SITE);
    cluster.await_state(&cluster.submit("-w n1 --wrap 'sleep 600'"), "RUNNING");
    cluster.write("slurm.conf", "NodeName=n2 CPUs=4 RealMemory=8000\nPartitionName=main Nodes=ALL");
    let apply = |option| cluster.refused(format!("rota config apply {option} --if-revision 1 --slurm-conf slurm.conf"));
    assert_eq!(apply("--dry-run"), apply("--yes"));
}
