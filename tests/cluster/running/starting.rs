//! What a job starts with: its files, directory, arguments, variables and limits.

use super::*;
use crate::harness::Cluster;

#[test]
fn a_job_gets_its_submitters_circumstances_byte_for_byte() {
    let cluster = Cluster::start(ONE_NODE);
    cluster.write("job.sh", "#!/bin/bash\nprintf '%q ' \"$@\" \"$ODD\" \"${PWD##*/}\" \"$(umask)\" \"$(cat)\"");
    cluster.run(
        r#"mkdir 'a b'; echo fed >in; umask 027
        ODD=$'x\xff\ny' sbatch --wait -D 'a b' -i ../in -o ../out job.sh '' '$HOME' $'\xfe'"#,
    );
    assert_eq!(cluster.read("out"), r"'' \$HOME $'\376' $'x\377\ny' a\ b 0027 fed ");
    assert_eq!(cluster.run("stat -c %a out"), "640");
}

#[test]
fn a_job_inherits_no_descriptor_or_ignored_signal() {
    let cluster = Cluster::start(ONE_NODE);
    let script = "ls /proc/self/fd | xargs; grep -E '^Sig(Blk|Ign)' /proc/self/status | cut -f2";
    let wanted = "0 1 2 3\n0000000000000000\n0000000000000000";
    assert_eq!(output_of(&cluster, "", script), wanted);
    assert_eq!(output_of(&cluster, "", &format!("srun bash -c {}", shlex::try_quote(script).unwrap())), wanted);
}

#[test]
fn missing_output_directories_are_created() {
    let cluster = Cluster::start(ONE_NODE);
    let job = cluster.submit("--wait -o 'new/%j/out' --wrap 'echo here'");
    assert_eq!(cluster.read(format!("new/{job}/out")), "here");
}

#[test]
fn an_unusable_path_fails_the_job_with_the_path_and_the_error() {
    let cluster = Cluster::start(ONE_NODE);
    cluster.write("file", "");
    cluster.write("odd.sh", "#!/no/such/shell\n");
    let cases = [
        ("-o file/out --wrap true", "file/out: Not a directory"),
        ("-D gone --wrap true", "gone: No such file or directory"),
        ("-i absent --wrap true", "absent: No such file or directory"),
        ("odd.sh", "/no/such/shell: No such file or directory"),
    ];
    for (arguments, cause) in cases {
        let job = cluster.submit(arguments);
        cluster.await_state(&job, "FAILED");
        assert_mentions(cluster.run(format!("rota why {job}")), cause);
    }
}

#[test]
fn a_job_has_a_private_tmpdir_for_as_long_as_it_runs() {
    let cluster = Cluster::start(ONE_NODE);
    let output = output_of(&cluster, "", "cd $TMPDIR; mkdir -p a/b; chmod 500 a; stat -c %a .; pwd");
    let (mode, path) = output.split_once('\n').unwrap();
    assert_eq!(mode, "700");
    assert!(!std::path::Path::new(path).exists(), "{path} is left");
}

#[test]
fn each_job_sees_its_own_gpus() {
    let cluster = Cluster::start("NodeName=g1 CPUs=8 RealMemory=8000 Gres=gpu:a100:3");
    start(&cluster, "--gres=gpu:1", &format!("touch ready; {GATE}"));
    assert_eq!(output_of(&cluster, "--gres=gpu:2", "echo $CUDA_VISIBLE_DEVICES"), "1,2");
    assert_eq!(cluster.run("CUDA_VISIBLE_DEVICES=0 srun bash -c 'echo ${CUDA_VISIBLE_DEVICES-unset}'"), "");
    assert_eq!(output_of(&cluster, "", "echo \"[${CUDA_VISIBLE_DEVICES-unset}]\""), "[]");
    assert_eq!(cluster.run("srun -l -n2 --gpus-per-task=1 printenv CUDA_VISIBLE_DEVICES | sort"), "0: 1\n1: 2");
}

#[test]
fn a_low_limit_at_submission_is_carried_over_only_when_asked() {
    let cluster = Cluster::start(ONE_NODE);
    let files =
        |options| cluster.run(format!("ulimit -Sn 256; sbatch -QW -o out {options} --wrap 'ulimit -Sn'; cat out"));
    assert_eq!(files(""), cluster.run("ulimit -Hn"));
    assert_eq!(files("--propagate=NOFILE"), "256");
    let raised =
        cluster.run("ulimit -Ss hard; sbatch -QW -o out --wrap 'ulimit -Ss; srun sh -c \"ulimit -Ss\"'; uniq out");
    assert_eq!(raised, cluster.run("ulimit -Hs"));
}

#[test]
fn a_node_without_gpus_sets_no_mask() {
    let cluster = Cluster::start(ONE_NODE);
    assert_eq!(cluster.run("CUDA_VISIBLE_DEVICES=0 srun bash -c 'echo ${CUDA_VISIBLE_DEVICES-unset}'"), "unset");
}

#[test]
fn a_tmpdir_that_the_submitter_names_is_made_and_kept_and_no_other_is_inherited() {
    let cluster = Cluster::start(ONE_NODE);
    let big = cluster.path("big").display().to_string();
    let script = "echo $TMPDIR; srun printenv TMPDIR; sbatch -QW -o nested --wrap 'echo $TMPDIR; echo $ROTA_TMPDIR'";
    assert_eq!(output_of(&cluster, &format!("--export=ALL,TMPDIR={big}"), script), format!("{big}\n{big}"));
    assert_eq!(cluster.run("test -d big && uniq nested | wc -l"), "1");
    let chosen = cluster.run("srun --export=ALL,TMPDIR=$PWD/chosen sh -c 'cd $TMPDIR && pwd'");
    assert_eq!(chosen, cluster.path("chosen").display().to_string());
}

#[test]
fn consecutive_tasks_share_a_gpu() {
    let cluster = Cluster::start("NodeName=g1 CPUs=8 RealMemory=8000 Gres=gpu:2");
    let masks = cluster.run("srun -l --gpus=2 --ntasks-per-gpu=2 printenv CUDA_VISIBLE_DEVICES | sort | xargs");
    assert_eq!(masks, "0: 0 1: 0 2: 1 3: 1");
}
