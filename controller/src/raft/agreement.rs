//! Whether the replicas agree: by a running digest all the time, and by a full audit on request.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::anyhow;
use futures::future::join_all;
use prost::Message;
use ring::digest::{Context, SHA256};
use rota_model::{Detail, Event, EventKind};
use rota_proto::Audit;
use rota_proto::log::{Number, Record};
use rota_state::State;
use rota_state::command::{Action, Command};
use tokio::time::{sleep, timeout};

use super::Consensus;
use super::digests::DIGESTS_KEPT;
use super::members::RaftMember;
use crate::error::{Error, Result, Unavailable};
use crate::readers;
use crate::store::History;

/// Also the time that the others get to reach the entry in question.
const COMPARE_INTERVAL: Duration = Duration::from_secs(2);
const AUDIT_PATIENCE: Duration = Duration::from_secs(30);
/// Each replica expires its history by its own timer, so the oldest part is left out.
const EXPIRY_MARGIN_MS: u64 = 3_600_000;

impl Consensus {
    /// Returns when a majority contradicts this replica, or when it turns out to have been removed.
    pub(super) async fn compare_digests(&self) -> anyhow::Error {
        loop {
            let index = self.replica.view().applied.unwrap_or_default();
            let own = self.digests.at(index);
            sleep(COMPARE_INTERVAL).await;
            let voters: Vec<_> = self.membership().into_iter().filter(|member| member.is_voter).collect();
            let theirs = join_all(voters.iter().map(|voter| self.ask_for_digest(voter, index))).await;
            if let Some(removal) = theirs.iter().filter_map(|answer| answer.as_ref().err()).find(|it| is_removal(it)) {
                return anyhow!("{removal}");
            }
            let theirs: Vec<_> = theirs.into_iter().map(Result::unwrap_or_default).collect();
            let differing =
                || voters.iter().zip(&theirs).filter(|(_, it)| own.is_some() && it.is_some() && **it != own);
            let Some((other, _)) = differing().next() else {
                self.digests.differs_at.store(0, Relaxed);
                continue;
            };
            let first = self.first_difference(other, index).await;
            if self.digests.differs_at.swap(first, Relaxed) == 0 {
                tracing::error!(other = other.controller.name, entry = first, "two controllers' states differ");
                self.announce(format!("{} and {} differ since entry {first}", self.name, other.controller.name)).await;
            }
            if differing().any(|(_, digest)| theirs.iter().filter(|it| *it == digest).count() * 2 > voters.len()) {
                return anyhow!(
                    "this controller's state differs from the majority's since entry {first} of the log, or earlier; \
                     keep its data for study, and rebuild it with `rota cluster replace`"
                );
            }
        }
    }

    /// This replica may be about to stop, so the alarm goes into the log, where the others count it.
    async fn announce(&self, mismatch: String) {
        let note = Action::Note(Event::new(EventKind::ControllerDiffers, "", Detail::text(mismatch)));
        drop(timeout(COMPARE_INTERVAL, self.commit(vec![Command::from(note).encode()])).await);
    }

    async fn ask_for_digest(&self, member: &RaftMember, number: u64) -> Result<Option<u64>> {
        if member.id == self.peers.id {
            return Ok(None);
        }
        let mut stub = self.peers.stub(member.id, &member.controller)?;
        let answer = timeout(COMPARE_INTERVAL, stub.get_digest(Number { number })).await;
        Ok(answer.ok().transpose()?.and_then(|answer| answer.get_ref().digest))
    }

    /// A digest covers all entries before it, so the two agree up to a point and never after.
    async fn first_difference(&self, other: &RaftMember, mut differs: u64) -> u64 {
        let mut agrees = differs.saturating_sub(DIGESTS_KEPT as u64);
        while differs - agrees > 1 {
            let middle = agrees.midpoint(differs);
            match (self.digests.at(middle), self.ask_for_digest(other, middle).await) {
                (Some(own), Ok(Some(theirs))) if own != theirs => differs = middle,
                _ => agrees = middle,
            }
        }
        differs
    }

    pub async fn audits(&self, number: u64) -> Vec<Audit> {
        let ask = async |RaftMember { id, controller, .. }| {
            let audit = if id == self.peers.id {
                self.audit(number).await
            } else {
                self.peers.ask(id, &controller, |mut stub| async move { stub.get_audit(Number { number }).await }).await
            };
            let failed = |error: Error| Audit { problem: format!("no audit: {error}"), ..Audit::default() };
            Audit { member: controller.name, ..audit.unwrap_or_else(failed) }
        };
        join_all(self.membership().into_iter().map(ask)).await
    }

    pub(super) async fn audit(&self, number: u64) -> Result<Audit> {
        let is_kept = |kept: &Option<(u64, State)>| kept.as_ref().is_some_and(|(kept, _)| *kept == number);
        drop(timeout(AUDIT_PATIENCE, self.digests.to_audit.subscribe().wait_for(is_kept)).await);
        let kept = self.digests.to_audit.borrow().clone().filter(|(kept, _)| *kept == number);
        let (_, state) = kept.ok_or_else(|| Error::unavailable("it has not reached that entry of the log"))?;
        self.replica
            .views()
            .wait_for(|view| view.state.header().history_length >= state.header().history_length)
            .await
            .ok();
        let replica = self.replica.clone();
        let audit = readers::run(move || audit(&state, &replica.history)).await;
        // Only now, so that a call that was cut can be made again.
        self.digests.to_audit.send_if_modified(|kept| kept.take_if(|(kept, _)| *kept == number).is_some());
        audit
    }
}

fn is_removal(error: &Error) -> bool {
    matches!(error, Error::Unavailable(Unavailable::Removed(_)))
}

fn audit(state: &State, history: &History) -> Result<Audit> {
    let hexadecimal = |context: Context| context.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    let (mut of_state, mut of_history) = (Context::new(&SHA256), Context::new(&SHA256));
    for record in state.records() {
        of_state.update(&Record { record: Some(record) }.encode_to_vec());
    }
    let kept_ms = state.settings().history.as_millis().saturating_sub(EXPIRY_MARGIN_MS);
    for stored in history.entries(0..state.header().history_length) {
        let (position, entry) = stored?;
        if entry.ended_ms.saturating_add(kept_ms) > state.header().now.as_millis() {
            of_history.update(&position.to_be_bytes());
            of_history.update(&entry.encode_length_delimited_to_vec());
        }
    }
    let problem = state.check().err().unwrap_or_default();
    Ok(Audit {
        state_digest: hexadecimal(of_state),
        history_digest: hexadecimal(of_history),
        problem,
        ..Audit::default()
    })
}
