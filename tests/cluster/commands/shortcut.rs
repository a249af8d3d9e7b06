//! `rota-submit` sends a job in one frame, and leaves all else to `rota`.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use nix::sys::signal::Signal;
use rota_call::frame::{self, Failure};
use rota_proto::{ConfigReply, FramedCall, GetConfigRequest};
use rota_system::Program;

use super::TWO_NODES;
use crate::harness::{Cluster, assert_mentions, copy_programs, eventually};

const PATIENCE: Duration = Duration::from_secs(90);

#[test]
fn a_usual_submission_needs_no_other_program() {
    let cluster = Cluster::start(TWO_NODES);
    assert_eq!(
        cluster.run("basename $(readlink $(which sbatch)) && basename $(readlink $(which srun))"),
        "rota-submit\nrota"
    );
    copy_programs(&[Program::Submit], &cluster.path(""));
    cluster.run("ln -s rota-submit sbatch && ln -s rota-submit qsub");
    cluster.write("job", b"#!/bin/sh\n#PBS -l nodes=1\nprintf '%s\xff' \"$ODD\" >$HOME/said\n");

    // When an answer is slow, it turns to `rota`, which is not there.
    let alone = |command: &str| {
        let mut tries = std::iter::repeat_with(|| cluster.try_run(command)).take(30);
        tries.find(|ran| !ran.stderr.contains("install these programs")).expect("it never does without `rota`")
    };
    let is_id = |text: &str| text.parse::<u64>().is_ok();
    assert!(alone("ODD=$'\\xfe' ./sbatch job").stdout.strip_prefix("Submitted batch job ").is_some_and(is_id));
    cluster.run("rota wait 1");
    assert_eq!(std::fs::read(cluster.path("said")).unwrap(), b"\xfe\xff");
    assert!(alone("./qsub -h <job").stdout.strip_suffix(".lab").is_some_and(is_id));
    assert!(is_id(&alone("./rota-submit --hold --wrap true").stdout));
    assert_eq!(alone("./sbatch -c 99 job").stderr, cluster.refused("sbatch --test-only -c 99 job"));
    assert_mentions(cluster.refused("./sbatch --wait job"), "/rota; install these programs");
}

#[test]
fn what_was_read_from_a_pipe_reaches_rota() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.write("job", "#!/bin/sh\n#SBATCH --wait\nexit ${CODE:-5}\n");
    assert_eq!(cluster.try_run("cat job | sbatch").code, 5);
    assert_eq!(cluster.try_run("sbatch --export-file=<(printf CODE=6) <(cat job)").code, 6);
    // No file can be written, not even one in memory.
    assert_eq!(cluster.try_run("cat job | (ulimit -Sf 0; sbatch -Q --propagate=NONE)").code, 5);

    let first = cluster.run("echo true | qsub -terse -h -N first");
    let second = cluster.run("echo true | qsub -terse -hold_jid first");
    assert_mentions(cluster.run(format!("squeue -h -j {second} -o %E")), &format!(":{first}"));
}

#[test]
fn a_job_too_large_for_a_frame_goes_whole_and_warns_once() {
    let cluster = Cluster::start(TWO_NODES);
    let padding = "#".repeat(frame::MAX_MESSAGE_BYTES);
    cluster.write("job", format!("#!/bin/sh\ntrue\n#SBATCH -c 2\n{padding}\necho whole >said\n"));
    let ran = cluster.try_run("cat job | sbatch");
    assert_eq!((&*ran.stdout, ran.stderr.matches("sbatch: warning").count()), ("Submitted batch job 1", 1), "{ran:?}");
    cluster.await_output("cat said", "whole");
}

#[test]
fn the_first_try_counts_towards_the_timeout_and_keeps_its_key() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.signal("login", Signal::SIGSTOP);
    let complaint = cluster.refused("ROTA_TIMEOUT=0.3 sbatch --hold --wrap true");
    cluster.signal("login", Signal::SIGCONT);
    assert_mentions(&complaint, "The job may exist");
    let key = complaint.split_whitespace().last().unwrap();
    assert_eq!(cluster.submit(format!("{key} --hold --wrap true")), "1");
    assert_eq!(cluster.run("squeue -h -o %i"), "1");

    drop(UnixListener::bind(cluster.path("dead")).unwrap());
    assert_mentions(cluster.refused("ROTA_SOCKET=dead ROTA_TIMEOUT=1 sbatch --wrap true"), "Nothing was submitted");
}

#[test]
fn the_agent_hangs_up_on_what_is_no_call_of_the_api() {
    let cluster = Cluster::start(TWO_NODES);
    let answer_to = |bytes: &[u8], is_all: bool| {
        let (mut socket, mut answer) = (UnixStream::connect(cluster.socket()).unwrap(), Vec::new());
        socket.write_all(bytes).unwrap();
        if is_all {
            socket.shutdown(Shutdown::Write).unwrap();
        }
        // It may also reset the connection.
        let _ = socket.read_to_end(&mut answer);
        answer
    };
    let whole = frame::encode(&FramedCall { method: "GetConfig".into(), ..FramedCall::default() }).unwrap();
    assert_eq!(answer_to(&whole[..whole.len() - 1], true), b"");
    assert_eq!(answer_to(b"ROTA\xff\xff\xff\xff", false), b"");
    assert_eq!(answer_to(b"ROTA\0\0\0\x01\xff", false), b"");

    let call = |method| frame::call::<ConfigReply>(&cluster.socket(), method, &GetConfigRequest::default(), PATIENCE);
    assert!(matches!(call("rota.v1.Agents/Attend"), Err(Failure::Refused(_))));
    assert!(matches!(call("no call"), Err(Failure::Unanswered)));
    eventually(|| call("GetConfig").is_ok_and(|reply| reply.config.unwrap().name == "lab"), true);
}
