//! Asks the supervisors what their jobs use: for the leader, and for `scontrol listpids`.

use std::io;

use futures::future::join_all;
use rota_model::{AttemptId, live};
use rota_proto::to_supervisor::Message;
use rota_proto::{NodeSample, SampleOrder, ShareSample, ToSupervisor};
use rota_supervisor::spool::Spool;
use rota_transport::socket;
use tokio::time::timeout;

use crate::wire;

pub async fn of_node(spool: &Spool, attempts: &[AttemptId], order: &SampleOrder) -> NodeSample {
    let shares = of_attempts(spool, attempts, order.with_tasks).await;
    NodeSample { number: order.number, load: rota_system::load::measure().map(Into::into), shares }
}

/// A supervisor does not answer while a prolog or an epilog runs. Its job is then left out, in time for the leader to
/// get the others.
pub async fn of_attempts(spool: &Spool, attempts: &[AttemptId], with_tasks: bool) -> Vec<ShareSample> {
    let patience = live::patience(with_tasks) * 2 / 3;
    let answers = join_all(attempts.iter().map(|&id| timeout(patience, ask(spool, id, with_tasks)))).await;
    answers.into_iter().flatten().flatten().collect()
}

async fn ask(spool: &Spool, id: AttemptId, with_tasks: bool) -> io::Result<ShareSample> {
    let mut supervisor = socket::connect(&spool.attempt(id).socket()).await?;
    wire::send(&mut supervisor, &ToSupervisor { message: Some(Message::Sample(with_tasks)) }).await?;
    wire::receive(&mut supervisor).await
}
