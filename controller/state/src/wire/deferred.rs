//! The work that entries have left to later ones, as a snapshot stores it.

use rota_model::JobId;
use rota_proto::convert::{Convert, Form, Malformed, from_words_or_facts, into_words_or_facts, read};
use rota_proto::log::{self, list_news, sweep, walk};
use rota_proto::{Done, convert_message};

use crate::jobs::{Audience, Awaited, Change, Delivery, Errand, ListDelivery, ListId, ParentNews, Position};
use crate::jobs::{Sweep, SweepKind, Walk};

impl Convert<log::Sweep> for Sweep {
    fn read(log::Sweep { first_id, last_id, next_id, kind, number }: log::Sweep) -> Result<Self, Malformed> {
        let kind = match kind.ok_or(Malformed::Missing("kind"))? {
            sweep::Kind::Activate(_) => SweepKind::Activate,
            sweep::Kind::Discard(_) => SweepKind::Discard,
            sweep::Kind::Cancel(cancel) => SweepKind::Cancel(read(cancel)?),
        };
        Ok(Self { first_id: JobId(first_id), last_id: JobId(last_id), next_id: JobId(next_id), kind, number })
    }

    fn write(self, form: Form) -> log::Sweep {
        let Self { first_id: JobId(first_id), last_id: JobId(last_id), next_id: JobId(next_id), kind, number } = self;
        let kind = Some(match kind {
            SweepKind::Activate => sweep::Kind::Activate(Done {}),
            SweepKind::Discard => sweep::Kind::Discard(Done {}),
            SweepKind::Cancel(cancel) => sweep::Kind::Cancel(cancel.write(form)),
        });
        log::Sweep { first_id, last_id, next_id, kind, number }
    }
}

impl Convert<log::Walk> for Walk {
    fn read(log::Walk { errand, record_index, record_id, index }: log::Walk) -> Result<Self, Malformed> {
        let errand = match errand.ok_or(Malformed::Missing("errand"))? {
            walk::Errand::Change(walk::Change { array, caller, target, list }) => {
                let change = Change { caller: read(caller)?, target: read(target)?, list: read(list)? };
                Errand::Change { array: JobId(array), change: change.into() }
            }
            walk::Errand::News(walk::Hearing { list, news }) => Errand::News { list: ListId(list), news: read(news)? },
            walk::Errand::VerdictOfList(list) => Errand::Verdict { list: ListId(list) },
            walk::Errand::ActivateArray(array) => Errand::Activate { array: JobId(array) },
            walk::Errand::SingletonArray(array) => Errand::Singleton { array: JobId(array) },
        };
        Ok(Self { errand, next: Position { record: (record_index, JobId(record_id)), index } })
    }

    fn write(self, form: Form) -> log::Walk {
        let errand = Some(match self.errand {
            Errand::Change { array: JobId(array), change } => {
                let Change { caller, target, list } = Change::clone(&change);
                let (caller, target, list) = (caller.write(form), target.write(form), list.write(form));
                walk::Errand::Change(walk::Change { array, caller, target, list })
            }
            Errand::News { list, news } => walk::Errand::News(walk::Hearing { list: list.0, news: news.write(form) }),
            Errand::Verdict { list } => walk::Errand::VerdictOfList(list.0),
            Errand::Activate { array } => walk::Errand::ActivateArray(array.0),
            Errand::Singleton { array } => walk::Errand::SingletonArray(array.0),
        });
        let Position { record: (record_index, JobId(record_id)), index } = self.next;
        log::Walk { errand, record_index, record_id, index }
    }
}

impl Convert<u64> for Awaited {
    fn read(number: u64) -> Result<Self, Malformed> {
        Ok(match number {
            0 => Self::Whole,
            1 => Self::AnyTask,
            task => Self::Task((task - 2) as u32),
        })
    }

    fn write(self, _: Form) -> u64 {
        match self {
            Self::Whole => 0,
            Self::AnyTask => 1,
            Self::Task(index) => u64::from(index) + 2,
        }
    }
}

impl Convert<log::News> for ParentNews {
    fn read(
        log::News { parent, indices, started_ms, succeeded, cause, facts, .. }: log::News,
    ) -> Result<Self, Malformed> {
        let cause = from_words_or_facts(cause, facts)?;
        Ok(Self { parent: JobId(parent), tasks: read(indices)?, started: read(started_ms)?, succeeded, cause })
    }

    fn write(self, form: Form) -> log::News {
        let Self { parent: JobId(parent), tasks, started, succeeded, cause } = self;
        let (cause, facts) = into_words_or_facts(cause, form);
        let (indices, started_ms) = (tasks.write(form), started.write(form));
        log::News { parent, indices, started_ms, succeeded, cause, facts, heard_watch: 0, heard_job: 0 }
    }
}
convert_message!(ParentNews = log::News);

impl Convert<log::News> for Delivery {
    fn read(wire: log::News) -> Result<Self, Malformed> {
        Ok(Self { heard: (read(wire.heard_watch)?, JobId(wire.heard_job)), news: read(wire)? })
    }

    fn write(self, form: Form) -> log::News {
        let (awaited, JobId(heard_job)) = self.heard;
        log::News { heard_watch: awaited.write(form), heard_job, ..self.news.write(form) }
    }
}

impl Convert<log::ListNews> for ListDelivery {
    fn read(wire: log::ListNews) -> Result<Self, Malformed> {
        let log::ListNews { news, further_tasks, audience, next_watch, next_list, next_rank } = wire;
        Ok(Self {
            news: read(news)?,
            further_tasks: further_tasks.into_iter().map(|tasks| read(tasks.indices)).collect::<Result<_, _>>()?,
            audience: match audience.ok_or(Malformed::Missing("audience"))? {
                list_news::Audience::UpToList(list) => Audience::UpTo(ListId(list)),
                list_news::Audience::OnlyList(list) => Audience::Only(ListId(list)),
            },
            next: (read(next_watch)?, (ListId(next_list), next_rank)),
        })
    }

    fn write(self, form: Form) -> log::ListNews {
        let Self { news, further_tasks, audience, next: (awaited, (ListId(next_list), next_rank)) } = self;
        let further_tasks = further_tasks.into_iter().map(|tasks| list_news::Tasks { indices: tasks.write(form) });
        log::ListNews {
            news: news.write(form),
            further_tasks: further_tasks.collect(),
            audience: Some(match audience {
                Audience::UpTo(list) => list_news::Audience::UpToList(list.0),
                Audience::Only(list) => list_news::Audience::OnlyList(list.0),
            }),
            next_watch: awaited.write(form),
            next_list,
            next_rank,
        }
    }
}
