//! A site's policy on a real cluster: the manual's university, roles, groups, privacy and exact limits.

use rota_model::{JobSpec, Launch, Uid, User};
use rota_proto::{NewJob, SubmitRequest};
use rota_rpc::rota_client::RotaClient;
use rota_transport::caller;

use crate::harness::{Cluster, Options, Shell, assert_mentions};

/// Accounts that every Linux system has, each with a group of the same name and number.
const USERS: [(&str, &str, u32); 3] = [("ada", "daemon", 1), ("bob", "bin", 2), ("cyril", "sys", 3)];
const ONE_NODE: &str = r#"
nodes = [{ names = "n1", cpus = 4, memory = "4G" }]
partitions = [{ name = "main", nodes = "ALL", default = true }, { name = "club", nodes = "ALL", allow_users = ["@bin"] }]
"#;

fn with_real_users(text: &str) -> String {
    USERS.iter().fold(text.into(), |text, (name, real, _)| text.replace(name, real))
}

fn site(toml: &str) -> (Cluster, [Shell; 3]) {
    assert!(nix::unistd::geteuid().is_root(), "this test needs root");
    let cluster = Options::toml(&with_real_users(toml)).shared().start();
    cluster.write("job.sh", "#!/bin/sh\nexec sleep 600\n");
    let users = USERS.map(|(.., uid)| cluster.as_user(uid));
    (cluster, users)
}

#[test]
#[ignore = "needs root"]
fn the_manuals_university_works_as_it_says() {
    let manual = include_str!("../../../docs/site-policy.md");
    let mut example = manual.split("```").skip(1);
    let (cluster, [ada, bob, cyril]) = site(example.next().unwrap().trim_start_matches("toml"));
    let table = example.next().unwrap().split("\n\n").find(|paragraph| paragraph.starts_with('|')).unwrap();
    let commands: Vec<_> = table.lines().filter_map(|row| row.split('`').nth(1)).map(with_real_users).collect();
    let [barred, scavenger, owner, large, over_budget, new_member] = commands.try_into().unwrap();
    let submit = |user: &Shell, command: &str| user.submit(command.trim_start_matches("sbatch"));

    assert_mentions(bob.refused(barred), "partition physics is not for account chemistry");
    let scavenger = submit(&bob, &scavenger);
    cluster.await_state(&scavenger, "RUNNING");
    cluster.await_state(&submit(&ada, &owner), "RUNNING");
    assert_eq!(cluster.state(&scavenger), "PENDING");

    let large = submit(&bob, &large);
    cluster.await_state(&large, "RUNNING");
    let over_budget = submit(&bob, &over_budget);
    assert_mentions(bob.run(format!("rota why {over_budget}")), "of 6000 (budget.billing); the job needs 300 more");
    bob.run(format!("scancel {large}"));
    cluster.await_state(&over_budget, "RUNNING");

    assert_mentions(cyril.refused("sbatch job.sh"), "is in no account");
    ada.run(new_member);
    cyril.submit("-p physics job.sh");
}

#[test]
#[ignore = "needs root"]
fn an_operator_manages_jobs_and_nodes_and_cannot_become_another_user() {
    let (cluster, [operator, bob, _]) = site(&format!("{ONE_NODE}accounts.lab = {{}}\nusers.ada.role = 'operator'"));
    let (running, held) = (cluster.submit("job.sh"), cluster.submit("--hold job.sh"));
    cluster.await_state(&running, "RUNNING");
    let as_root = [
        format!("srun --overlap --jobid {running} true"),
        format!("scontrol write batch_script {held} -"),
        format!("scontrol update JobId={held} StdOut=elsewhere"),
        format!("scontrol update JobId={held} Name=../elsewhere"),
        "rota token create --user root".into(),
        "rota token create --user bin".into(),
        "rota host invite intruder".into(),
        "scontrol update PartitionName=main MaxTime=5".into(),
        "sacctmgr -i modify user daemon set AdminLevel=Admin".into(),
        "sacctmgr -i add qos mine".into(),
    ];
    as_root.iter().for_each(|attempt| drop(operator.refused(attempt)));
    let managing = [
        format!("scontrol update JobId={held} Priority=2000000"),
        format!("scontrol update JobId={running} TimeLimit=5"),
        "sacctmgr -i add account team parent=lab".into(),
        "rota drain n1".into(),
        format!("rota cancel {running}"),
    ];
    for command in managing {
        bob.refused(&command);
        operator.run(&command);
    }
}

#[test]
#[ignore = "needs root"]
fn a_coordinator_gives_no_more_than_their_account_has() {
    let (_cluster, [coordinator, ..]) = site(&format!(
        "{ONE_NODE}qos.high = {{}}\nusers.ada.coordinates = ['lab']
         accounts.other = {{ members = ['cyril'] }}
         accounts.lab = {{ members = [], max_cpus = 2, limits.per_job.cpus = 2 }}"
    ));
    for (change, complaint) in [
        ("modify account lab set GrpTRES=cpu=99", "you do not coordinate account root"),
        ("add user bin account=lab MaxTRES=cpu=3", "per_job.cpus may not be looser"),
        ("add user bin account=lab QOS=high", "may not use QOS high"),
        ("add user bin account=other", "you do not coordinate account other"),
        ("modify account other set parent=lab", "you do not coordinate account root"),
        ("modify account lab set RawUsage=0", "resets use"),
    ] {
        assert_mentions(coordinator.refused(format!("sacctmgr -i {change}")), complaint);
    }
    coordinator
        .run("sacctmgr -i add account team parent=lab && sacctmgr -i add user bin,sys account=team MaxTRES=cpu=1");
}

#[test]
#[ignore = "needs root"]
fn a_coordinator_moves_a_job_only_among_their_own_accounts() {
    let (_cluster, [coordinator, bob, _]) = site(&format!(
        "{ONE_NODE}users.ada.coordinates = ['lab']\naccounts.grant.members = ['bob']
         accounts.lab.members = ['bob']\naccounts.team = {{ parent = 'lab', members = ['bob'] }}"
    ));
    let update = format!("scontrol update JobId={} Account", bob.submit("-H -A lab job.sh"));
    assert_mentions(coordinator.refused(format!("{update}=grant")), "you do not coordinate account grant");
    coordinator.run(format!("{update}=team"));
    bob.run(format!("{update}=grant"));
}

#[test]
#[ignore = "needs root"]
fn groups_come_from_the_system_also_for_a_token() {
    let (cluster, [ada, bob, _]) = site(&format!("{ONE_NODE}accounts.chess.members = ['@bin']"));
    assert_mentions(ada.refused("sbatch -p club job.sh"), "partition club is not for daemon");
    let own = bob.submit("-H -p club job.sh");
    let by_token = cluster.run("ROTA_TOKEN=$(rota token create --user bin) sbatch --parsable -H -p club job.sh");
    assert_eq!(cluster.run(format!("squeue -h -j {own},{by_token} -o '%u %a'")), "bin chess\nbin chess");
}

#[test]
#[ignore = "needs root"]
fn what_is_private_shows_in_no_command() {
    let (cluster, [ada, bob, coordinator]) = site(&format!(
        "{ONE_NODE}policy.private = ['jobs', 'usage', 'accounts', 'users', 'reservations']
         accounts.secret_lab.members = ['ada']\naccounts.arts.members = ['bob']\nusers.cyril.coordinates = ['secret_lab']"
    ));
    let [ended, running] = ["-W --wrap true", "-n 4 job.sh"].map(|it| ada.submit(format!("-J secret_name {it}")));
    cluster.await_state(&running, "RUNNING");
    cluster.run("scontrol create reservation ReservationName=secret_course StartTime=now+9days Duration=5 Nodes=n1 Users=daemon Flags=IGNORE_JOBS");
    let waiting = bob.submit("-t 5 job.sh");
    let unlimited = bob.submit("job.sh");
    let dependent = bob.submit(format!("--dependency afternotok:{ended} job.sh"));
    let looking = format!(
        "exec 2>&1; squeue -a; sacct -a; rota jobs --all; rota jobs --all --at now; rota events; rota usage; qstat -f; sshare -a
         sacctmgr -P show assoc; sacctmgr -P show user; rota config show; scontrol show reservation; rota why {waiting}; rota why {unlimited}
         for job in {ended} {running}; do rota show $job; rota why $job; rota why $job --at now; done
         rota why {dependent}; rota wait {ended}; scontrol top {running}; true"
    );
    let seen = bob.run(&looking);
    assert!(!seen.contains("secret") && !seen.contains("daemon") && seen.contains("another user's job"), "{seen}");
    assert_mentions(seen, &format!("job {ended} (private) ended as"));
    assert_eq!(bob.run("sinfo -h -p main -o %t"), "alloc");
    for insider in [ada, coordinator] {
        assert_eq!(insider.run("squeue -h -o %j"), "secret_name");
    }
    assert_eq!(cluster.run("squeue -h | wc -l"), "3");
}

#[test]
#[ignore = "needs root"]
fn where_events_are_private_so_is_the_past_of_the_nodes() {
    let (cluster, [ada, ..]) = site(&format!("{ONE_NODE}policy.private = ['events']"));
    assert_mentions(ada.refused("rota nodes --at now"), "keeps events private");
    assert_mentions(cluster.run("rota nodes --at now"), "n1");
}

fn three_controllers_and_room_for_20_jobs() -> Cluster {
    Options::toml(&format!("{ONE_NODE}users.'*'.limits.queued.jobs = 20")).controllers(3).start()
}

#[tokio::test]
async fn a_bound_on_the_queue_holds_while_three_controllers_admit() {
    let cluster = three_controllers_and_room_for_20_jobs();
    let login = cluster.credentials("login");
    let channels: Vec<_> = login.controllers().iter().map(|to| login.controller_channel(to).unwrap()).collect();
    let submit = async |channel| {
        let launch = Launch { work_dir: b"/".into(), ..Launch::default() };
        let spec = JobSpec { name: "held".into(), hold: true, launch, ..JobSpec::default() };
        let jobs = vec![NewJob { spec: Some(spec.into()), script: 0, environment: 1 }];
        let files = vec!["#!/bin/sh\n".into(), "".into()];
        let mut request = tonic::Request::new(SubmitRequest { jobs, files, ..SubmitRequest::default() });
        caller::vouch(request.metadata_mut(), &User { uid: Uid(1), gid: 1, name: "ada".into(), groups: Vec::new() });
        RotaClient::new(channel).submit(request).await
    };
    let replies = futures::future::join_all(channels.into_iter().cycle().take(60).map(submit)).await;
    let refusals: Vec<_> = replies.into_iter().filter_map(Result::err).collect();
    refusals.iter().for_each(|refusal| assert_mentions(refusal.message(), "would pass its limit of 20"));
    assert_eq!((refusals.len(), cluster.run("squeue -h | wc -l")), (40, "20".into()));
}

#[test]
fn a_bound_on_the_queue_holds_across_a_failover() {
    let cluster = three_controllers_and_room_for_20_jobs();
    let flood =
        "for loop in 1 2 3 4 5 6; do (for job in 1 2 3 4 5; do sbatch -H -a 1-2 --wrap true; done) & done; wait";
    let flood = cluster.spawn(flood);
    cluster.await_output("squeue -h | head -1 | wc -l", "1");
    cluster.kill("leader");
    let ran = flood.finish();
    assert_eq!((ran.stdout.lines().count(), cluster.run("squeue -hr | wc -l")), (10, "20".into()), "{ran:#?}");
    assert_mentions(ran.stderr, "2 more would pass its limit of 20");
}

#[test]
fn an_update_names_the_tasks_that_a_limit_keeps_as_they_are() {
    let cluster = Options::toml(&format!("{ONE_NODE}qos.small.limits.per_job.cpus = 2")).start();
    let array = cluster.submit("-H -a 1-3 --wrap true");
    cluster.run(format!("scontrol update JobId={array}_2 QOS=small"));
    let complaint = cluster.refused(format!("scontrol update JobId={array} CPUsPerTask=4"));
    assert_mentions(complaint, &format!("but not {array}_2: job asks for 4 CPUs"));
}

#[test]
fn a_partition_with_jobs_is_not_deleted() {
    let cluster = Options::toml(ONE_NODE).start();
    let job = cluster.submit("-H --wrap true");
    assert_mentions(cluster.refused("scontrol delete PartitionName=main"), "partition main has jobs");
    cluster.run(format!("scancel {job} && scontrol delete PartitionName=main"));
}
