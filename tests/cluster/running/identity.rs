//! Who a job runs as, and what one user, or a host without the grant, cannot do to another's.

use futures::stream;
use rota_model::{Uid, User};
use rota_proto::{AttemptId, CancelMatchingRequest, JobRef, ListNodesRequest, Packet, Route};
use rota_rpc::agents_client::AgentsClient;
use rota_rpc::rota_client::RotaClient;
use rota_rpc::steps_client::StepsClient;
use rota_transport::{caller, socket};
use tonic::transport::{Certificate, Channel, ClientTlsConfig};
use tonic::{Code, Request};

use super::*;
use crate::harness::{Cluster, Options};

/// Two accounts that every Linux system has.
const ALICE: u32 = 1;
const BOB: u32 = 2;

/// Only root can be two users.
fn shared_cluster() -> Cluster {
    assert!(nix::unistd::geteuid().is_root(), "this test needs root");
    Options::slurm_conf(TWO_NODES).shared().start()
}

fn whole(id: u64) -> JobRef {
    JobRef { id, indices: Vec::new() }
}

fn as_user<T>(uid: u32, message: T) -> Request<T> {
    let mut request = Request::new(message);
    caller::vouch(request.metadata_mut(), &User { uid: Uid(uid), gid: uid, name: uid.to_string(), groups: Vec::new() });
    request
}

#[test]
#[ignore = "needs root"]
fn jobs_and_steps_run_as_their_submitter_whatever_the_environment_claims() {
    let cluster = shared_cluster();
    let submit = "sbatch -QW -N2 -o new/out --wrap 'id -u; id -g; srun id -u; stat -c %u \"$TMPDIR\"'";
    cluster.run(format!("USER=root SLURM_JOB_UID=0 setpriv --reuid {ALICE} --regid {ALICE} --clear-groups {submit}"));
    assert_eq!(cluster.read("new/out"), format!("{ALICE}\n{ALICE}\n{ALICE}\n{ALICE}\n{ALICE}"));
    assert_eq!(cluster.run("stat -c %u:%g new new/out | uniq"), format!("{ALICE}:{ALICE}"));
}

#[test]
#[ignore = "needs root"]
fn an_ended_job_is_read_and_run_again_only_for_its_owner() {
    let cluster = shared_cluster();
    let (alice, bob) = (cluster.as_user(ALICE), cluster.as_user(BOB));
    alice.try_run("sbatch -W --wrap 'id -u >>runs; false'");
    for command in ["rota retry 1", "scontrol requeue 1", "scontrol write batch_script 1 -", "sacct --env-vars -j 1"] {
        assert_mentions(bob.refused(command), "job 1 belongs to");
    }
    assert_eq!(bob.run("sacct -nXP -j 1 -o JobID,SubmitLine"), "1|");
    cluster.try_run("rota retry 1 && rota wait 1");
    assert_eq!(cluster.read("runs"), format!("{ALICE}\n{ALICE}"));
}

#[test]
#[ignore = "needs root"]
fn a_user_cannot_change_enter_or_read_anothers_job() {
    let cluster = shared_cluster();
    let (alice, bob) = (cluster.as_user(ALICE), cluster.as_user(BOB));
    let job = start(&alice, "", "echo $0 >script; echo $PPID >supervisor; touch ready; sleep 600");
    let attempts = [
        format!("rota cancel {job}"),
        format!("rota requeue {job}"),
        format!("rota cancel --signal KILL {job}"),
        format!("srun --overlap --jobid {job} true"),
        format!("scontrol write batch_script {job} -"),
        "cat $(cat script)".into(),
        "cat /proc/$(cat supervisor)/environ".into(),
        "cat $ROTA_LOCAL_DIR/n1/host.key".into(),
        "ls $ROTA_LOCAL_DIR/c1/data".into(),
        "rota drain n1".into(),
    ];
    attempts.iter().for_each(|attempt| drop(bob.refused(attempt)));
    assert_eq!(cluster.state(&job), "RUNNING");
    alice.run(format!("cat $(cat script) && srun --overlap --jobid {job} true && rota cancel {job}"));
}

#[test]
#[ignore = "needs root"]
fn no_file_is_opened_where_its_user_could_not_open_it() {
    let cluster = shared_cluster();
    let alice = cluster.as_user(ALICE);
    cluster.run("mkdir closed; echo kept >closed/0; echo secret >closed/secret; chmod 600 closed/secret");
    alice.run("ln -s closed/0 link");
    for options in ["-o closed/0", "-e link", "-o closed/new/out", "-i closed/secret"] {
        let job = alice.submit(format!("{options} --wrap cat"));
        alice.await_state(&job, "FAILED");
        assert_mentions(alice.run(format!("rota why {job}")), "Permission denied");
    }
    assert_mentions(alice.refused("srun -o closed/%t echo overwritten"), "Permission denied");
    assert_eq!(cluster.run("ls closed | xargs; cat closed/0"), "0 secret\nkept");
}

#[tokio::test]
async fn a_node_speaks_only_for_users_with_a_job_on_it() {
    let cluster = Cluster::start(ONE_NODE);
    let cancel_from = async |host| {
        let host = cluster.credentials(host);
        let mut api = RotaClient::new(host.controller_channel(&host.controllers()[0]).unwrap());
        api.list_nodes(as_user(BOB, ListNodesRequest::default())).await.unwrap();
        let cancel = as_user(BOB, CancelMatchingRequest { filter: Some(Default::default()), idempotency: None });
        api.cancel_matching(cancel).await.map(drop).map_err(|status| status.code())
    };
    assert_eq!([cancel_from("n1").await, cancel_from("login").await], [Err(Code::PermissionDenied), Ok(())]);
}

#[tokio::test]
async fn the_socket_passes_on_neither_a_claimed_user_nor_the_agents_own_calls() {
    let cluster = Cluster::start(ONE_NODE);
    let job = cluster.submit("--hold --wrap true").parse().unwrap();
    let channel = socket::channel(cluster.socket());
    // As Bob, this would be refused.
    RotaClient::new(channel.clone()).get_job_files(as_user(BOB, whole(job))).await.unwrap();
    assert_eq!(AgentsClient::new(channel).attend(stream::empty()).await.unwrap_err().code(), Code::Unimplemented);
}

#[tokio::test]
async fn a_step_takes_tunnels_only_from_its_owner_on_its_own_hosts() {
    let cluster = Cluster::start(TWO_NODES);
    let job = start(&cluster, "-w n1", "srun sh -c 'touch ready; exec sleep 600'").parse().unwrap();
    let nodes = RotaClient::new(socket::channel(cluster.socket())).list_nodes(ListNodesRequest::default()).await;
    let address = nodes.unwrap().into_inner().nodes[0].facts.clone().unwrap().address;
    let own = nix::unistd::geteuid().as_raw();
    for (host, uid) in [("n2", own), ("login", own), ("n1", BOB)] {
        let route = Route { node: "n1".into(), attempt: Some(AttemptId { job, attempt: 0 }), ..Route::default() };
        let packets = stream::iter([Packet { route: Some(route), ..Packet::default() }]);
        let mut steps = StepsClient::new(cluster.credentials(host).node_channel("n1", &address).unwrap());
        assert_eq!(steps.tunnel(as_user(uid, packets)).await.unwrap_err().code(), Code::PermissionDenied);
    }
}

#[tokio::test]
async fn a_caller_without_a_certificate_or_a_token_gets_nothing() {
    let cluster = Cluster::start(ONE_NODE);
    let controller = cluster.credentials("login").controllers()[0].clone();
    let authority = Certificate::from_pem(std::fs::read(cluster.dir().join("login/ca.pem")).unwrap());
    let name = rota_transport::server_name("c1", rota_transport::Grant::Controller);
    let endpoint = Channel::from_shared(format!("https://{}", controller.address)).unwrap();
    let tls = ClientTlsConfig::new().ca_certificate(authority).domain_name(name);
    let channel = endpoint.tls_config(tls).unwrap().connect().await.unwrap();
    let listing = RotaClient::new(channel.clone()).list_nodes(as_user(0, ListNodesRequest::default())).await;
    assert_eq!(listing.unwrap_err().code(), Code::Unauthenticated);
    let attending = AgentsClient::new(channel).attend(stream::empty()).await.unwrap_err().code();
    assert!([Code::Unauthenticated, Code::PermissionDenied].contains(&attending), "{attending:?}");
}

#[test]
#[ignore = "needs root"]
fn a_user_neither_sees_nor_revokes_anothers_token() {
    let cluster = shared_cluster();
    let (token, other) = (cluster.run("rota token create"), cluster.as_user(BOB));
    assert_eq!(other.run("rota token list --json"), "[]");
    assert_mentions(other.refused(format!("rota token revoke {token}")), "you have no token");
    cluster.run(format!("ROTA_TOKEN={token} squeue"));
}

#[test]
fn a_token_stands_for_its_user_until_it_expires() {
    let cluster = Cluster::start(ONE_NODE);
    let elsewhere = |token: &str, command: &str| format!("env -u ROTA_LOCAL_DIR ROTA_TOKEN={token} {command}");
    let token = cluster.run("rota token create");
    cluster.run(elsewhere(&token, "sbatch --wait -o out --wrap 'id -u'"));
    assert_eq!(cluster.read("out"), cluster.run("id -u"));

    // The secret comes first.
    let forged = format!("{}{}{}", &token[..20], if &token[20..21] == "A" { "B" } else { "A" }, &token[21..]);
    assert_mentions(cluster.refused(elsewhere(&forged, "squeue")), "token");
    let brief = cluster.run("rota token create --lifetime 1s");
    eventually(|| cluster.try_run(elsewhere(&brief, "squeue")).stderr.contains("token"), true);
}

#[test]
#[ignore = "needs root"]
fn a_uid_without_an_account_gets_no_job_and_no_token() {
    let cluster = shared_cluster();
    let stranger = cluster.as_user(100_001);
    for command in ["sbatch --wrap true", "srun true", "rota token create"] {
        assert_mentions(stranger.refused(command), "uid 100001 has no account");
    }
}

#[test]
#[ignore = "needs root"]
fn a_token_keeps_no_groups() {
    let cluster = shared_cluster();
    let token = cluster.run(format!("setpriv --reuid {ALICE} --regid {ALICE} --groups 700 rota token create"));
    let job = cluster.run(format!("ROTA_TOKEN={token} sbatch --parsable --hold --wrap true"));
    assert_eq!(owner_of(&cluster, &job).groups, [0; 0]);
}

#[test]
#[ignore = "needs root"]
fn a_job_that_a_job_submits_has_its_primary_group() {
    let cluster = shared_cluster();
    let submit = |gid: u32, script: &str| {
        cluster.run(format!("setpriv --reuid {ALICE} --regid {gid} --clear-groups sbatch -w n1 --wrap '{script}'"));
    };
    submit(ALICE, "sleep 600");
    submit(BOB, "sleep 600");
    cluster.await_output("squeue -ho %t", "R\nR");
    for gid in [BOB, ALICE] {
        let from_node = format!("ROTA_SOCKET=$ROTA_LOCAL_DIR/n1/agent.sock setpriv --reuid {ALICE} --regid {gid}");
        let job = cluster.run(format!("{from_node} --clear-groups sbatch --parsable --hold --wrap true"));
        assert_eq!(owner_of(&cluster, &job).gid, gid);
    }
}

#[tokio::main(flavor = "current_thread")]
async fn owner_of(cluster: &Cluster, job: &str) -> User {
    let mut api = RotaClient::new(socket::channel(cluster.socket()));
    let explanation = api.explain(whole(job.parse().unwrap())).await.unwrap().into_inner();
    explanation.job.unwrap().user.unwrap().try_into().unwrap()
}

#[test]
#[ignore = "needs root"]
fn a_mail_address_is_shown_only_to_its_owner() {
    let cluster = shared_cluster();
    let (alice, bob) = (cluster.as_user(ALICE), cluster.as_user(BOB));
    let job = alice.submit("--hold --mail-type=END --mail-user=ada@example.org --wrap true");
    let sees_it = |shell: &Shell| shell.run(format!("scontrol show job {job}; qstat -f {job}")).contains("ada@");
    assert_eq!([&alice, &*cluster, &bob].map(sees_it), [true, true, false]);
}

#[test]
#[ignore = "needs root"]
fn root_on_a_compute_node_reads_and_drains_only_that_node() {
    let cluster = shared_cluster();
    let job = cluster.submit("--hold --wrap true");
    cluster.kill("n1");
    cluster.run("rota host invite n1 --grant node | rota host join --dir $ROTA_LOCAL_DIR/n1");
    cluster.revive("n1");
    let on_n1 = |command: &str| format!("export ROTA_SOCKET=$ROTA_LOCAL_DIR/n1/agent.sock; {command}");
    assert_eq!(cluster.run(on_n1("sinfo -ho %D; squeue -ho %i")), format!("2\n{job}"));
    for command in ["sbatch --wrap true", &format!("scancel {job}"), "rota drain n2", "rota token create"] {
        cluster.refused(on_n1(command));
    }

    cluster.run(on_n1("scontrol update NodeName=n1 State=DRAIN Reason=ecc"));
    assert_eq!(cluster.run("sinfo -hn n1 -o %E"), "ecc");
    cluster.run(on_n1("scontrol update NodeName=n1 State=RESUME"));
    cluster.run("rota drain n1 --reason repair");
    for command in ["rota resume n1", "rota drain n1 --reason mine"] {
        assert_mentions(cluster.refused(on_n1(command)), "root has drained n1 (repair)");
    }
}
