//! Changes to accounts, users and QOS, a few records at a time.

use rota_model::policy::{Directory, Edit, Record, RecordName, UsageReset};
use rota_model::{Detail, Event, EventKind, Refusal};

use crate::command::ChangeDirectory;
use crate::refused::{Refused, Result};
use crate::{Part, Payer, State};

const RECORDS_NAMED: usize = 8;

impl State {
    pub fn directory(&self) -> &Directory {
        self.config.directory()
    }

    pub(crate) fn change_directory(&mut self, ChangeDirectory { by, edits, resets }: ChangeDirectory) -> Result {
        let mut edited = self.directory().clone();
        edited.edit(&edits);
        // This also makes a retry succeed.
        let is_done = edits.iter().all(|edit| edited.record(edit.name()) == self.directory().record(edit.name()));
        if is_done && resets.is_empty() {
            return Ok(());
        }
        if !is_done {
            edits.iter().try_for_each(|edit| self.check_edit(edit, &edited))?;
            self.replace_directory(edited, &edits);
        }
        resets.iter().for_each(|reset| self.reset_use(reset));

        let reset = resets.iter().map(|reset| match reset {
            UsageReset::Account { account } => RecordName::Account(account),
            UsageReset::Member { user, .. } => RecordName::User(user),
            UsageReset::Qos { qos } => RecordName::Qos(qos),
        });
        let mut all = edits.iter().map(Edit::name).chain(reset).map(|name| name.to_string());
        let mut names: Vec<_> = all.by_ref().take(RECORDS_NAMED).collect();
        names.extend(all.next().map(|_| "...".into()));
        self.note(Event::new(EventKind::DirectoryChanged, &by, Detail::text(names.join(", "))));
        Ok(())
    }

    fn check_edit(&self, edit: &Edit, edited: &Directory) -> Result {
        let name = edit.name();
        if self.directory().record(name).as_ref() != edit.before() {
            return Err(Refused::RecordChanged(name.to_string()));
        }
        edited.check_references(name).map_err(Refusal::invalid)?;
        let jobs = match name {
            RecordName::Account(name) if edited.account(name).is_none() => self.queued(&Payer::Account(name.into())),
            RecordName::Qos(name) if edited.qos(name).is_none() => self.queued(&Payer::Qos(name.into(), Part::All)),
            _ => 0,
        };
        if jobs > 0 { Err(Refused::RecordInUse { record: name.to_string(), jobs }) } else { Ok(()) }
    }

    fn replace_directory(&mut self, edited: Directory, edits: &[Edit]) {
        let moves_jobs = edits.iter().any(|edit| match (edit.name(), edit.before(), edit.after()) {
            (_, Some(Record::Account(before)), Some(Record::Account(after))) if before.parent == after.parent => false,
            (RecordName::Account(name), ..) => self.queued(&Payer::Account(name.into())) > 0,
            _ => false,
        });
        self.config = self.config.with_directory(edited);
        if moves_jobs {
            self.count_loads_anew();
        }
        // One that is made later under the same name begins afresh.
        for edit in edits {
            match edit {
                Edit::Remove(Record::Account(it)) => self.reset_use(&UsageReset::Account { account: it.name.clone() }),
                Edit::Remove(Record::Qos(it)) => self.reset_use(&UsageReset::Qos { qos: it.name.clone() }),
                _ => {}
            }
        }
        let header = self.header_mut();
        header.config_revision += 1;
        header.directory_changes += 1;
    }

    /// Whether only the directory has changed since that revision, if anything has.
    pub(crate) fn has_same_config_as(&self, revision: u64) -> bool {
        let present = self.header.config_revision;
        (present - self.header.directory_changes..=present).contains(&revision)
    }
}
