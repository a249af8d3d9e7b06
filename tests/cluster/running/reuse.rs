//! A supervisor runs one job after another, and nothing of one reaches the next.

use std::collections::BTreeSet;

use super::*;
use crate::harness::Options;

const ONE_CPU: &str = "DefMemPerCPU=500\nNodeName=n1 CPUs=1 RealMemory=8000";

/// Runs `before` and then `after` as two tasks of an array, which have one script and, by that, one file of it.
///
/// A supervisor waits only briefly for its next job, so on a busy machine this may take more than one try.
#[track_caller]
fn in_one_supervisor(shell: &Shell, before: &str, after: &str) -> String {
    let script = format!(
        "#!/bin/bash\necho $PPID >>supervisors\nif [ $SLURM_ARRAY_TASK_ID = 0 ]; then\n{before}\nelse\n{after}\nfi\n"
    );
    shell.write("job.sh", script);
    let mut job = String::new();
    let supervisors = || {
        shell.run("rm -f supervisors");
        job = shell.submit("-a 0-1 -o out%a job.sh");
        shell.try_run(format!("rota wait {job}"));
        shell.run("uniq -c supervisors | wc -l; wc -l <supervisors")
    };
    eventually(supervisors, "1\n2");
    job
}

#[test]
fn a_job_finds_nothing_of_the_one_before_it() {
    let cluster = Cluster::start(ONE_CPU);
    let look = "umask; ulimit -Sa | grep -v locks; grep -E '^Sig(Pnd|Ign)' /proc/self/status; ls /proc/self/fd
        cat /proc/$$/oom_score_adj; ls -A $TMPDIR; stat -c '%a %h' $0; stat -c %a $TMPDIR; md5sum <$0; echo ${LEFT-}
        [ $SLURM_TASK_PID = $$ ] && [[ $TMPDIR = */rota-$SLURM_JOB_ID-* ]] && ls $(dirname $0)";
    let changes = [
        "export LEFT=1; umask 0; ulimit -n 50; trap '' HUP; exec 7>seven; kill -USR1 $PPID",
        "touch $TMPDIR/left; chmod 777 $0; setsid sleep 600 & echo $! >stray",
        "chmod 755 $TMPDIR; printf '#!/bin/cat ' 1<>$0; touch $(dirname $0)/left",
    ];
    for change in changes {
        in_one_supervisor(&cluster, &format!("{look}\necho $TMPDIR >first; {change}"), look);
        assert_eq!(cluster.read("out1"), cluster.read("out0"), "after {change}");
        assert!(cluster.read("out1").ends_with("record\nscript\nsupervisor.sock"));
        cluster.run("test ! -e $(cat first)");
    }
    assert!(!is_alive(&cluster, "stray"));
    // What is not needed goes, with its script.
    cluster.await_output("ls $ROTA_LOCAL_DIR/n1/attempts | xargs", "boot term");
    cluster.await_output("grep -lz \"^$ROTA_LOCAL_DIR/n1$\" /proc/[0-9]*/cmdline | wc -l", "2");
}

#[test]
fn a_job_is_not_charged_for_the_one_before_it() {
    let cluster = Cluster::start(ONE_CPU);
    let job = in_one_supervisor(&cluster, "dd if=/dev/zero of=/dev/null bs=100M count=1", "true");
    let peak = |task| {
        let told = cluster.run(format!("sacct -n -P --units=K -o MaxRSS -j {job}_{task}.batch"));
        told.trim().trim_end_matches('K').parse::<f64>().unwrap() / 1024.0
    };
    assert!(peak(0) >= 100.0 && peak(1) < 50.0, "{} and {}", peak(0), peak(1));
}

#[test]
fn each_job_has_its_own_script_variables_and_umask() {
    let cluster = Cluster::start(ONE_CPU);
    // More of them than an agent keeps, and some twice.
    let numbers = "$(seq 20) 20 1 19";
    cluster.run(format!(
        "for n in {numbers}; do
            (umask $((n % 8)); N=$n sbatch -H -J each -o /dev/null --wrap \"echo $((n / 2)) \\$N \\$(umask) >>ran\")
            echo $((n / 2)) $n 000$((n % 8)) >>wanted
        done; scontrol release $(squeue -h -o %i | paste -sd,)"
    ));
    cluster.await_output("sort ran", &cluster.run("sort wanted"));
}

#[test]
fn a_supervisor_that_was_killed_while_it_waited_costs_no_job() {
    let cluster = Cluster::start(ONE_CPU);
    for signal in ["KILL", "TERM"] {
        cluster.write("job.sh", "#!/bin/sh\necho $PPID >supervisor; echo ran >>log");
        cluster.run(format!("sbatch --wait job.sh; pid=$(cat supervisor)
            if grep -qz \"^$ROTA_LOCAL_DIR/n1$\" /proc/$pid/cmdline; then kill -{signal} $pid; fi; sbatch --wait job.sh"));
    }
    assert_eq!(cluster.read("log").lines().count(), 4);
}

#[test]
fn a_supervisor_that_an_epilog_has_left_a_process_takes_no_other_job() {
    let cluster = Cluster::start(ONE_CPU);
    install(&cluster, "n1", "epilog", &format!("[ -e daemon ] || {{ ({GATE}) & echo $! >daemon; }}"));
    cluster.run("sbatch --wait -a 0-1 --wrap 'echo $PPID >>supervisors'");
    assert_eq!(cluster.read("supervisors").lines().collect::<BTreeSet<_>>().len(), 2);
    assert!(is_alive(&cluster, "daemon"));
    cluster.write("go", "");
    eventually(|| is_alive(&cluster, "daemon"), false);
}

#[test]
fn a_supervisor_takes_its_own_oom_score_back() {
    let cluster = Cluster::start(ONE_CPU);
    start(&cluster, "", "echo $PPID >supervisor; echo $$ >script; touch ready; sleep 600");
    let score = |file| format!("cat /proc/$(cat {file})/oom_score_adj");
    cluster.await_output(score("supervisor"), &cluster.run(score("$ROTA_LOCAL_DIR/n1/pid")));
    assert_eq!(cluster.run(score("script")), "500");
}

#[test]
fn a_job_cannot_open_a_view_of_its_supervisors_memory() {
    let cluster = Cluster::start(ONE_CPU);
    let said = cluster.run("sbatch -Q --wait -i /proc/self/maps -o maps --wrap 'cat; echo ran'; cat maps");
    assert!(said.ends_with("ran") && !said.contains("rota-supervisor"), "{said}");
}

#[test]
fn a_job_that_cannot_start_tells_a_fifo_why() {
    let cluster = Cluster::start(ONE_CPU);
    let said = cluster.run("mkfifo fifo; sbatch -Q -o fifo -i missing --wrap true; cat fifo");
    assert!(said.contains("missing"), "{said}");
}

#[test]
#[ignore = "needs root"]
fn users_share_neither_a_supervisor_nor_a_script() {
    let cluster = Options::slurm_conf(ONE_CPU).shared().start();
    let [alice, bob] = [1, 2].map(|uid| cluster.as_user(uid));
    cluster.write("job.sh", "#!/bin/sh\necho $(id -u) $(stat -c %u $0 $TMPDIR) $PPID");
    let run = |user: &Shell, name| user.run(format!("sbatch -Q --wait -o {name} job.sh; cat {name}"));
    let said = [run(&alice, "a1"), run(&bob, "b1"), run(&alice, "a2"), run(&bob, "b2")];
    let said = said.each_ref().map(|line| line.lines().last().unwrap().rsplit_once(' ').unwrap());
    assert_eq!(said.map(|(owners, _)| owners), ["1 1 1", "2 2 2", "1 1 1", "2 2 2"]);
    assert!([0, 2].iter().all(|&own| [1, 3].iter().all(|&other| said[own].1 != said[other].1)));

    let readable = |user: &Shell| {
        run(&alice, "a3");
        let scripts = cluster.run("echo $ROTA_LOCAL_DIR/n1/attempts/idle-*/script");
        user.try_run(format!("find {scripts} -user 1 '(' -readable -o -writable ')' | wc -l")).stdout
    };
    eventually(|| readable(&alice) != "0", true);
    assert_eq!(readable(&bob), "0");
}
