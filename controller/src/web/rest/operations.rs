//! Every operation of the API. The routes, the OpenAPI document and the manual's table all come from here.

use futures::FutureExt;
use futures::future::BoxFuture;
use rota_listings::slurm::associations::Association;
use rota_listings::slurm::json::{Accounted, Cancellation, Cluster, ListedAccount, ListedUser, Listing, Nothing, Ping};
use rota_listings::slurm::json::{Refused, Reply, Schemas, Share, Submitted, TaskState, Tres};
use rota_model::policy::Qos;
use rota_model::{Job, Licence, Node, Partition, Reservation};
use serde_json::Value;

use super::call::Call;
use super::description::JOB;
use super::failure::Outcome;
use super::input::Field;
use super::{accounting, cancel, cluster, jobs, submit};

pub struct Operation {
    pub method: &'static str,
    /// It may end in a parameter.
    pub path: &'static str,
    /// Slurm's, without the family and the version. Generated clients name their methods after it.
    pub id: &'static str,
    pub summary: &'static str,
    pub query: &'static [Field],
    /// With the name of its schema.
    pub body: Option<(&'static str, &'static [Field])>,
    pub reply: fn(&mut Schemas) -> Value,
    pub run: fn(Call) -> BoxFuture<'static, Outcome>,
}

macro_rules! operations {
    ($($method:ident $family:ident $path:literal, $id:literal, $summary:literal
        $(, query $query:expr)? $(, body $name:literal $body:expr)? => $run:path, $reply:expr;)+) => {
        &[$(Operation {
            method: stringify!($method),
            path: concat!("/", stringify!($family), "/v0.0.42/", $path),
            id: $id,
            summary: $summary,
            query: [$($query,)? &[] as &[Field]][0],
            body: [$(Some(($name, $body)),)? None][0],
            reply: $reply,
            run: |call| $run(call).boxed(),
        }),+]
    };
}

pub static OPERATIONS: &[Operation] = operations! {
    GET slurm "ping/", "get_ping", "Says which controllers answer, and which one leads."
        => cluster::ping, Listing::schema::<Ping>;
    POST slurm "job/submit", "post_job_submit", "Submits a batch job.", body "job_submit_req" submit::SUBMISSION
        => submit::submit, Reply::schema_around::<Submitted>;
    GET slurm "jobs/", "get_jobs", "Lists the jobs in the queue, and those that ended in the last five minutes.",
        query jobs::LISTING => jobs::list, Listing::schema::<Job>;
    GET slurm "jobs/state/", "get_jobs_state", "Gives only the state of each of those jobs and array tasks.",
        query jobs::STATES => jobs::states, Listing::schema::<TaskState>;
    GET slurm "job/{job_id}", "get_job", "Gives one of those jobs, or the records of an array.",
        query jobs::LISTING => jobs::one, Listing::schema::<Job>;
    POST slurm "job/{job_id}", "post_job", "Changes, holds or releases a job.", body "job_desc_msg" JOB
        => jobs::update, Listing::schema::<Refused>;
    DELETE slurm "job/{job_id}", "delete_job", "Cancels or signals a job or a step.",
        query cancel::ONE => cancel::one, Listing::schema::<Cancellation>;
    DELETE slurm "jobs/", "delete_jobs", "Cancels or signals the jobs that match.", body "kill_jobs_msg" cancel::MANY
        => cancel::many, Listing::schema::<Cancellation>;
    GET slurm "nodes/", "get_nodes", "Lists the nodes.", query jobs::LISTING => cluster::nodes, Listing::schema::<Node>;
    GET slurm "node/{node_name}", "get_node", "Gives one node.",
        query jobs::LISTING => cluster::nodes, Listing::schema::<Node>;
    POST slurm "node/{node_name}", "post_node", "Drains a node, takes it down, or resumes it.",
        body "update_node_msg" cluster::NODE_CHANGE => cluster::change_node, Reply::schema_around::<Nothing>;
    GET slurm "partitions/", "get_partitions", "Lists the partitions.",
        query jobs::LISTING => cluster::partitions, Listing::schema::<Partition>;
    GET slurm "partition/{partition_name}", "get_partition", "Gives one partition.",
        query jobs::LISTING => cluster::partitions, Listing::schema::<Partition>;
    GET slurm "reservations/", "get_reservations", "Lists the reservations.",
        query jobs::LISTING => cluster::reservations, Listing::schema::<Reservation>;
    GET slurm "reservation/{reservation_name}", "get_reservation", "Gives one reservation.",
        query jobs::LISTING => cluster::reservations, Listing::schema::<Reservation>;
    GET slurm "licenses/", "get_licenses", "Lists the licences." => cluster::licences, Listing::schema::<Licence>;
    GET slurm "shares", "get_shares", "Gives the shares and the use of accounts and users.",
        query accounting::SHARES => accounting::shares, Listing::schema::<Share>;

    GET slurmdb "ping/", "get_ping", "The same as the other ping." => cluster::ping, Listing::schema::<Ping>;
    GET slurmdb "jobs/", "get_jobs", "Lists jobs with their steps, by default since midnight.",
        query accounting::HISTORY => accounting::history, Listing::schema::<Accounted>;
    GET slurmdb "job/{job_id}", "get_job", "Gives one job with its steps, however old it is."
        => accounting::history, Listing::schema::<Accounted>;
    GET slurmdb "accounts/", "get_accounts", "Lists the accounts.",
        query accounting::ACCOUNTS => accounting::accounts, Listing::schema::<ListedAccount>;
    GET slurmdb "account/{account_name}", "get_account", "Gives one account.",
        query accounting::DETAILS => accounting::accounts, Listing::schema::<ListedAccount>;
    GET slurmdb "users/", "get_users", "Lists the users.",
        query accounting::USERS => accounting::users, Listing::schema::<ListedUser>;
    GET slurmdb "user/{name}", "get_user", "Gives one user.",
        query accounting::DETAILS => accounting::users, Listing::schema::<ListedUser>;
    GET slurmdb "associations/", "get_associations", "Lists the associations, with their limits.",
        query accounting::ASSOCIATIONS => accounting::associations, Listing::schema::<Association>;
    GET slurmdb "qos/", "get_qos", "Lists the QOS.", query accounting::QOS => accounting::qos, Listing::schema::<Qos>;
    GET slurmdb "qos/{qos}", "get_single_qos", "Gives one QOS.",
        query accounting::QOS => accounting::qos, Listing::schema::<Qos>;
    GET slurmdb "clusters/", "get_clusters", "Gives the cluster." => accounting::clusters, Listing::schema::<Cluster>;
    GET slurmdb "tres/", "get_tres", "Lists the resources that are counted." => accounting::tres, Listing::schema::<Tres>;
};

impl Operation {
    /// What `path` has in place of the parameter, or nothing if there is none. `None` for another path.
    pub fn name_in<'a>(&self, path: &'a str) -> Option<&'a str> {
        let path = path.trim_end_matches('/');
        match self.path.split_once('{') {
            Some((stem, _)) => path.strip_prefix(stem),
            None => (path == self.path.trim_end_matches('/')).then_some(""),
        }
    }

    pub fn parameter(&self) -> Option<&'static str> {
        self.path.split_once('{')?.1.strip_suffix('}')
    }
}
