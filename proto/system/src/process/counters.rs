//! What the kernel has counted for a running process.

use std::fs;
use std::time::Duration;

use bstr::ByteSlice;
use nix::unistd::{Pid, SysconfVar, sysconf};
use rota_model::Bytes;

/// Times, faults and traffic include those of the children that the process has reaped.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub user_cpu: Duration,
    pub system_cpu: Duration,
    pub major_faults: u64,
    pub mapped: Bytes,
    pub resident: Bytes,
}

impl Counters {
    /// A process that is gone counts for nothing.
    pub fn of(pids: &[Pid]) -> Self {
        let setting = |name, usual| sysconf(name).ok().flatten().map_or(usual, |value| value.max(1) as u64);
        let (ticks_per_second, page) = (setting(SysconfVar::CLK_TCK, 100), setting(SysconfVar::PAGE_SIZE, 4096));
        let mut sum = Self::default();
        for fields in pids.iter().filter_map(|&pid| stat_fields(pid)) {
            // Numbered as in proc(5).
            let field = |number: usize| fields.get(number - 3).copied().unwrap_or(0);
            let time = |own, reaped| Duration::from_millis((field(own) + field(reaped)) * 1000 / ticks_per_second);
            sum.user_cpu += time(14, 16);
            sum.system_cpu += time(15, 17);
            sum.major_faults += field(12) + field(13);
            sum.mapped.0 = sum.mapped.0.saturating_add(field(23));
            sum.resident.0 += field(24) * page;
        }
        sum
    }
}

/// From the third on. The second is a name, and may hold anything.
pub(super) fn stat_fields(pid: Pid) -> Option<Vec<u64>> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let fields = stat.rsplit_once_str(")")?.1.to_str().ok()?.split_whitespace();
    Some(fields.map(|field| field.parse().unwrap_or(0)).collect())
}

/// What these processes have read and written, by any means but mapped memory.
pub fn traffic(pids: &[Pid]) -> (Bytes, Bytes) {
    let texts: Vec<_> = pids.iter().filter_map(|pid| fs::read_to_string(format!("/proc/{pid}/io")).ok()).collect();
    let sum = |name: &str| {
        let values =
            texts.iter().flat_map(|text| text.lines()).filter_map(|line| line.strip_prefix(name)?.parse().ok());
        Bytes(values.fold(0, u64::saturating_add))
    };
    (sum("rchar: "), sum("wchar: "))
}
