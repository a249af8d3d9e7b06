//! Asks the supervisors what their jobs use: for the leader, and for `scontrol listpids`.

use std::io;

use futures::future::join_all;
use rota_model::AttemptId;
use rota_model::live::{self, ShareSample};
use rota_proto::to_supervisor::Message;
use rota_proto::{NodeSample, SampleOrder};
use rota_supervisor::spool::Spool;
use tokio::time::timeout;

use crate::gpus::Gpus;
use crate::wire;

pub async fn of_node(spool: &Spool, gpus: &Gpus, attempts: &[AttemptId], order: &SampleOrder) -> NodeSample {
    let mut samples = of_attempts(spool, attempts, order.with_tasks).await;
    samples.iter_mut().for_each(|(id, sample)| gpus.add_to(*id, sample));
    let shares = samples.into_iter().map(|(_, sample)| sample.into()).collect();
    NodeSample { number: order.number, load: rota_system::load::measure().map(Into::into), shares }
}

/// A supervisor does not answer while a prolog or an epilog runs. Its job is then left out, in time for the leader to
/// get the others.
pub async fn of_attempts(spool: &Spool, attempts: &[AttemptId], with_tasks: bool) -> Vec<(AttemptId, ShareSample)> {
    let patience = live::patience(with_tasks) * 2 / 3;
    let answers = join_all(attempts.iter().map(|&id| timeout(patience, ask(spool, id, with_tasks)))).await;
    attempts.iter().zip(answers).filter_map(|(&id, answer)| Some((id, answer.ok()?.ok()?))).collect()
}

async fn ask(spool: &Spool, id: AttemptId, with_tasks: bool) -> io::Result<ShareSample> {
    Ok(wire::ask::<rota_proto::ShareSample>(&spool.attempt(id), Message::Sample(with_tasks)).await?.try_into()?)
}
