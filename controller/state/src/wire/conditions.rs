//! Jobs' conditions, and the lists that they share, as a snapshot stores them.

use rota_model::{Indices, JobId};
use rota_proto::convert::{Convert, Form, Malformed, from_words_or_facts, into_words_or_facts, read, store};
use rota_proto::log;

use crate::Waits;
use crate::jobs::{EndedTasks, ListId, ListMembership, SharedList, SharedLists};

impl Convert<u64> for ListId {
    fn read(id: u64) -> Result<Self, Malformed> {
        Ok(Self(id))
    }

    fn write(self, _: Form) -> u64 {
        self.0
    }
}

pub fn store_waits(waits: &Waits) -> log::Waits {
    let (broken_by, cause) = into_words_or_facts(waits.broken_by.clone(), Form::Stored);
    let Some(ListMembership { list, verdict }) = waits.shared else {
        return log::Waits { dependencies: store(waits.dependencies(None)), broken_by, cause, membership: None };
    };
    let (open, failed) = (store(waits.open().collect::<Indices>()), store(waits.failed().collect::<Indices>()));
    let membership = Some(log::ListMembership { list: list.0, verdict: store(verdict), open, failed });
    log::Waits { dependencies: None, broken_by, cause, membership }
}

pub fn read_waits(stored: log::Waits, lists: &SharedLists) -> Result<Waits, Malformed> {
    let mut waits = match stored.membership {
        Some(membership) => read_member(membership, lists)?,
        None => Waits::new(read(stored.dependencies)?).ok_or(Malformed::Missing("conditions"))?,
    };
    waits.broken_by = from_words_or_facts(stored.broken_by, stored.cause)?;
    Ok(waits)
}

fn read_member(stored: log::ListMembership, lists: &SharedLists) -> Result<Waits, Malformed> {
    let list = lists.get(ListId(stored.list)).ok_or(Malformed::Missing("list"))?;
    let (open, failed): (Indices, Indices) = (read(stored.open)?, read(stored.failed)?);
    let mut waits = list.personal.clone();
    for rank in list.personal.open().filter(|&rank| !open.contains(rank)) {
        waits.close(rank, !failed.contains(rank));
    }
    waits.shared = Some(ListMembership { list: list.id, verdict: read(stored.verdict)? });
    Ok(waits)
}

impl Convert<log::SharedList> for SharedList {
    fn read(wire: log::SharedList) -> Result<Self, Malformed> {
        let log::SharedList { id, is_for_array, dependencies, broken_by, not_before_ms } = wire;
        let waits = Waits::new(read(dependencies)?).ok_or(Malformed::Missing("conditions"))?;
        let mut list = Self::new(ListId(id), &waits, is_for_array);
        (list.common.broken_by, list.not_before) = (read(broken_by)?, read(not_before_ms)?);
        Ok(list)
    }

    fn write(self, form: Form) -> log::SharedList {
        log::SharedList {
            id: self.id.0,
            is_for_array: self.is_for_array,
            dependencies: self.dependencies().write(form),
            broken_by: self.common.broken_by.write(form),
            not_before_ms: self.not_before.write(form),
        }
    }
}

pub fn store_ended_tasks(JobId(array): JobId, EndedTasks { succeeded, failed_alone }: EndedTasks) -> log::EndedTasks {
    log::EndedTasks { array, succeeded: store(succeeded), failed_alone: store(failed_alone) }
}

pub fn read_ended_tasks(stored: log::EndedTasks) -> Result<(JobId, EndedTasks), Malformed> {
    Ok((
        JobId(stored.array),
        EndedTasks { succeeded: read(stored.succeeded)?, failed_alone: read(stored.failed_alone)? },
    ))
}
