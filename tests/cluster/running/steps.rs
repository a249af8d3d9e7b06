//! Steps: their tasks, streams, signals and exit codes.

use super::*;
use crate::harness::Cluster;

#[test]
fn a_step_has_the_scripts_environment_and_the_jobs_cpus_per_task() {
    let cluster = Cluster::start(ONE_NODE);
    cluster.run("mkdir bin; printf '#!/bin/sh\\necho $SLURM_CPUS_PER_TASK $SET ${KEPT_BACK-unset}' >bin/tool; chmod +x bin/tool");
    cluster.write("job.sh", "#!/bin/sh\nexport PATH=$PWD/bin:$PATH SET=yes\nsrun tool");
    cluster.run("KEPT_BACK=1 sbatch --wait --export=NONE -n2 -c4 -o out job.sh");
    assert_eq!(cluster.read("out"), "4 yes unset\n4 yes unset");
}

#[test]
fn ranks_are_laid_out_in_blocks_or_cycles() {
    let cluster = Cluster::start(TWO_NODES);
    let layout =
        |options| cluster.run(format!("srun -l -N2 -n4 {options} printenv SLURMD_NODENAME | sort | cut -c4- | xargs"));
    assert_eq!(layout(""), "n1 n1 n2 n2");
    assert_eq!(layout("-m cyclic"), "n1 n2 n1 n2");
    assert_eq!(layout("-m arbitrary -w n2,n1,n2,n2"), "n2 n1 n2 n2");
    assert_eq!(output_of(&cluster, "-N2 -c2 --exclusive", "echo $SLURM_TASKS_PER_NODE"), "2(x2)");
    assert_eq!(output_of(&cluster, "-J a", "srun printenv SLURM_JOB_NAME; srun -J b printenv SLURM_JOB_NAME"), "a\nb");
    assert_eq!(cluster.run("srun printenv SLURM_LAUNCH_NODE_IPADDR"), "127.0.0.1");
    assert_eq!(output_of(&cluster, "-N2", "srun -r1 -N1 printenv SLURMD_NODENAME"), "n2");
    assert_eq!(output_of(&cluster, "-N2 -n4", "srun -E -N1 -n1 printenv SLURM_NTASKS SLURM_NNODES"), "4\n2");
}

#[test]
fn steps_with_all_of_the_jobs_memory_run_side_by_side() {
    let cluster = Cluster::start(ONE_NODE);
    let step = |own, other| {
        format!("srun --exact -n1 --mem=0 sh -c 'touch {own}; until [ -e {other} ]; do sleep 0.1; done' &")
    };
    cluster.write("job.sh", format!("#!/bin/sh\n{}\n{}\nwait", step("a", "b"), step("b", "a")));
    cluster.await_state(&cluster.submit("-n2 --mem=2G job.sh"), "COMPLETED");
}

#[test]
fn a_step_takes_the_gpus_that_it_names_and_no_more() {
    let cluster = Cluster::start("NodeName=g[1-2] CPUs=8 RealMemory=8000 Gres=gpu:4");
    cluster.write("mask", "echo $SLURM_PROCID:$CUDA_VISIBLE_DEVICES");
    let masks = |job, step| output_of(&cluster, job, &format!("srun {step} sh mask | sort | xargs"));
    assert_eq!(masks("--gpus=2", "--gpus=0"), "0:");
    assert_eq!(masks("-N2 --gpus-per-node=2", "--gpus=1"), "0:0 1:");
    assert_eq!(masks("--gpus=1 --exclusive", ""), "0:0");
    assert_eq!(masks("-N2 -n3 --gpus=8", ""), "0:0,1,2,3 1:0,1,2,3 2:0,1,2,3");
    assert_eq!(masks("--gpus=2 --ntasks-per-gpu=2", ""), "0:0 1:0 2:1 3:1");
    assert_eq!(cluster.run("srun --gpus=4 --ntasks-per-gpu=1 sh mask | sort | xargs"), "0:0 1:1 2:2 3:3");
    assert_eq!(output_of(&cluster, "-N1", "srun -N2 true 2>/dev/null || echo refused"), "refused");
}

#[test]
fn streams_go_where_they_are_routed() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.write("both.sh", "echo out $SLURM_PROCID $(cat); echo err $SLURM_PROCID >&2");
    let srun = |options| cluster.try_run(format!("echo in | srun --quiet -N2 {options} sh both.sh | sort"));
    assert_eq!(srun("-i 1").stdout, "out 0\nout 1 in");
    assert_eq!(srun("-o none").stderr, "");
    let one = srun("-o 1 -e 0");
    assert_eq!((&*one.stdout, &*one.stderr), ("out 1 in", "err 0"));

    cluster.write("both", "stale\n");
    cluster.write("task1", "stale\n");
    srun("-o both");
    assert_eq!(cluster.run("sort both"), "err 0\nerr 1\nout 0 in\nout 1 in");
    srun("-l -o task%t -e errors/%N");
    assert_eq!(cluster.run("cat task0 task1 errors/n2"), "0: out 0 in\n1: out 1 in\n1: err 1");
    srun("-i none -o task%t -e none --open-mode=append");
    assert_eq!(cluster.read("task1"), "1: out 1 in\nout 1");
}

#[test]
fn lines_of_different_tasks_never_mix() {
    let cluster = Cluster::start(TWO_NODES);
    let counts = cluster.run("srun -n6 sh -c 'yes $SLURM_PROCID-abcdefghijklmnopq | head -n 30000' | sort | uniq -c");
    assert_eq!(counts.lines().map(|line| line.trim().split(' ').next().unwrap()).collect::<Vec<_>>(), ["30000"; 6]);
}

#[test]
fn a_slow_reader_slows_the_task_and_gets_every_byte() {
    let cluster = Cluster::start(TWO_NODES);
    let task = "echo $$ >writer; exec head -c 200M /dev/zero";
    let srun = cluster.spawn(format!("srun sh -c '{task}' | {{ {GATE}; wc -c; }}"));
    assert!(is_alive(&cluster, "writer"));
    let written = || cluster.run("awk '/^wchar/ { print $2 }' /proc/$(cat writer)/io").parse::<u64>().unwrap();
    eventually(|| written() > 2 << 20 && written() == written(), true);
    assert!(written() < 32 << 20, "{} bytes are held on the way", written());
    cluster.write("go", "");
    assert_eq!(srun.finish().stdout, (200 << 20).to_string());
}

#[test]
fn a_closed_pipe_ends_the_tasks_and_an_unread_one_holds_nothing_up() {
    let cluster = Cluster::start(ONE_NODE);
    assert_eq!(cluster.run("srun yes | head -n1"), "y");
    assert_eq!(cluster.run("yes | srun echo done"), "done");
    assert_mentions(cluster.refused("srun echo lost >/dev/full"), "No space left on device");
}

#[test]
fn srun_exits_as_its_worst_task() {
    let cluster = Cluster::start(TWO_NODES);
    let code = |options: &str, task: &str| cluster.try_run(format!("srun -N2 {options} bash -c '{task}'")).code;
    assert_eq!(code("", "exit $((SLURM_PROCID + 4))"), 5);
    assert_eq!(code("", "kill -KILL $$"), 137);
    assert_eq!(code("-K", "((SLURM_PROCID)) && exit 3; sleep 600"), 143);
    assert_eq!(code("-W1", "((SLURM_PROCID)) || sleep 600"), 137);
    assert_mentions(cluster.refused("srun ./missing"), "cannot run ./missing: No such file or directory");
    assert_mentions(
        output_of(&cluster, "", "srun -o /dev/null/x true; srun echo next"),
        "Not a directory (os error 20)\nnext",
    );
}

#[test]
fn signals_reach_the_tasks_from_srun_and_from_the_cluster() {
    let cluster = Cluster::start(TWO_NODES);
    let task = "trap 'echo usr1 >>log' USR1; trap 'echo term >>log; exit 9' TERM; echo up >>log; while :; do sleep 600 & wait; done";
    cluster.write("task.sh", task);
    let srun = cluster.spawn("echo $$ >srun; exec srun -N2 bash task.sh");
    let await_count = |word: &str, count: &str| cluster.await_output(format!("grep -c {word} log"), count);
    await_count("up", "2");
    cluster.run("kill -USR1 $(cat srun)");
    await_count("usr1", "2");
    cluster.run("scancel -s USR1 $(squeue -h -o %i)");
    await_count("usr1", "4");
    cluster.run("kill -TERM $(cat srun)");
    assert_eq!(srun.finish().code, 9);
    await_count("term", "2");
}

#[test]
fn tasks_on_different_nodes_share_pairs_through_pmi() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.write(
        "rank.sh",
        r#"ask() { echo "$1" >&$PMI_FD; read -r reply <&$PMI_FD; }
        ask 'cmd=init pmi_version=1 pmi_subversion=1'
        ask "cmd=put key=k$PMI_RANK value=from$PMI_RANK"
        ask cmd=barrier_in
        ask "cmd=get key=k$(((PMI_RANK + 1) % PMI_SIZE))"
        echo "${reply##*=}"
        [ "$1" = "$PMI_RANK" ] && exit 6
        ask cmd=barrier_in
        ask cmd=finalize"#,
    );
    assert_eq!(cluster.run("srun -l --mpi=pmi2 -N2 -n3 bash rank.sh | sort"), "0: from1\n1: from2\n2: from0");
    assert_eq!(cluster.try_run("srun --mpi=pmi2 -N2 -n3 bash rank.sh 2").code, 6);
}

#[test]
fn a_step_of_several_tasks_is_offered_pmi_unless_it_or_its_site_says_otherwise() {
    let offered =
        |cluster: &Cluster, options| cluster.run(format!("srun {options} sh -c 'echo ${{PMI_SIZE-no}}' | uniq"));
    let cluster = Cluster::start(TWO_NODES);
    assert_eq!(["-n2", "-n1", "-n2 --mpi=none"].map(|options| offered(&cluster, options)), ["2", "no", "no"]);
    let nested = cluster.run("srun -n2 sh -c 'srun --overlap -n1 env' | grep -c -e ^PMI_ -e ^PMIX_ || true");
    assert_eq!(nested, "0");
    let cluster = Cluster::start(&format!("MpiDefault=none\n{TWO_NODES}"));
    assert_eq!(["-n2", "-n1 --mpi=pmi2"].map(|options| offered(&cluster, options)), ["no", "1"]);
}

#[test]
fn without_a_library_only_a_step_that_asks_for_pmix_fails() {
    let cluster = Cluster::start(ONE_NODE);
    cluster.write("libpmix.so.2", "broken");
    assert_eq!(cluster.run("LD_LIBRARY_PATH=$PWD srun -n2 sh -c 'echo ${PMIX_RANK-no}' 2>&1"), "no\nno");
    assert_mentions(cluster.refused("LD_LIBRARY_PATH=$PWD srun --mpi=pmix true"), "the node needs OpenPMIx");
}

#[test]
fn a_step_can_leave_the_gpus_to_others() {
    let cluster = Cluster::start("NodeName=n1 CPUs=2 RealMemory=1000 Gres=gpu:2");
    let script = "for gres in none gpu:1; do srun -n1 --gres=$gres sh -c 'echo [${CUDA_VISIBLE_DEVICES-all}]'; done";
    assert_eq!(output_of(&cluster, "-n2 --gpus-per-task=1", script), "[]\n[0]");
}

#[test]
fn tasks_outnumber_cpus_only_with_overcommit() {
    let cluster = Cluster::start(TWO_NODES);
    let per_node = "printenv SLURMD_NODENAME | sort | uniq -c | xargs";
    assert_eq!(cluster.run(format!("srun -O -N2 -n20 {per_node}")), "10 n1 10 n2");
    assert_eq!(cluster.run("sacct -nXP -j1 -o ncpus"), "2");
    assert_eq!(cluster.run(format!("salloc -n2 srun -O -n5 {per_node}")), "5 n1");
    assert_mentions(cluster.refused("salloc -n2 srun -n5 true"), "asks for 5 tasks of 1 CPU");
    assert_mentions(cluster.refused("salloc -n2 srun -O -n513 true"), "asks for 513 tasks");
    assert_mentions(cluster.refused("salloc -n2 env -u SLURM_NTASKS srun -c2 true"), "the job's 2 tasks of 2 CPUs");
}
