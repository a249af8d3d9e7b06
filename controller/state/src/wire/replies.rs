//! Replies, as the leader sends them to another controller and as receipts keep them.

use rota_model::{JobRefusal, Refusal};
use rota_proto::convert::{Convert, Form, Malformed, read, write};
use rota_proto::{convert_variants, log};

use crate::command::{Accepted, Key, Made, Reply};
use crate::receipts::Receipt;
use crate::{JobRefused, Refused};

/// Its refusals become words here.
pub fn write_reply(reply: Reply) -> log::Reply {
    match reply {
        Ok(Accepted { made, job_refusals }) => {
            let worded = |(position, refused): (_, JobRefused)| write(JobRefusal { position, refusal: refused.into() });
            log::Reply {
                refusal: None,
                id: made.number(),
                job_refusals: job_refusals.into_iter().map(worded).collect(),
            }
        }
        Err(refused) => log::Reply { refusal: write(Refusal::from(refused)), ..log::Reply::default() },
    }
}

pub fn read_reply(log::Reply { refusal, id, job_refusals }: log::Reply) -> Reply {
    match read(refusal)? {
        Some(refusal) => Err(Refused::Worded(refusal)),
        None => Ok(Accepted { made: Made::Number(id), job_refusals: read_worded(job_refusals)? }),
    }
}

fn read_worded(refusals: Vec<rota_proto::JobRefusal>) -> Result<Vec<(u32, JobRefused)>, Malformed> {
    let refusals = read::<Vec<JobRefusal>, _>(refusals)?.into_iter();
    Ok(refusals.map(|JobRefusal { position, refusal }| (position, JobRefused::Worded { refusal })).collect())
}

convert_variants!(JobRefused = log::JobRefused, log::JobRefusedKind {
    Worded { refusal },
    NotNamed {},
    NoSuchJob { job },
    NoSuchTask { job },
    AlreadyEnded { job },
    Cancelled { job },
    NotOwner { job, name },
    HeldByAdministrator { job },
    HasNoScript { job },
    NeverRequeued { job },
    EndsWithScript { job },
    NotRunning { job },
    NoSuchStep { job, step },
    StepEnded { job, step },
    AlreadyStarted { job },
    MoreTime {},
    NotAnArray { job },
    ParentJustEnded { job },
    Changed { job },
    NoNodes {},
    UnknownNode { name },
    NodeNamedTwice { name },
    NodeOutOfService { name },
    CpusTaken { name },
    GpusTaken { name },
    NodeFull { name },
    LicencesTaken { name },
    OnlyOperatorsSuspend {},
    NotSuspended { job },
    BeingEnded { job },
});

impl Convert<log::Receipt> for Receipt {
    fn read(wire: log::Receipt) -> Result<Self, Malformed> {
        let log::Receipt { key_high, key_low, fingerprint, steady_ms, id, job_refusals, refused_jobs } = wire;
        let mut job_refusals = read_worded(job_refusals)?;
        for refused in refused_jobs {
            job_refusals.push((refused.position, read(refused)?));
        }
        Ok(Self {
            key: Key(key_high, key_low),
            fingerprint,
            given: read(steady_ms)?,
            reply: Accepted { made: Made::Number(id), job_refusals },
        })
    }

    fn write(self, form: Form) -> log::Receipt {
        let Self { key: Key(key_high, key_low), fingerprint, given, reply } = self;
        let id = reply.made.number();
        let (mut job_refusals, mut refused_jobs) = (Vec::new(), Vec::new());
        for (position, refused) in reply.job_refusals {
            match refused {
                JobRefused::Worded { refusal } => job_refusals.push(JobRefusal { position, refusal }.write(form)),
                refused => refused_jobs.push(log::JobRefused { position, ..refused.write(form) }),
            }
        }
        log::Receipt { key_high, key_low, fingerprint, steady_ms: given.write(form), id, job_refusals, refused_jobs }
    }
}
