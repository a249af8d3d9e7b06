//! What a controller does to a command before it enters the log: it validates it, and resolves the defaults.
//!
//! `apply` relies on none of this for safety. So it can change without a new feature level.

use rota_model::config::check_name;
use rota_model::policy::Edit;
use rota_model::{Moment, NodeChange, Refusal, Reservation, ReservationChange};
use rota_proto::NEW_LEVEL;

use crate::command::{Action, ApplyConfig, ChangeDirectory, ChangeNodes, ChangeReservation, Found, Submit};
use crate::{NodeRecord, Payer, State};

impl State {
    pub fn prepare(&self, action: &mut Action, now: Moment) -> Result<(), Refusal> {
        self.validate(action)?;
        match action {
            // A cluster may be founded at the last release's level, which has no room for it.
            Action::Found(found) if found.level < NEW_LEVEL => {}
            Action::Found(Found { config, half_life, .. })
            | Action::ApplyConfig(ApplyConfig { config, half_life, .. }) => {
                *half_life = Some(config.parsed().settings.in_force().fair_share_half_life);
            }
            Action::Submit(submit) => self.bound_the_queue(submit),
            Action::Rerun(rerun) => self.bound_the_queue(&mut rerun.submit),
            Action::ChangeReservation(ChangeReservation { change, .. }) => begin_now_if_unstated(change, now),
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn validate(&self, action: &Action) -> Result<(), Refusal> {
        match action {
            Action::ApplyConfig(ApplyConfig { config, keeps_directory: true, .. }) => {
                let config = config.parsed();
                config.validate().map_err(Refusal::invalid)?;
                self.directory().records().try_for_each(|it| config.validate_against(&it)).map_err(Refusal::invalid)
            }
            Action::Found(Found { config, .. }) | Action::ApplyConfig(ApplyConfig { config, .. }) => {
                config.whole().validate().map_err(Refusal::invalid)
            }
            Action::ChangeDirectory(ChangeDirectory { edits, .. }) => {
                edits.iter().try_for_each(|edit| self.validate_edit(edit)).map_err(Refusal::invalid)
            }
            Action::ChangeReservation(ChangeReservation { change: ReservationChange::Create(reservation), .. }) => {
                check_name("reservation", &reservation.name).map_err(Refusal::invalid)?;
                self.validate_reservation(reservation)
            }
            Action::ChangeReservation(ChangeReservation { change: ReservationChange::Update(reservation), .. }) => {
                self.validate_reservation(reservation)
            }
            Action::ChangeLoans(loans) => match loans.change.borrower() {
                Some(borrower) => check_name("the other scheduler", borrower).map_err(Refusal::invalid),
                None => Ok(()),
            },
            Action::ChangeNodes(ChangeNodes { nodes, change, .. }) => match change {
                NodeChange::Resume => self.validate_resume(nodes),
                NodeChange::Power(request) => self.validate_power_request(nodes, request),
                NodeChange::CancelReboot => self.require_level(NEW_LEVEL, "rebooting nodes"),
                _ => Ok(()),
            },
            _ => Ok(()),
        }
    }

    /// The last tenth of the queue is for users who have at most a hundredth, so that nobody fills it for everyone.
    fn bound_the_queue(&self, submit: &mut Submit) {
        let max_jobs = self.settings().max_jobs;
        let own = self.queued(&Payer::User(submit.caller.user.uid)) + u64::from(submit.total);
        let has_few = own <= (max_jobs / 100).max(1) || submit.caller.is_administrator;
        (submit.max_jobs, submit.kept_for_others) = (Some(max_jobs), if has_few { 0 } else { max_jobs / 10 });
    }

    fn validate_reservation(&self, reservation: &Reservation) -> Result<(), Refusal> {
        let Reservation { cpus_per_node, repetition, maintenance, start, .. } = *reservation;
        if cpus_per_node.is_some() || repetition.is_some() {
            self.require_level(NEW_LEVEL, "a reservation of CPUs, or one that repeats,")?;
        }
        if cpus_per_node.is_some_and(|cpus| cpus == 0 || maintenance) {
            return Err(Refusal::invalid("a reservation of CPUs has at least one, and is not for maintenance"));
        }
        match repetition.map(|it| (it.recurrence.name(), it.recurrence.period())) {
            Some((name, period)) if start == Moment::EPOCH || reservation.until() > start + period => {
                Err(Refusal::invalid(format!(
                    "a reservation that repeats {name} needs a start, and lasts at most {period}"
                )))
            }
            _ => Ok(()),
        }
    }

    fn validate_edit(&self, edit: &Edit) -> Result<(), String> {
        if let Edit::Add(record) = edit {
            record.validate_name()?;
        }
        edit.after().map_or(Ok(()), |record| record.validate().and_then(|()| self.config().validate_against(record)))
    }

    /// A resume that lifts no drain would leave the administrator believing that the nodes take jobs again.
    fn validate_resume(&self, names: &[String]) -> Result<(), Refusal> {
        let nodes: Vec<&NodeRecord> = self.require_nodes(names)?.into_iter().map(|id| self.ledger.node(id)).collect();
        if nodes.iter().any(|node| node.status.drain.is_some()) {
            return Ok(());
        }
        if let Some(name) = nodes.iter().find(|node| node.status.loan.is_some()).map(|node| node.name()) {
            let advice = format!("node {name} has a loan, which `rota nodes reclaim {name}` ends");
            return Err(Refusal::wrong_state(advice));
        }
        match nodes.iter().find_map(|node| Some((node.name(), node.shortfall?))) {
            Some((name, shortfall)) => Err(Refusal::wrong_state(format!(
                "node {name} returns by itself once it or the configuration is mended: {shortfall}"
            ))),
            None => Ok(()),
        }
    }

    /// `feature` completes the sentence "... needs feature level 3".
    pub fn require_level(&self, needed: u32, feature: &str) -> Result<(), Refusal> {
        let level = self.header.level;
        if level >= needed {
            return Ok(());
        }
        Err(Refusal::wrong_state(format!(
            "{feature} needs feature level {needed}, and the cluster is at level {level}; see `rota upgrade status`"
        )))
    }
}

pub(crate) fn begin_now_if_unstated(change: &mut ReservationChange, now: Moment) {
    if let ReservationChange::Create(reservation) | ReservationChange::Update(reservation) = change
        && reservation.start == Moment::EPOCH
    {
        reservation.start = now;
    }
}
