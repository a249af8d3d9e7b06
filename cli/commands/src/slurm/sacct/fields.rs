//! The fields of `sacct`. A row is a job, or one of its steps.

use std::rc::Rc;
use std::time::Duration;

use rota_dialects::time::slurm_clock;
use rota_listings::slurm::history;
use rota_model::policy::Resources;
use rota_model::units::KIB;
use rota_model::{Bytes, Job, JobState, Moment, Outcome, Seconds, Usage};

use crate::facts::{JobFacts, Size, Stream};
use crate::slurm::format::Cell;
use crate::slurm::steps::JobStep;
use crate::slurm::terms::{self, moment, or};
use crate::slurm::tres;
use crate::users;

const UNKNOWN: &str = "Unknown";
const UNITS: &str = "KMGTP";

pub struct Row {
    pub job: Rc<Job>,
    pub step: Option<JobStep>,
    pub cluster: Rc<str>,
    pub units: Units,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Units {
    #[default]
    Largest,
    /// Kibibytes for what was used, and mebibytes for what was asked.
    Recorded,
    /// One of `K`, `M`, `G`, `T` and `P`.
    Fixed(char),
}

pub struct Field {
    pub name: &'static str,
    /// Below 0, it aligns left.
    pub width: i32,
    pub value: fn(&Row) -> Cell,
}

macro_rules! fields {
    (|$row:ident| $($name:literal, $width:literal => $value:expr;)+) => {
        &[$(Field { name: $name, width: $width, value: |$row| $value.into() }),+]
    };
}

pub const FIELDS: &[Field] = fields! { |row|
    "JobID", -12 => row.step.as_ref().map_or_else(|| row.job.label(), JobStep::label);
    "JobIDRaw", -12 => row.step.as_ref().map_or(row.job.id.to_string(), |it| format!("{}.{}", row.job.id, it.id()));
    "JobName", 10 => row.step.as_ref().map_or(&row.job.spec.name, |it| &it.step.name);
    "State", 10 => row.state();
    "ExitCode", 8 => row.exit_code();
    "DerivedExitCode", 15 => row.of_job(terms::derived_exit_code);
    "Reason", 22 => row.of_job(history::reason);
    "User", 9 => row.of_job(|job| &job.user.name);
    "UID", 6 => row.of_job(|job| job.user.uid);
    "Group", 9 => row.of_job(|job| users::group_name(job.user.gid));
    "GID", 6 => row.of_job(|job| job.user.gid);
    "Account", 10 => row.job.spec.account_name();
    "Cluster", 10 => &*row.cluster;
    "Partition", 10 => row.of_job(|job| job.partitions().join(","));
    "QOS", 10 => row.of_job(|job| &job.spec.qos);
    "WCKey", 10 => row.of_job(|job| &job.spec.wckey);
    "Reservation", 20 => row.of_job(|job| &job.spec.request.reservation);
    "Comment", 14 => row.of_job(|job| &job.spec.comment);
    "SystemComment", 15 => row.outcome().map(Outcome::message).unwrap_or_default();
    "Constraints", 19 => row.of_job(|job| &terms::group(job).features);
    "Priority", 10 => row.of_job(terms::priority);
    "Restarts", 8 => row.of_job(|job| job.restarts);
    "Submit", 19 => moment(row.time(|job| Some(job.submitted)), UNKNOWN);
    "Eligible", 19 => moment(row.time(Job::eligible), UNKNOWN);
    "Start", 19 => moment(row.time(|job| job.started().or(job.ended)), UNKNOWN);
    "End", 19 => moment(row.step.as_ref().map_or(row.job.ended, |it| it.step.ended), UNKNOWN);
    "Elapsed", 10 => slurm_clock(row.elapsed());
    "ElapsedRaw", 10 => row.elapsed().0;
    "Reserved", 10 => row.of_job(|job| slurm_clock(job.waited()));
    "Planned", 10 => row.of_job(|job| slurm_clock(job.waited()));
    "Suspended", 10 => row.of_job(|job| slurm_clock(job.time_spent_suspended()));
    "Timelimit", 10 => row.of_job(|job| terms::time_limit(job.time_limit()));
    "TimelimitRaw", 10 => row.of_job(minutes_allowed);
    "NodeList", 15 => or(&row.step.as_ref().map_or_else(|| row.job.node_list(), JobStep::node_list), "None assigned");
    "NNodes", 8 => row.size().nodes;
    "AllocNodes", 10 => row.held().map_or(0, |size| size.nodes);
    "ReqNodes", 8 => row.asked().nodes;
    "NCPUS", 10 => row.size().cpus;
    "AllocCPUS", 10 => row.size().cpus;
    "ReqCPUS", 8 => row.asked().cpus;
    "NTasks", 8 => row.of_step(|step| step.size().tasks);
    "ReqMem", 10 => row.of_job(|job| row.granted(job.asked().memory.or(job.size().memory).unwrap_or_default()));
    "AllocTRES", 10 => row.held().map(|_| row.tres(row.resources())).unwrap_or_default();
    "ReqTRES", 10 => row.of_job(|job| row.tres(job.asked_resources()));
    "CPUTime", 10 => slurm_clock(row.cpu_time_held());
    "CPUTimeRAW", 10 => row.cpu_time_held().0;
    "TotalCPU", 10 => cpu_time(row.usage().cpu());
    "UserCPU", 10 => cpu_time(row.usage().user_cpu);
    "SystemCPU", 10 => cpu_time(row.usage().system_cpu);
    "AveCPU", 10 => row.of_step(|step| slurm_clock(step.average_cpu().into()));
    "MaxRSS", 10 => row.of_step(|_| row.used(row.usage().largest_task()));
    "AveRSS", 10 => row.of_step(|step| row.used(step.average_task()));
    "TRESUsageInTot", 14 => row.of_step(|step| row.usage_as_tres(row.usage().cpu(), row.usage().peak_memory, step.size().gpus));
    "TRESUsageInMax", 14 => row.of_step(|_| row.usage_as_tres(row.usage().cpu(), row.usage().largest_task(), 1));
    "TRESUsageInAve", 14 => row.of_step(|step| row.usage_as_tres(step.average_cpu(), step.average_task(), 1));
    "SubmitLine", 20 => row.of_job(|job| String::from_utf8_lossy(&job.spec.launch.submit_line).into_owned());
    "WorkDir", 20 => row.of_job(|job| job.work_dir().display().to_string());
    "StdOut", 20 => row.of_job(|job| job.path(Stream::Out).display().to_string());
    "StdErr", 20 => row.of_job(|job| job.path(Stream::Err).display().to_string());
};

/// Fields of what rota does not measure. They are accepted, and empty.
pub const UNMEASURED: &str = "AdminComment AssocID AveCPUFreq AveDiskRead AveDiskWrite AvePages AveVMSize BlockID \
    ConsumedEnergy ConsumedEnergyRaw Container DBIndex Flags Layout MaxDiskRead MaxDiskReadNode MaxDiskReadTask \
    MaxDiskWrite MaxDiskWriteNode MaxDiskWriteTask MaxPages MaxPagesNode MaxPagesTask MaxRSSNode MaxRSSTask MaxVMSize \
    MaxVMSizeNode MaxVMSizeTask McsLabel MinCPU MinCPUNode MinCPUTask QOSRAW ReqCPUFreq ReqCPUFreqGov ReqCPUFreqMax \
    ReqCPUFreqMin ReservationId ResvCPU ResvCPURAW TRESUsageInMaxNode TRESUsageInMaxTask \
    TRESUsageInMin TRESUsageInMinNode TRESUsageInMinTask TRESUsageOutAve TRESUsageOutMax TRESUsageOutMaxNode \
    TRESUsageOutMaxTask TRESUsageOutMin TRESUsageOutMinNode TRESUsageOutMinTask TRESUsageOutTot WCKeyID";

impl Row {
    fn of_job<'a, T: Into<Cell>>(&'a self, value: impl Fn(&'a Job) -> T) -> Cell {
        if self.step.is_none() { value(&self.job).into() } else { Cell::default() }
    }

    fn of_step<T: Into<Cell>>(&self, value: impl Fn(&JobStep) -> T) -> Cell {
        self.step.as_ref().map(|step| value(step).into()).unwrap_or_default()
    }

    /// All that comes before a step's start is its start.
    fn time(&self, of_job: fn(&Job) -> Option<Moment>) -> Option<Moment> {
        self.step.as_ref().map_or_else(|| of_job(&self.job), |it| Some(it.step.started))
    }

    fn cpu_time_held(&self) -> Seconds {
        Seconds(self.elapsed().0.saturating_mul(self.size().cpus))
    }

    fn elapsed(&self) -> Seconds {
        self.step.as_ref().map_or_else(|| self.job.elapsed(), JobStep::elapsed)
    }

    fn size(&self) -> Size {
        self.step.as_ref().map_or_else(|| self.job.size(), JobStep::size)
    }

    fn held(&self) -> Option<Size> {
        self.job.allocation.as_ref().map(|_| self.size())
    }

    fn asked(&self) -> Size {
        self.step.as_ref().map_or_else(|| self.job.asked(), JobStep::size)
    }

    fn usage(&self) -> Usage {
        self.step.as_ref().map_or(self.job.usage, |it| it.step.usage).unwrap_or_default()
    }

    fn outcome(&self) -> Option<&Outcome> {
        self.step.as_ref().map_or(&self.job.outcome, |it| &it.step.outcome).as_ref()
    }

    fn state(&self) -> String {
        match (&self.step, history::state(&self.job), self.outcome().and_then(|outcome| outcome.cancelled_by)) {
            (Some(it), ..) => it.step.state.name().into(),
            (_, state, Some(uid)) if state == JobState::Cancelled.name() => format!("{state} by {uid}"),
            (_, state, _) => state.into(),
        }
    }

    fn exit_code(&self) -> String {
        let (code, signal) = history::exit_status(self.outcome(), self.step.is_some());
        format!("{code}:{signal}")
    }

    fn granted(&self, bytes: Bytes) -> String {
        self.amount(bytes, 1)
    }

    fn used(&self, bytes: Bytes) -> String {
        self.amount(bytes, 0)
    }

    fn amount(&self, Bytes(bytes): Bytes, recorded_unit: usize) -> String {
        let size = |unit: usize| KIB.pow(unit as u32 + 1);
        let recorded = bytes.div_ceil(size(recorded_unit));
        match self.units {
            _ if bytes == 0 => "0".into(),
            Units::Largest => terms::scaled(recorded, &UNITS[recorded_unit..]),
            Units::Recorded => terms::scaled(recorded, &UNITS[recorded_unit..=recorded_unit]),
            Units::Fixed(letter) => {
                let amount = (recorded * size(recorded_unit)) as f64 / size(UNITS.find(letter).unwrap_or(0)) as f64;
                format!("{amount:.*}{letter}", if amount.fract() == 0.0 { 0 } else { 2 })
            }
        }
    }

    fn resources(&self) -> Resources {
        self.step.as_ref().map_or_else(|| self.job.resources(), JobStep::resources)
    }

    fn tres(&self, resources: Resources) -> String {
        let mut items =
            tres::items(&resources, |name| terms::has_licence(&self.job, name), |bytes| self.granted(bytes));
        items.sort();
        items.join(",")
    }

    /// As in Slurm, the percentages of several `gpus` add up.
    fn usage_as_tres(&self, cpu: Duration, memory: Bytes, gpus: u64) -> String {
        let (usage, mut items) = (self.usage(), vec![format!("cpu={}", slurm_clock(cpu.into()))]);
        if usage.peak_gpu_memory > Bytes(0) {
            items.push(format!("gres/gpumem={}", self.used(usage.peak_gpu_memory)));
        }
        items.extend(usage.gpu_percent().map(|mean| format!("gres/gpuutil={:.0}", mean * gpus.max(1) as f64)));
        items.push(format!("mem={}", self.used(memory)));
        items.join(",")
    }
}

fn minutes_allowed(job: &Job) -> String {
    job.time_limit().map_or("UNLIMITED".into(), |seconds| seconds.0.div_ceil(60).to_string())
}

/// Under an hour, it has milliseconds.
fn cpu_time(time: Duration) -> String {
    match time.as_millis() {
        ms @ 1..3_600_000 => format!("{:02}:{:02}.{:03}", ms / 60_000, ms / 1000 % 60, ms % 1000),
        _ => slurm_clock(time.into()),
    }
}
