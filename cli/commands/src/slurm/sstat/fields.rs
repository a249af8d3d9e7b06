//! The fields of `sstat`. Most give the least, the mean or the most of one measure among a step's tasks.

use std::rc::Rc;

use rota_dialects::time::slurm_clock;
use rota_model::live::{GpuSample, StepSample, TaskSample};
use rota_model::units::KIB;
use rota_model::{Seconds, hostlist};

use self::Measure::*;
use self::Statistic::*;
use crate::slurm::table::{Column, columns};
use crate::slurm::terms;

pub const DEFAULT: &str = "JobID,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,MaxRSSNode,MaxRSSTask,AveRSS,\
    MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,NTasks,AveCPUFreq,ReqCPUFreqMin,\
    ReqCPUFreqMax,ReqCPUFreqGov,ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,\
    MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask,\
    TRESUsageInMin,TRESUsageInMinNode,TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutAve,TRESUsageOutMax,\
    TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutMin,TRESUsageOutMinNode,TRESUsageOutMinTask,TRESUsageOutTot";

/// A step, or with `--pidformat` its part on one node.
pub struct Row {
    pub label: String,
    /// Each with its node.
    pub parts: Vec<(Rc<str>, StepSample)>,
    pub in_bytes: bool,
}

#[derive(Clone, Copy)]
enum Measure {
    Cpu,
    Resident,
    Mapped,
    Faults,
    Read,
    Written,
}

#[derive(Clone, Copy)]
enum Statistic {
    Total,
    Mean,
    Most,
    MostNode,
    MostTask,
    Least,
    LeastNode,
    LeastTask,
}

const IN: &[(&str, Measure)] =
    &[("cpu", Cpu), ("fs/disk", Read), ("mem", Resident), ("pages", Faults), ("vmem", Mapped)];
const OUT: &[(&str, Measure)] = &[("fs/disk", Written)];

pub fn all() -> Vec<Column<'static, Row>> {
    let mut all = columns! { |row: Row|
        "JobID", "JobID", -12 => row.label;
        "NTasks", "NTasks", 8 => row.tasks().count();
        "Nodelist", "Nodelist", 20 => hostlist::fold(row.parts.iter().map(|(node, _)| node));
        "Pids", "Pids", 20 => row.pids();
    };
    let mut add =
        |name: &'static str, width, value| all.push(Column { names: name, heading: name.into(), width, value });
    for &(name, width, measure, statistic) in SINGLE {
        add(name, width, Box::new(move |row: &Row| row.value(measure, statistic)));
    }
    for &(name, width, measures, statistic) in LISTS {
        add(name, width, Box::new(move |row: &Row| row.list(measures, statistic)));
    }
    for &(name, width) in UNMEASURED {
        add(name, width, Box::new(|_: &Row| String::new()));
    }
    all
}

const SINGLE: &[(&str, i32, Measure, Statistic)] = &[
    ("AveCPU", 10, Cpu, Mean),
    ("MinCPU", 10, Cpu, Least),
    ("MinCPUNode", 10, Cpu, LeastNode),
    ("MinCPUTask", 10, Cpu, LeastTask),
    ("AveRSS", 10, Resident, Mean),
    ("MaxRSS", 10, Resident, Most),
    ("MaxRSSNode", 10, Resident, MostNode),
    ("MaxRSSTask", 10, Resident, MostTask),
    ("AveVMSize", 10, Mapped, Mean),
    ("MaxVMSize", 10, Mapped, Most),
    ("MaxVMSizeNode", 14, Mapped, MostNode),
    ("MaxVMSizeTask", 14, Mapped, MostTask),
    ("AvePages", 10, Faults, Mean),
    ("MaxPages", 8, Faults, Most),
    ("MaxPagesNode", 12, Faults, MostNode),
    ("MaxPagesTask", 14, Faults, MostTask),
    ("AveDiskRead", 12, Read, Mean),
    ("MaxDiskRead", 12, Read, Most),
    ("MaxDiskReadNode", 15, Read, MostNode),
    ("MaxDiskReadTask", 15, Read, MostTask),
    ("AveDiskWrite", 12, Written, Mean),
    ("MaxDiskWrite", 12, Written, Most),
    ("MaxDiskWriteNode", 16, Written, MostNode),
    ("MaxDiskWriteTask", 16, Written, MostTask),
];

type Measures = &'static [(&'static str, Measure)];

const LISTS: &[(&str, i32, Measures, Statistic)] = &[
    ("TRESUsageInAve", 14, IN, Mean),
    ("TRESUsageInMax", 14, IN, Most),
    ("TRESUsageInMaxNode", 18, IN, MostNode),
    ("TRESUsageInMaxTask", 18, IN, MostTask),
    ("TRESUsageInMin", 14, IN, Least),
    ("TRESUsageInMinNode", 18, IN, LeastNode),
    ("TRESUsageInMinTask", 18, IN, LeastTask),
    ("TRESUsageInTot", 14, IN, Total),
    ("TRESUsageOutAve", 15, OUT, Mean),
    ("TRESUsageOutMax", 15, OUT, Most),
    ("TRESUsageOutMaxNode", 19, OUT, MostNode),
    ("TRESUsageOutMaxTask", 19, OUT, MostTask),
    ("TRESUsageOutMin", 15, OUT, Least),
    ("TRESUsageOutMinNode", 19, OUT, LeastNode),
    ("TRESUsageOutMinTask", 19, OUT, LeastTask),
    ("TRESUsageOutTot", 15, OUT, Total),
];

/// They are accepted, and empty.
const UNMEASURED: &[(&str, i32)] = &[
    ("AveCPUFreq", 10),
    ("ReqCPUFreq", 13),
    ("ReqCPUFreqMin", 13),
    ("ReqCPUFreqMax", 13),
    ("ReqCPUFreqGov", 13),
    ("ConsumedEnergy", 14),
    ("ConsumedEnergyRaw", 17),
];

impl Measure {
    fn of(self, task: &TaskSample) -> u64 {
        match self {
            Cpu => task.cpu.as_millis() as u64,
            Resident => task.peak_memory.0,
            Mapped => task.mapped.0,
            Faults => task.major_faults,
            Read => task.read.0,
            Written => task.written.0,
        }
    }
}

impl Row {
    fn tasks(&self) -> impl Iterator<Item = (&str, &TaskSample)> {
        self.parts.iter().flat_map(|(node, step)| step.tasks.iter().map(move |task| (&**node, task)))
    }

    fn pids(&self) -> String {
        self.parts.iter().flat_map(|(_, step)| step.pids()).map(|pid| pid.to_string()).collect::<Vec<_>>().join(",")
    }

    /// Empty for a step whose tasks have all exited. Among equals, the first task counts.
    fn value(&self, measure: Measure, statistic: Statistic) -> String {
        let extreme = match statistic {
            Least | LeastNode | LeastTask => self.tasks().min_by_key(|(_, task)| measure.of(task)),
            _ => self.tasks().min_by_key(|(_, task)| std::cmp::Reverse(measure.of(task))),
        };
        let Some((node, task)) = extreme else { return String::new() };
        let total = self.tasks().map(|(_, task)| measure.of(task)).fold(0, u64::saturating_add);
        match statistic {
            Total => self.written(measure, total),
            Mean => self.written(measure, total / self.tasks().count() as u64),
            Most | Least => self.written(measure, measure.of(task)),
            MostNode | LeastNode => node.into(),
            MostTask | LeastTask => task.rank.to_string(),
        }
    }

    fn list(&self, measures: Measures, statistic: Statistic) -> String {
        let values = measures.iter().map(|&(name, measure)| (name, self.value(measure, statistic)));
        let mut items: Vec<_> = values.collect();
        if measures.iter().any(|(_, measure)| matches!(measure, Resident)) {
            let memory = self.of_gpus(|gpu| Some(gpu.memory.0), statistic).map(|bytes| self.written(Resident, bytes));
            let busy = self.of_gpus(|gpu| gpu.busy_percent.map(u64::from), statistic).map(|it| it.to_string());
            items.extend([("gres/gpumem", memory.unwrap_or_default()), ("gres/gpuutil", busy.unwrap_or_default())]);
        }
        items.retain(|(_, value)| !value.is_empty());
        items.sort();
        items.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(",")
    }

    /// Among the step's GPUs, as they are now. They are not told apart by task.
    fn of_gpus(&self, measure: fn(&GpuSample) -> Option<u64>, statistic: Statistic) -> Option<u64> {
        let values = || self.parts.iter().flat_map(|(_, step)| &step.gpus).filter_map(measure);
        match statistic {
            Total => values().reduce(u64::saturating_add),
            Mean => Some(values().reduce(u64::saturating_add)? / values().count() as u64),
            Most => values().max(),
            Least => values().min(),
            MostNode | MostTask | LeastNode | LeastTask => None,
        }
    }

    fn written(&self, measure: Measure, amount: u64) -> String {
        match measure {
            Cpu => slurm_clock(Seconds(amount / 1000)),
            Resident | Mapped if !self.in_bytes && amount > 0 => terms::scaled(amount.div_ceil(KIB), "KMGTP"),
            _ => amount.to_string(),
        }
    }
}
