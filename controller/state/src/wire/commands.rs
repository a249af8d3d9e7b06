//! Log entries.

use bytes::Bytes;
use prost::Message;
use rota_model::{Moment, Refusal};
use rota_proto::convert::{Convert, Form, Malformed, read, store};
use rota_proto::log::{self, command};
use rota_proto::{ApplyConfigRequest, ChangeLoansRequest, ChangeNodesRequest, Done, RemoveHostsRequest};
use rota_proto::{convert_enums, convert_message, convert_structs};

use crate::command::*;
use crate::{Hash, Refused};

impl From<&log::LogEntry> for Entry {
    fn from(entry: &log::LogEntry) -> Self {
        let commands = entry.commands.iter().cloned().map(Command::decode).collect();
        Self { time: Moment::from_millis(entry.time_ms), commands }
    }
}

impl Command {
    pub fn encode(self) -> Bytes {
        log::Command { once: store(self.once), action: Some(store(self.action)) }.encode_to_vec().into()
    }

    pub fn decode(encoded: Bytes) -> Result<Self, Refused> {
        let command = log::Command::decode(encoded).map_err(|error| Refusal::invalid(error.to_string()))?;
        Ok(Self { once: read(command.once)?, action: read(command.action.ok_or(Refused::UnknownCommand)?)? })
    }
}

impl From<Malformed> for Refused {
    fn from(malformed: Malformed) -> Self {
        Self::Worded(malformed.into())
    }
}

macro_rules! actions {
    ($($action:ident),+ $(,)?) => {
        impl Convert<command::Action> for Action {
            fn read(action: command::Action) -> Result<Self, Malformed> {
                Ok(match action {
                    $(command::Action::$action(it) => Self::$action(read(it)?),)+
                    command::Action::Sweep(_) => Self::Sweep,
                })
            }

            fn write(self, form: Form) -> command::Action {
                match self {
                    $(Self::$action(it) => command::Action::$action(it.write(form)),)+
                    Self::Sweep => command::Action::Sweep(Done {}),
                }
            }
        }
    };
}

actions! {
    Found, Submit, ChangeJobs, CancelMatching, Plan, StartStep, Hello, Report, Silence, ChangeNodes, ChangeLoans,
    LoanReport, ChangeReservation, ApplyConfig, CreateToken, RevokeTokens, Invite, Join, RemoveHosts, RemoveController,
    Rotate, Note, Audit, RaiseLevel, ChangeDirectory, AdvancePower, Rerun,
}

convert_structs! {
    Found = log::Found { cluster_id, level, format, config, half_life: half_life_seconds }
    Submit = log::Submit {
        caller, config_revision, was_current, max_jobs, kept_for_others, bounds, total, offset, jobs, classes, files,
        ended_parents, calls,
    }
    Rerun = log::Rerun { by, submit, comebacks, ended_array, reruns }
    Comeback = log::Comeback { ended, array, outcome }
    QueueBound = log::QueueBound { payer, more, limit }
    ChangeDirectory = log::ChangeDirectory { by, edits, resets }
    CancelMatching = log::CancelMatching { caller, filter }
    Plan = log::Plan { starts, promised, resumes, takeovers, settled }
    Takeover = log::Takeover { preemptor, victims }
    Preemptor = log::Preemptor { number, job, request_hash, allocation, cut_to: cut_to_seconds }
    Victim = log::Victim { id, fate, grace: grace_seconds, warning }
    Start = log::Start {
        job, attempt, index, allocation, request_hash, time_limit: time_limit_seconds, overdue_from: overdue_from_ms,
        cut_to: cut_to_seconds,
    }
    StartStep = log::StartStep { id, step }
    NodeHello = log::NodeHello { node, facts }
    NodeReport = log::NodeReport { node, report }
    NodeSilence = log::NodeSilence { node, liveness }
    NodeLoanReport = log::NodeLoanReport { node, report }
    AdvancePower = log::AdvancePower { nodes, step, before, problem }
    ChangeReservation = log::ChangeReservation { by, change: request }
    Token = log::Token { hash, caller, expires: expires_ms, by }
    RevokeTokens = log::RevokeTokens { caller, hashes }
    Invite = log::Invite { hosts, terms, by }
    Terms = log::Terms { hash, grants, expires: expires_ms }
    Join = log::Join { host, hash, public_key }
    Target = log::Target { job, change }
}

convert_enums! {
    Fate = log::Fate { Cancel, Requeue, Suspend }
    PowerStep = log::PowerStep { Ran, Stop, Off, Start, Reboot, GiveUp }
}

impl Convert<log::Once> for Once {
    fn read(log::Once { key_high, key_low, fingerprint, age_ms }: log::Once) -> Result<Self, Malformed> {
        Ok(Self { key: Key(key_high, key_low), fingerprint, age: read(age_ms)? })
    }

    fn write(self, form: Form) -> log::Once {
        let Self { key: Key(key_high, key_low), fingerprint, age } = self;
        log::Once { key_high, key_low, fingerprint, age_ms: age.write(form) }
    }
}
convert_message!(Once = log::Once);

pub fn read_hash(hash: Vec<u8>) -> Result<Hash, Malformed> {
    Hash::try_from(hash).map_err(|_| Malformed::Has("a hash that is no SHA-256"))
}

impl Convert<log::File> for File {
    fn read(log::File { hash, content }: log::File) -> Result<Self, Malformed> {
        Ok(Self { hash: read_hash(hash)?, content })
    }

    fn write(self, _: Form) -> log::File {
        log::File { hash: self.hash.into(), content: self.content }
    }
}
convert_message!(File = log::File);

impl Convert<log::ChangeJobs> for ChangeJobs {
    fn read(log::ChangeJobs { caller, targets, ended_parents, bounds }: log::ChangeJobs) -> Result<Self, Malformed> {
        let targets = targets.into_iter().map(|target| Target::read(target).ok()).collect();
        Ok(Self { caller: read(caller)?, targets, ended_parents: read(ended_parents)?, bounds: read(bounds)? })
    }

    fn write(self, form: Form) -> log::ChangeJobs {
        let targets = self.targets.into_iter().map(|target| target.write(form).unwrap_or_default()).collect();
        let (ended_parents, bounds) = (self.ended_parents.write(form), self.bounds.write(form));
        log::ChangeJobs { caller: self.caller.write(form), targets, ended_parents, bounds }
    }
}

impl Convert<log::ChangeNodes> for ChangeNodes {
    fn read(log::ChangeNodes { caller, request }: log::ChangeNodes) -> Result<Self, Malformed> {
        let ChangeNodesRequest { nodes, action } = request.ok_or(Malformed::NoChange)?;
        Ok(Self { caller: read(caller)?, nodes, change: read(action)? })
    }

    fn write(self, form: Form) -> log::ChangeNodes {
        let request = Some(ChangeNodesRequest { nodes: self.nodes, action: self.change.write(form) });
        log::ChangeNodes { caller: self.caller.write(form), request }
    }
}

impl Convert<log::ChangeLoans> for ChangeLoans {
    fn read(log::ChangeLoans { by, request }: log::ChangeLoans) -> Result<Self, Malformed> {
        let ChangeLoansRequest { nodes, action, force } = request.ok_or(Malformed::NoChange)?;
        Ok(Self { by: read(by)?, nodes, change: read(action)?, force })
    }

    fn write(self, form: Form) -> log::ChangeLoans {
        let Self { by, nodes, change, force } = self;
        let request = Some(ChangeLoansRequest { nodes, action: change.write(form), force });
        log::ChangeLoans { by: by.write(form), request }
    }
}

impl Convert<log::ApplyConfig> for ApplyConfig {
    fn read(log::ApplyConfig { by, request, half_life_seconds }: log::ApplyConfig) -> Result<Self, Malformed> {
        let ApplyConfigRequest { config, if_revision, keeps_directory, .. } = request.ok_or(Malformed::NoChange)?;
        // Release 0.2 lets a request without one into the log, and then finds it invalid.
        Ok(Self {
            by,
            config: read(config.unwrap_or_default())?,
            if_revision,
            keeps_directory,
            half_life: read(half_life_seconds)?,
        })
    }

    fn write(self, form: Form) -> log::ApplyConfig {
        let Self { by, config, if_revision, keeps_directory, half_life } = self;
        let request =
            Some(ApplyConfigRequest { config: config.write(form), if_revision, keeps_directory, ..Default::default() });
        log::ApplyConfig { by, request, half_life_seconds: half_life.write(form) }
    }
}

impl Convert<log::RemoveHosts> for RemoveHosts {
    fn read(log::RemoveHosts { caller, request }: log::RemoveHosts) -> Result<Self, Malformed> {
        let RemoveHostsRequest { names, force } = request.ok_or(Malformed::NoChange)?;
        Ok(Self { caller: read(caller)?, names, force })
    }

    fn write(self, form: Form) -> log::RemoveHosts {
        let request = Some(RemoveHostsRequest { names: self.names, force: self.force });
        log::RemoveHosts { caller: self.caller.write(form), request }
    }
}
