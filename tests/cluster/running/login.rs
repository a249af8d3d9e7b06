//! Login shells: those from which PBS and Grid Engine start a script, and those whose variables Slurm collects.

use super::*;

/// As Debian's, it replaces `PATH`. It also leaves the directory, and replaces the arguments.
const PROFILE: &str = r#"PATH=/site/bin:/usr/bin:/bin; SITE=here; export SITE; cd /; set -- lost
module() { echo "loaded $2"; }"#;

/// The script's output, with the test's folder as the home.
#[track_caller]
fn output_after_login(cluster: &Cluster, dialect: &str, options: &str, script: &str) -> String {
    cluster.write(".profile", PROFILE);
    let job = qsub(cluster, dialect, &format!("-v HOME {options}"), script);
    cluster.try_run(format!("rota wait {job}"));
    cluster.read("out")
}

#[test]
fn a_qsub_script_has_the_functions_and_variables_of_its_shells_profile() {
    let cluster = Cluster::start(ONE_NODE);
    for dialect in ["torque", "pbspro", "sge"] {
        for shell in ["/bin/bash", "/bin/sh"] {
            let script = "module load solver; echo $SITE; command -v qsub >/dev/null && echo found";
            let output = output_after_login(&cluster, dialect, &format!("-S {shell}"), script);
            assert_eq!(output, "loaded solver\nhere\nfound", "{dialect} with {shell}");
        }
    }
}

#[test]
fn a_profile_changes_neither_a_scripts_directory_nor_its_arguments_nor_its_exit_code() {
    let cluster = Cluster::start(ONE_NODE);
    cluster.write(".profile", PROFILE);
    cluster.write(".bash_logout", "false");
    cluster.write("job.sh", "#!/bin/bash -eu\nprintf '%q ' \"${PWD##*/}\" $SITE \"$@\"; exit 7");
    let ran = cluster.try_run(r"qsub -sync y -cwd -v HOME -j y -o out job.sh '' 'WORDS $x' $'\xfe\n'");
    assert_eq!((ran.code, &*cluster.read("out")), (7, r"work here '' WORDS\ \$x $'\376\n' "));
}

#[test]
fn an_exported_path_outlasts_the_profile() {
    let cluster = Cluster::start(ONE_NODE);
    let output = output_after_login(&cluster, "torque", "-S /bin/bash -v PATH=/mine:/bin", "echo $PATH");
    assert_eq!(output, "/mine:/bin:/site/bin:/usr/bin:/bin");
}

#[test]
fn an_interpreter_that_is_missing_is_named() {
    let cluster = Cluster::start(ONE_NODE);
    let job = qsub(&cluster, "torque", "", "#!/no/such/shell");
    cluster.await_state(&job, "FAILED");
    assert_mentions(cluster.run(format!("rota why {job}")), "/no/such/shell: No such file or directory");
}

#[test]
#[ignore = "needs root, and mount namespaces"]
fn the_users_own_shell_logs_in_for_slurm_on_request_and_for_any_pbs_script() {
    let cluster = Cluster::start(ONE_NODE);
    cluster.write(".bash_profile", format!("echo welcome >&2\n{PROFILE}\nexport -f module; export BOTH=login"));
    cluster.write("passwd", format!("root:x:0:0::{}:/bin/bash\n", cluster.path("").display()));
    restart_with_mounts(&cluster, "n1", "mount --bind passwd /etc/passwd");
    let script = "echo ${SITE-none} $BOTH $(module load solver 2>/dev/null) $(srun printenv SLURM_PROCID)";
    assert_eq!(output_of(&cluster, "--export=NONE", script), "here login loaded solver 0");
    assert_eq!(output_of(&cluster, "--export=BOTH=mine", script), "here mine loaded solver 0");
    assert_eq!(output_of(&cluster, "", script), "none 0");

    let job = qsub(&cluster, "torque", "", "#!/usr/bin/env python3\nimport os; print(os.environ['SITE'])");
    cluster.await_state(&job, "COMPLETED");
    assert_eq!(cluster.read("out"), "welcome\nhere");
}

#[test]
fn a_script_runs_once_although_the_profile_replaces_the_shell() {
    let cluster = Cluster::start(ONE_NODE);
    cluster.write(".profile", "exec /bin/sh");
    for dialect in ["torque", "sge"] {
        let job = qsub(&cluster, dialect, "-v HOME -S /bin/bash", &format!("echo {dialect} >>$HOME/ran; exit 7"));
        assert_eq!(cluster.try_run(format!("rota wait {job}")).code, 7);
        assert_mentions(cluster.read("out"), "your profile ends the login shell");
    }
    assert_eq!(cluster.read("ran"), "torque\nsge");
}

#[test]
fn a_script_whose_shell_env_finds_has_the_profiles_functions() {
    let cluster = Cluster::start(ONE_NODE);
    assert_eq!(output_after_login(&cluster, "sge", "", "#!/usr/bin/env bash\nmodule load solver"), "loaded solver");
}
