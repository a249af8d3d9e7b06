//! Applies a log entry: moves the clock, runs each command, and does some deferred work.

use std::time::Duration;

use rota_model::{Cause, JobId, JobState, Moment, Outcome};

use crate::command::{Accepted, Action, Command, Entry, Made, Reply};
use crate::{Effect, Refused, State};

/// How much deferred work follows any entry, and how much a `Sweep` command does. A unit is about one job.
const WORK_PER_ENTRY: usize = 16;
const WORK_PER_SWEEP: usize = 1024;
/// The steady clock takes no greater stride, so a jump of the leader's clock expires nothing early.
const LONGEST_STRIDE: Duration = Duration::from_secs(10);

impl State {
    /// Gives one reply for each command.
    pub fn apply(&mut self, entry: Entry) -> (Vec<Reply>, Vec<Effect>) {
        let header = self.header_mut();
        header.steady += (entry.time - header.now).min(LONGEST_STRIDE);
        header.now = entry.time;
        let first_new_job = header.last_job_id.plus(1);

        let replies: Vec<_> = entry.commands.into_iter().map(|command| self.run_once(command?)).collect();
        self.do_deferred_work(WORK_PER_ENTRY + replies.len());
        self.count_queued();
        self.advance_digest(first_new_job, &replies);
        (replies, std::mem::take(&mut self.effects))
    }

    fn run_once(&mut self, Command { once, mut action }: Command) -> Reply {
        if !self.level_has(&action) {
            return Err(Refused::UnknownCommand);
        }
        if let Some(once) = &once
            && let Some(reply) = self.earlier_reply(once)?
        {
            return Ok(reply);
        }
        if !self.is_founded() && !matches!(action, Action::Found(_)) {
            return Err(Refused::NotFounded);
        }
        self.translate(&mut action)?;
        self.count_queued();

        let mut reply = Accepted::default();
        match action {
            Action::Found(found) => self.found(found)?,
            Action::Submit(submit) => match self.submit(once.unwrap_or_default(), submit)? {
                Some(first) => reply.made = Made::Jobs { first },
                // The parts that are still to come have the same key.
                None => return Ok(Accepted { made: Made::Staged, ..reply }),
            },
            Action::Rerun(rerun) => self.rerun(*rerun)?,
            Action::ChangeJobs(change) => reply.job_refusals = self.change_jobs(change)?,
            Action::CancelMatching(cancel) => self.cancel_matching(cancel),
            Action::Plan(plan) => reply.job_refusals = self.follow_plan(plan),
            Action::StartStep(start) => reply.made = Made::Step(self.start_step(start)?),

            Action::Hello(hello) => self.greet_node(hello)?,
            Action::Report(report) => self.take_report(report),
            Action::Silence(silence) => self.note_silence(self.require_node(&silence.node)?, silence.liveness),
            Action::ChangeNodes(change) => self.change_nodes(change)?,
            Action::ChangeLoans(change) => self.change_loans(change)?,
            Action::LoanReport(report) => self.take_loan_report(report)?,
            Action::AdvancePower(advance) => self.advance_power(advance),
            Action::ChangeReservation(change) => self.change_reservation(change)?,

            Action::ApplyConfig(change) => self.apply_config(change)?,
            Action::ChangeDirectory(change) => self.change_directory(change)?,
            Action::CreateToken(token) => self.create_token(token)?,
            Action::RevokeTokens(revoke) => self.revoke_tokens(revoke),
            Action::Invite(invite) => self.invite(invite)?,
            Action::Join(join) => reply.made = Made::Host { joined: self.join(&join)? },
            Action::RemoveHosts(remove) => self.remove_hosts(remove)?,
            Action::RemoveController(removal) => self.void(removal),
            Action::Rotate(rotation) => self.rotate(rotation)?,

            Action::Note(event) => self.note(event),
            Action::Audit(number) => self.effects.push(Effect::Audit(number)),
            Action::RaiseLevel(level) => self.set_level(level.max(self.header.level)),
            Action::Sweep => self.do_deferred_work(WORK_PER_SWEEP),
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
        // In turns, since each makes work for the others, as when a failure runs down a chain of jobs.
        let mut steps_walked = 0;
        for _ in 0..budget {
            self.deliver_news();
            self.deliver_news_to_lists();
            if steps_walked < budget {
                steps_walked += self.walk_on();
            }
        }
        self.drop_unused_lists(budget);
        self.fire_timers(budget);
    }

    /// For begin times, deadlines and grace times.
    fn fire_timers(&mut self, budget: usize) {
        let now = self.now();
        for _ in 0..budget {
            if let Some((_, id)) = self.ledger.next_grace_end().filter(|&(due, _)| due <= now) {
                self.end_grace(id);
            } else if let Some((_, id)) = self.jobs.next_timer().filter(|&(due, _)| due <= now) {
                self.fire_timer_of(id);
            } else {
                break;
            }
        }
    }

    fn fire_timer_of(&mut self, id: JobId) {
        let job = self.jobs.known(id);
        if job.too_late().is_some_and(|late| late <= self.now()) {
            let missed = Outcome::because(JobState::Deadline, Cause::DeadlineMissed {});
            self.end_job(id, self.cancellation_of(job).unwrap_or(missed));
        } else {
            self.edit_job(id, |job| job.not_before = None);
        }
    }

    pub(crate) fn has_deferred_work(&self) -> bool {
        let has_news = !self.deliveries.is_empty() || !self.list_deliveries.is_empty();
        has_news || !self.sweeps.is_empty() || !self.walks.is_empty() || self.jobs.lists.has_unused()
    }

    /// When the leader should next propose a `Sweep`. It is `Moment::EPOCH` while work is waiting.
    pub fn next_work(&self) -> Option<Moment> {
        if self.has_deferred_work() {
            return Some(Moment::EPOCH);
        }
        let ends = self.reservations().filter_map(|reservation| reservation.end);
        let timers = [self.jobs.next_timer().map(|(due, _)| due), self.ledger.next_grace_end().map(|(due, _)| due)];
        ends.chain(timers.into_iter().flatten()).chain(self.next_staging_expiry()).min()
    }
}
