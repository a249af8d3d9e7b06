//! Applies a log entry: moves the clock, runs each command, and does some deferred work.

use prost::Message;
use rota_proto::log::command::Action;
use rota_proto::log::{Command, LogEntry, Reply};

use crate::refuse::{self, Result};
use crate::{Event, JobId, State};

/// How much deferred work follows any entry, and how much a `Sweep` command does. A unit is
/// about one job.
const WORK_PER_ENTRY: usize = 16;
const WORK_PER_SWEEP: usize = 1024;
/// The steady clock takes no greater stride, so a jump of the leader's clock expires nothing early.
const LONGEST_STRIDE_MS: u64 = 10_000;

/// The feature level that brought an action.
fn level_of(action: &Action) -> u32 {
    match action {
        Action::ChangeLoans(_) | Action::LoanReport(_) => rota_proto::LOANS_LEVEL,
        Action::Rotate(_) => rota_proto::NEW_LEVEL,
        _ => 1,
    }
}

impl State {
    /// Gives one reply for each command.
    pub fn apply(&mut self, entry: &LogEntry) -> (Vec<Reply>, Vec<Event>) {
        let header = self.header_mut();
        header.steady_ms += entry.time_ms.saturating_sub(header.now_ms).min(LONGEST_STRIDE_MS);
        header.now_ms = entry.time_ms;
        let first_new_job = JobId(header.last_job_id + 1);

        let replies = entry.commands.iter().map(|command| {
            let command = Command::decode(command.clone()).map_err(|error| refuse::invalid(error.to_string()));
            let reply = command.and_then(|command| self.run_once(command));
            reply.unwrap_or_else(|refusal| Reply { refusal: Some(refusal), ..Reply::default() })
        });
        let replies: Vec<_> = replies.collect();
        self.do_deferred_work(WORK_PER_ENTRY + replies.len());
        self.advance_digest(first_new_job, &replies);
        (replies, std::mem::take(&mut self.events))
    }

    fn run_once(&mut self, Command { once, action }: Command) -> Result<Reply> {
        // A version that knows the action must answer as one that does not, until its level is active.
        let action = action.filter(|action| level_of(action) <= self.header.level.max(1));
        let action = action.ok_or_else(|| refuse::invalid("the cluster's feature level has no such command"))?;
        if let Some(reply) = once.as_ref().map(|once| self.earlier_reply(once)).transpose()?.flatten() {
            return Ok(reply);
        }
        let mut reply = Reply::default();
        match action {
            Action::Found(found) => self.found(found)?,
            _ if !self.is_founded() => return Err(refuse::look_again("the cluster is being founded")),
            Action::Submit(submit) => match self.submit(once.unwrap_or_default(), submit)? {
                Some(first) => reply.id = first.0,
                None => return Ok(reply),
            },
            Action::Plan(plan) => reply.job_refusals = self.follow_plan(plan),
            Action::Report(report) => self.take_report(report),
            Action::Hello(hello) => self.greet_node(hello)?,
            Action::Silence(silence) => self.note_silence(&silence)?,
            Action::ChangeJobs(change) => reply.job_refusals = self.change_jobs(&change),
            Action::CancelMatching(cancel) => self.cancel_matching(cancel),
            Action::StartStep(start) => reply.id = self.start_step(start)?.into(),
            Action::ChangeNodes(change) => self.change_nodes(&change)?,
            Action::ChangeLoans(change) => self.change_loans(change)?,
            Action::LoanReport(report) => self.take_loan_report(report)?,
            Action::ApplyConfig(change) => self.apply_config(change)?,
            Action::ChangeReservation(change) => self.change_reservation(change)?,
            Action::CreateToken(token) => self.create_token(token)?,
            Action::Note(event) => self.note(event),
            Action::RevokeTokens(revoke) => self.revoke_tokens(revoke),
            Action::Invite(invite) => self.invite(invite)?,
            Action::Join(join) => reply.id = self.join(&join)?,
            Action::RemoveHosts(remove) => self.remove_hosts(remove)?,
            Action::RemoveController(removal) => self.void(removal),
            Action::Rotate(rotation) => self.rotate(rotation)?,
            Action::Audit(number) => self.events.push(Event::Audit(number)),
            Action::RaiseLevel(level) => self.header_mut().level = level.max(self.header.level),
            Action::Sweep(_) => self.do_deferred_work(WORK_PER_SWEEP),
        }
        if let Some(once) = once {
            self.keep_receipt(&once, &reply);
        }
        Ok(reply)
    }

    fn do_deferred_work(&mut self, budget: usize) {
        self.expire_receipts(budget);
        self.expire_reservations();
        self.expire_stagings();
        self.continue_sweeps(budget);
        self.spread_news(budget);
        for _ in 0..budget {
            let Some((_, id)) = self.jobs.next_timer().filter(|(due, _)| *due <= self.now()) else { break };
            self.edit_job(id, |job| job.not_before_ms = 0);
        }
    }

    /// When the leader should next propose a `Sweep`. It may be in the past.
    pub fn next_work_ms(&self) -> Option<u64> {
        if !self.sweeps.is_empty() || !self.news.is_empty() {
            return Some(0);
        }
        let ends = self.reservations.values().map(|reservation| reservation.end_ms).filter(|&end| end > 0);
        ends.chain(self.jobs.next_timer().map(|(due, _)| due)).chain(self.next_staging_expiry()).min()
    }
}
