//! The REST API, where rota goes beyond Slurm or differs. `tests/compat/site` compares the rest with Slurm's.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use super::TWO_NODES;
use crate::harness::{Cluster, Options, assert_mentions};

#[derive(Clone)]
struct Client {
    address: String,
    headers: String,
}

impl Client {
    /// One for each controller.
    fn all(cluster: &Cluster, token_options: &str) -> Vec<Self> {
        let token = cluster.run(format!("scontrol token {token_options}")).replace("SLURM_JWT=", "");
        let status: Value = serde_json::from_str(&cluster.run("rota cluster status --json")).unwrap();
        let addresses = status["members"].as_array().unwrap().iter().map(|it| it["address"].as_str().unwrap().into());
        addresses.map(|address| Self { address, headers: format!("X-SLURM-USER-TOKEN: {token}\r\n") }).collect()
    }

    fn of(cluster: &Cluster) -> Self {
        Self::all(cluster, "").remove(0)
    }

    fn with(&self, header: &str) -> Self {
        Self { headers: format!("{}{header}\r\n", self.headers), ..self.clone() }
    }

    /// `line` is such as `GET slurm/jobs`. An answer in HTTP/1.0 has no chunks.
    fn send(&self, line: &str, body: &str) -> (u16, Value) {
        let (line, headers) = (line.replacen(' ', " /", 1), &self.headers);
        let line = line.replace("/slurm/", "/slurm/v0.0.42/").replace("/slurmdb/", "/slurmdb/v0.0.42/");
        let (mut connection, mut answer) = (TcpStream::connect(&self.address).unwrap(), String::new());
        let request = format!("{line} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
        connection.write_all(request.as_bytes()).unwrap();
        connection.read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap())
    }

    fn get(&self, path: &str) -> Value {
        let (status, answer) = self.send(&format!("GET {path}"), "");
        assert_eq!(status, 200, "{answer}");
        answer
    }

    /// A held job with these fields.
    fn submit(&self, mut job: Value) -> (u16, Value) {
        (job["script"], job["hold"]) = ("#!/bin/sh\ntrue".into(), true.into());
        self.send("POST slurm/job/submit", &json!({ "job": job }).to_string())
    }
}

fn error((status, answer): (u16, Value)) -> String {
    let error = &answer["errors"][0];
    format!("{status} {} {}", error["source"].as_str().unwrap(), error["description"].as_str().unwrap())
}

#[test]
fn a_key_makes_one_job_on_whichever_controller_and_a_failover_is_waited_for() {
    let cluster = Options::slurm_conf(TWO_NODES).controllers(3).start();
    let clients: Vec<_> = Client::all(&cluster, "").iter().map(|it| it.with("Idempotency-Key: once")).collect();
    let ids: Vec<_> = clients.iter().map(|it| it.submit(json!({ "name": "a" })).1["job_id"].clone()).collect();
    assert_eq!(ids, [1, 1, 1]);
    assert_eq!(clients[0].submit(json!({ "name": "another" })).0, 400);

    let (all, pings) = (Client::all(&cluster, ""), clients[0].get("slurm/ping"));
    let follower = pings["pings"].as_array().unwrap().iter().position(|it| it["primary"] == false).unwrap();
    cluster.kill(
        pings["pings"].as_array().unwrap().iter().find(|it| it["primary"] == true).unwrap()["hostname"]
            .as_str()
            .unwrap(),
    );
    assert_eq!(all[follower].submit(json!({ "name": "b" })).1["job_id"], 2);
    assert_eq!(cluster.run("squeue -h -S i -o %j"), "a\nb");
}

#[test]
fn a_token_acts_for_its_user_alone_until_it_is_revoked() {
    let cluster = Cluster::start(TWO_NODES);
    let client = Client::of(&cluster);
    assert_mentions(
        error(client.with("X-SLURM-USER-NAME: somebody").send("GET slurm/jobs", "")),
        "403 X-SLURM-USER-NAME",
    );
    assert_mentions(error(client.submit(json!({ "user_id": 4242 }))), "403 #/job/user_id");
    let with_only = |header: String| Client { headers: String::new(), ..client.clone() }.with(&header);
    with_only(format!("Authorization: Bearer {}", cluster.run("rota token create"))).get("slurm/jobs");
    let page_key = cluster.run("rota web").split_once("#key=").unwrap().1.to_owned();
    for header in ["Accept: */*".into(), format!("X-SLURM-USER-TOKEN: {page_key}")] {
        assert_eq!(with_only(header).send("GET slurm/jobs", "").0, 401);
    }
    cluster.run(format!("rota token revoke {}", client.headers.split_once(' ').unwrap().1.trim()));
    assert_mentions(error(client.send("GET slurm/jobs", "")), "401  the token has expired, was revoked");
}

#[test]
fn a_job_does_not_take_the_token_along() {
    let cluster = Cluster::start(TWO_NODES);
    assert_eq!(
        cluster.run("export $(scontrol token); sbatch -QW -o out --wrap 'echo ${SLURM_JWT-none}'; cat out"),
        "none"
    );
}

#[test]
fn bad_input_is_refused_by_its_field_and_makes_no_job() {
    let cluster = Cluster::start(TWO_NODES);
    let client = Client::of(&cluster);
    for (job, wanted) in [
        (json!({ "tasks": "x" }), "400 #/job/tasks job.tasks: must be a whole number"),
        (json!({ "tasks": -1 }), "400 #/job/tasks "),
        (json!({ "time_limit": -1 }), "400 #/job/time_limit "),
        (json!({ "memory_per_node": 5, "memory_per_cpu": 5 }), "cannot be given together with memory_per_node"),
        (json!({ "memory_per_node": { "set": true, "value": 512 } }), "400 #/job/memory_per_node "),
        (json!({ "kill_warning_delay": 5 }), "400 #/job/kill_warning_delay "),
        (json!({ "clusters": "elsewhere" }), "400 #/job/clusters "),
        (json!({ "environment": ["A"] }), "400 #/job/environment "),
        (json!({ "name": "a\0b" }), "400 #/job/name "),
        (json!({ "required_nodes": ["/etc/hostname"] }), "400 #/job/required_nodes "),
        (json!({ "current_working_directory": "here" }), "400 #/job/current_working_directory "),
        (json!({ "burst_buffer": "x" }), "400 #/job/burst_buffer job.burst_buffer: is not supported"),
        (json!({ "partition": "lost" }), "lost"),
    ] {
        assert_mentions(error(client.submit(job)), wanted);
    }
    let parts = json!({ "jobs": [{ "script": "#!/bin/sh", "tasks": 1 }, { "tasks": 0 }] }).to_string();
    assert_mentions(error(client.send("POST slurm/job/submit", &parts)), "400 #/jobs/1/tasks ");
    assert_mentions(error(client.send("POST slurm/job/submit", "{")), "400 # the body is not JSON");
    assert_mentions(error(client.send("GET slurmdb/jobs?start_time=soon", "")), "400 #/start_time ");
    assert_eq!([client.send("PUT slurm/jobs", "").0, client.send("GET slurm/lost", "").0], [405, 404]);
    assert_eq!(client.get("/slurm/jobs/")["jobs"], json!([]));
}

#[test]
fn what_is_not_honoured_is_warned_of() {
    let cluster = Cluster::start(TWO_NODES);
    let job = json!({ "script": "#!/bin/sh\r\n#SBATCH -c 2\r\ntrue\r\n", "memory_per_nod": 5, "contiguous": true, "network": "" });
    let (status, answer) =
        Client::of(&cluster).send("POST slurm/job/submit", &format!("\u{feff}{}", json!({ "job": job })));
    let sources: Vec<_> =
        answer["warnings"].as_array().unwrap().iter().map(|it| it["source"].as_str().unwrap()).collect();
    assert_eq!((status, sources), (200, vec!["#/job/memory_per_nod", "#/job/contiguous", "#/job/script"]));
    cluster.await_state("1", "COMPLETED");
}

#[test]
fn an_empty_or_misspelt_choice_cancels_nothing() {
    let cluster = Cluster::start(TWO_NODES);
    let client = Client::of(&cluster);
    for name in ["kept", "gone"] {
        client.submit(json!({ "name": name }));
    }
    for choice in ["{}", r#"{"jobs": [], "partition": "main"}"#, r#"{"job_name": "", "partition": "main"}"#] {
        assert_eq!(client.send("DELETE slurm/jobs", choice).0, 400, "{choice}");
    }
    for (line, body) in [
        ("DELETE slurm/jobs", r#"{"partition": "main", "job_names": "gone"}"#),
        ("DELETE slurm/jobs?signal=USR1", r#"{"jobs": ["1"]}"#),
        ("DELETE slurm/job/1", r#"{"signal": "USR1"}"#),
    ] {
        assert_eq!(client.send(line, body).0, 400, "{line} {body}");
    }
    assert_eq!(client.send("DELETE slurm/jobs", r#"{"job_state": ["BOOT_FAIL"], "partition": "main"}"#).0, 200);
    assert_eq!(client.send("DELETE slurm/jobs", r#"{"job_name": "gone"}"#).0, 200);
    assert_eq!(cluster.run("squeue -h -o %j"), "kept");
}

#[test]
fn a_change_is_made_as_written_or_refused() {
    let cluster = Cluster::start(TWO_NODES);
    let client = Client::of(&cluster);
    client.submit(json!({ "cpus_per_task": 2, "excluded_nodes": ["n1"], "comment": "note" }));
    for field in ["minimum_cpus", "maximum_nodes"] {
        assert_mentions(
            error(client.send("POST slurm/job/1", &json!({ field: 2 }).to_string())),
            &format!("400 #/{field} "),
        );
    }
    assert_eq!(client.send("POST slurm/job/1", r#"{"excluded_nodes": [], "comment": ""}"#).0, 200);
    let job = &client.get("slurm/job/1")["jobs"][0];
    assert_eq!([&job["excluded_nodes"], &job["comment"], &job["cpus"]["number"]], [&json!(""), &json!(""), &json!(2)]);
}

#[test]
fn a_long_list_comes_whole_and_as_the_commands_have_it() {
    let cluster = Cluster::start(TWO_NODES);
    let client = Client::of(&cluster);
    cluster.submit("--hold --array=1-1000 --wrap true");
    let parts = json!([{ "script": "#!/bin/sh\ntrue", "hold": true }, { "tasks": 2, "tres_per_node": "gres/gpu=1" }]);
    assert_eq!(client.send("POST slurm/job/submit", &json!({ "jobs": parts }).to_string()).0, 200);
    assert_eq!(client.get("slurm/jobs/state")["jobs"].as_array().unwrap().len(), 1002);
    let printed: Value = serde_json::from_str(&cluster.run("squeue --json")).unwrap();
    assert_eq!(client.get("slurm/jobs")["jobs"], printed["jobs"]);
    assert_eq!(printed["jobs"][2]["tres_per_node"], "gres/gpu:1");
}

#[test]
#[ignore = "needs root"]
fn rights_limits_and_privacy_hold() {
    let cluster = Options::toml(
        "policy.private = ['jobs', 'usage', 'accounts', 'users', 'reservations']
         nodes = [{ names = 'n1', cpus = 4, memory = '8G' }]
         partitions = [{ name = 'main', nodes = 'n1', default = true, max_time = '1h' }]
         accounts.secret_lab.members = ['daemon']\naccounts.arts.members = ['bin']",
    )
    .start();
    let [owner, other] = ["daemon", "bin"].map(|name| Client::all(&cluster, &format!("username={name}")).remove(0));
    assert_eq!(owner.submit(json!({ "name": "secret_name" })).1["job_id"], 1);
    assert_eq!(owner.get("slurm/job/1")["jobs"][0]["user_name"], "daemon");
    for path in "slurm/jobs slurm/shares slurmdb/jobs slurmdb/job/1 slurmdb/accounts slurmdb/users slurmdb/associations"
        .split(' ')
    {
        let seen = other.get(path).to_string();
        assert!(!seen.contains("secret") && !seen.contains("daemon"), "{path}: {seen}");
    }
    other.send("DELETE slurm/job/1", "");
    assert_eq!(other.send("POST slurm/job/1", r#"{"hold": false}"#).0, 404);
    assert_eq!(other.send("POST slurm/node/n1", r#"{"state": ["DRAIN"], "reason": "no"}"#).0, 403);
    for job in [json!({ "account": "secret_lab" }), json!({ "time_limit": 61 })] {
        assert!((400..500).contains(&other.submit(job).0));
    }
    assert_eq!(cluster.run("squeue -h -o '%i %r'"), "1 JobHeldUser");
}
