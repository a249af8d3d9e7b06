//! How a job or a step ended, and what it used.

use std::time::Duration;

use crate::{Bytes, Cause, JobState, Uid};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub state: JobState,
    pub exit_code: i32,
    /// The signal that ended the script, or 0.
    pub signal: i32,
    /// Where the state and the code do not tell it.
    pub cause: Option<Cause>,
    pub cancelled_by: Option<Uid>,
}

impl Outcome {
    pub fn new(state: JobState) -> Self {
        Self { state, exit_code: 0, signal: 0, cause: None, cancelled_by: None }
    }

    /// Empty words are no cause.
    pub fn because(state: JobState, cause: impl Into<Cause>) -> Self {
        Self { cause: Some(cause.into()).filter(|cause: &Cause| !cause.is_empty()), ..Self::new(state) }
    }

    /// Of a process that has exited with this code, or was ended by this signal.
    pub fn of_exit(exit_code: i32, signal: i32) -> Self {
        let state = if (exit_code, signal) == (0, 0) { JobState::Completed } else { JobState::Failed };
        Self { exit_code, signal, ..Self::new(state) }
    }

    /// With one of the final states, whatever its sender has claimed.
    pub fn made_final(self) -> Self {
        match self.state.has_ended() {
            true => self,
            false => Self { state: Self::of_exit(self.exit_code, self.signal).state, ..self },
        }
    }

    /// The cause in words. Empty if it has none.
    pub fn message(&self) -> String {
        self.cause.as_ref().map(Cause::to_string).unwrap_or_default()
    }

    /// Whether SIGKILL ended the process, or the last command of a shell.
    pub fn shows_a_kill(&self) -> bool {
        self.exit_status() == 128 + 9
    }

    /// The status with which a command that waited for it exits. Only success gives 0.
    pub fn exit_status(&self) -> u8 {
        match (self.signal, self.exit_code) {
            (1..=127, _) => 128 + self.signal as u8,
            (_, 1..=255) => self.exit_code as u8,
            _ => u8::from(self.state != JobState::Completed),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Resident memory, on the node where it was highest.
    pub peak_memory: Bytes,
    pub user_cpu: Duration,
    pub system_cpu: Duration,
    /// For a step, the memory of its largest task. For a job with steps, that of its script alone.
    pub peak_task_memory: Bytes,
    /// Summed over its GPUs: for how long they were busy, within the time for which that was measured.
    pub gpu_busy: Duration,
    pub gpu_measured: Duration,
    /// On the GPU where it was highest.
    pub peak_gpu_memory: Bytes,
}

impl Usage {
    pub fn cpu(&self) -> Duration {
        self.user_cpu.saturating_add(self.system_cpu)
    }

    /// Where tasks were not measured apart, all that ran counts as one.
    pub fn largest_task(&self) -> Bytes {
        if self.peak_task_memory > Bytes(0) { self.peak_task_memory } else { self.peak_memory }
    }

    /// The mean over its GPUs and its time, if that was measured.
    pub fn gpu_percent(&self) -> Option<f64> {
        (!self.gpu_measured.is_zero()).then(|| 100.0 * self.gpu_busy.div_duration_f64(self.gpu_measured))
    }

    /// Adds what another node has measured.
    pub fn add(&mut self, other: Self) {
        // The most that can be stored, so that a sum reads back as it was.
        let sum = |a: Duration, b| a.saturating_add(b).min(Duration::from_millis(u64::MAX));
        self.peak_memory = self.peak_memory.max(other.peak_memory);
        self.peak_task_memory = self.peak_task_memory.max(other.peak_task_memory);
        self.user_cpu = sum(self.user_cpu, other.user_cpu);
        self.system_cpu = sum(self.system_cpu, other.system_cpu);
        self.gpu_busy = sum(self.gpu_busy, other.gpu_busy);
        self.gpu_measured = sum(self.gpu_measured, other.gpu_measured);
        self.peak_gpu_memory = self.peak_gpu_memory.max(other.peak_gpu_memory);
    }
}
