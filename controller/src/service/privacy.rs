//! What a caller may see. Every call that reads, and the web page, goes through here.

use std::collections::BTreeSet;

use rota_model::policy::{Directory, Private, Standing};
use rota_model::{Caller, Config, Event, EventKind, Job, NodeList, Tally, Uid};
use rota_state::State;

#[derive(Clone, Copy)]
pub struct Privacy<'a> {
    pub state: &'a State,
    pub caller: &'a Caller,
}

impl Privacy<'_> {
    /// Whether the caller sees only their own of this.
    pub fn hides(self, what: Private) -> bool {
        self.state.config().policy.hides(what) && !self.caller.is_operator()
    }

    pub fn shows_job(self, owner: Uid, account: Option<&str>) -> bool {
        !self.hides(Private::Jobs) || self.state.rulebook().may_manage(self.caller, owner, account)
    }

    /// A job's arguments can hold secrets, as its script can, and a mail address is personal.
    pub fn job(self, mut job: Job) -> Option<Job> {
        if !self.caller.may_act_for(job.user.uid) {
            job.spec.launch.arguments.clear();
            job.spec.launch.submit_line.clear();
            job.spec.mail.iter_mut().for_each(|mail| mail.to.clear());
        }
        if let Some(preempted) = job.preempted.as_mut().filter(|_| self.hides(Private::Jobs)) {
            preempted.user.take_if(|user| *user != self.caller.user.name);
        }
        self.shows_job(job.user.uid, job.spec.account.as_deref()).then_some(job)
    }

    pub fn shows_event(self, event: &Event) -> bool {
        let is_own = [&event.owner, &event.by].contains(&&self.caller.user.name);
        let topics: &[Private] = match event.kind {
            _ if !event.is_public() => return self.caller.is_administrator || self.caller.user.name == event.owner,
            kind if kind.is_about_jobs() => &[Private::Jobs],
            EventKind::DirectoryChanged => &[Private::Events, Private::Accounts, Private::Users],
            EventKind::ReservationCreated | EventKind::ReservationUpdated | EventKind::ReservationDeleted => {
                &[Private::Events, Private::Reservations]
            }
            _ => &[Private::Events, Private::Nodes],
        };
        is_own || !topics.iter().any(|&topic| self.hides(topic))
    }

    pub fn shows_tally(self, tally: &Tally) -> bool {
        !self.hides(Private::Usage) || self.is_own_or_coordinated(&tally.user, tally.account.as_deref())
    }

    /// Users see the sums of their own accounts, since those decide their turn.
    pub fn standings(self, mut all: Vec<Standing>) -> Vec<Standing> {
        if [Private::Usage, Private::Accounts, Private::Users].into_iter().any(|topic| self.hides(topic)) {
            let own = self.own_directory();
            all.retain(|row| match (&row.user, &row.account) {
                (Some(user), account) => self.is_own_or_coordinated(user, account.as_deref()),
                (None, account) => account.as_ref().is_some_and(|name| own.account(name).is_some()),
            });
        }
        all
    }

    pub fn nodes(self, mut list: NodeList) -> NodeList {
        if self.hides(Private::Nodes) {
            list.nodes.clear();
        }
        if self.hides(Private::Partitions) {
            list.partitions.clear();
            list.nodes.iter_mut().for_each(|node| node.partitions.clear());
        }
        if self.hides(Private::Reservations) {
            let own = self.own_directory();
            list.reservations.retain(|reservation| {
                self.caller.person().is_among(&reservation.users)
                    || reservation.accounts.iter().any(|name| own.account(name).is_some())
            });
            let shown: BTreeSet<_> = list.reservations.iter().map(|reservation| &reservation.name).collect();
            list.nodes.iter_mut().for_each(|node| node.reservations.retain(|name| shown.contains(name)));
        }
        if self.hides(Private::Jobs) {
            let is_shown =
                |id: &_| self.state.job(*id).is_some_and(|it| self.shows_job(it.uid(), it.class.account.as_deref()));
            list.nodes.iter_mut().for_each(|node| node.jobs.retain(is_shown));
        }
        list
    }

    pub fn config(self, mut config: Config) -> Config {
        config.directory = self.directory(config.directory, &[]);
        if self.hides(Private::Nodes) {
            config.nodes.clear();
            config.power.groups.clear();
            config.partitions.iter_mut().for_each(|partition| partition.nodes.clear());
        }
        if self.hides(Private::Partitions) {
            config.partitions.clear();
        }
        config
    }

    /// A coordinator also sees the users whom they have `named`, or they could not add one who has another account.
    pub fn directory(self, all: Directory, named: &[String]) -> Directory {
        let (hides_users, hides_accounts) = (self.hides(Private::Users), self.hides(Private::Accounts));
        if !hides_users && !hides_accounts {
            return all;
        }
        let (book, person) = (self.state.rulebook(), self.caller.person());
        let is_coordinated = |account: &str| book.is_coordinated_by(self.caller, account);
        // A user's record names their accounts, so it is private with either.
        let members = all.users().filter(|user| user.memberships.iter().any(|it| is_coordinated(&it.account)));
        let accounts = all.accounts().filter(|it| !hides_accounts || it.is_open || is_coordinated(&it.name));
        let named = named.iter().filter(|_| !self.caller.rights.coordinates.is_empty()).filter_map(|it| all.user(it));
        all.excerpt(all.records_of(person).chain(members).chain(named), accounts.map(|account| account.name.as_str()))
    }

    /// Their records and accounts, with those above them, and those that they coordinate.
    fn own_directory(self) -> Directory {
        let (book, all) = (self.state.rulebook(), self.state.directory());
        let coordinated =
            all.accounts().map(|it| it.name.as_str()).filter(|it| book.is_coordinated_by(self.caller, it));
        all.excerpt(all.records_of(self.caller.person()), coordinated)
    }

    fn is_own_or_coordinated(self, user: &str, account: Option<&str>) -> bool {
        user == self.caller.user.name
            || account.is_some_and(|it| self.state.rulebook().is_coordinated_by(self.caller, it))
    }
}
