//! Samples of running jobs and of nodes.

use rota_model::live::*;

use crate::{convert_structs, generated as wire};

convert_structs! {
    ShareSample = wire::ShareSample { job, node, usage, memory: memory_bytes, steps, gpus }
    GpuSample = wire::GpuSample { index, busy_percent, memory: memory_bytes }
    StepSample = wire::StepSample { step, tasks, other_pids, gpus }
    TaskSample = wire::TaskSample {
        rank, local_number, pids, cpu: cpu_ms, peak_memory: peak_memory_bytes, mapped: mapped_bytes, major_faults,
        read: read_bytes, written: written_bytes,
    }
    NodeLoad = wire::NodeLoad { load_hundredths, free_memory: free_memory_bytes }
}
