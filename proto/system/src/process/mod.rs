//! Processes, as the kernel sees them. All of rota's `unsafe` is in this module.
#![allow(unsafe_code)]

pub mod bpf;
pub mod counters;
mod library;
pub mod limits;
pub mod numa;
pub mod nvml;
pub mod pmix;
pub mod sockets;
pub mod spawn;
pub mod terminal;
pub mod tree;
pub mod user;

use std::io::{self, Write};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Child, Command, ExitStatus};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollTimeout, poll};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{SIGKILL, SigSet, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{ForkResult, Pid};
use rota_model::units::KIB;
use rota_model::{Bytes, Usage};

/// Runs `child` in a new process, which has only its standard streams and `keep` open. An error
/// goes to its stderr, and makes its exit code 1.
///
/// Only for processes with one thread: the spawner and its descendants. `child`
/// must own no descriptor that is not in `keep`.
pub fn fork(keep: &[RawFd], child: impl FnOnce() -> anyhow::Result<u8>) -> io::Result<Pid> {
    // SAFETY: there is no other thread, so no lock is held and the child may do anything.
    if let ForkResult::Parent { child } = unsafe { nix::unistd::fork() }? {
        return Ok(child);
    }
    forget_reaped();
    let code = match catch_unwind(AssertUnwindSafe(|| close_all_but(keep).map_err(Into::into).and_then(|()| child()))) {
        Ok(Ok(code)) => code,
        Ok(Err(error)) => {
            let _ = writeln!(io::stderr(), "rota: {error:#}");
            1
        }
        Err(_) => 1,
    };
    // SAFETY: `_exit` is always sound. It skips the destructors of what the parent's stack owns.
    unsafe { libc::_exit(code.into()) }
}

fn close_all_but(keep: &[RawFd]) -> io::Result<()> {
    let mut kept: Vec<_> = keep.iter().map(|&fd| fd as u32).chain([2, u32::MAX]).collect();
    kept.sort_unstable();
    // SAFETY: their owners are on the parent's stack, to which this process never returns.
    let close = |first: u32, last: u32| unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } == 0;
    if kept.windows(2).all(|pair| pair[0] < 2 || pair[1] - pair[0] < 2 || close(pair[0] + 1, pair[1] - 1)) {
        return Ok(());
    }
    // Kernels before 5.9 lack that call.
    let names = std::fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<RawFd> = names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|fd| *fd > 2 && !keep.contains(fd)) {
        // SAFETY: its owner is on the parent's stack, to which this process never returns.
        unsafe { libc::close(fd) };
    }
    Ok(())
}

/// Lets `fd` survive an `exec`, and returns its number.
pub fn keep_across_exec(fd: BorrowedFd) -> io::Result<RawFd> {
    nix::fcntl::fcntl(fd, nix::fcntl::F_SETFD(nix::fcntl::FdFlag::empty()))?;
    Ok(fd.as_raw_fd())
}

/// Has the kernel reap this process's children.
pub fn disown_children() {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
}

/// Blocks every signal, and makes them readable instead.
pub fn signals_as_events() -> io::Result<SignalFd> {
    SigSet::all().thread_set_mask()?;
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    Ok(SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?)
}

/// For a child of a supervisor that is about to do a job's work. The spawner has reset all else about signals.
pub fn unblock_signals() -> io::Result<()> {
    Ok(SigSet::empty().thread_set_mask()?)
}

/// Undoes whatever the agent and its own starter, such as `nohup`, did to signals.
pub fn reset_signals() -> io::Result<()> {
    let default = [0u64; 8];
    for number in 1..=libc::SIGRTMAX() {
        // Past the C library, which refuses to touch the two that its `posix_spawn` leaves ignored.
        // SAFETY: the kernel only reads `default`, which is larger than its `sigaction`.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, number, &default, 0usize, size_of::<u64>()) };
    }
    unblock_signals()
}

/// Starts a program without the signal mask and the umask that the agent's processes keep.
pub fn spawn_afresh(command: &mut Command) -> io::Result<Child> {
    let reset = || {
        umask(Mode::S_IWGRP | Mode::S_IWOTH);
        reset_signals()
    };
    // SAFETY: `reset` makes only system calls, which are sound between `fork` and `exec`.
    unsafe { command.pre_exec(reset) }.spawn()
}

/// Waits for a child that leads a process group. If `timeout` passes first, the group is killed.
pub fn wait_at_most(child: &mut Child, timeout: Duration) -> io::Result<Option<ExitStatus>> {
    let began = Instant::now();
    while began.elapsed() < timeout {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        std::thread::sleep((began.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(100)));
    }
    killpg(Pid::from_raw(child.id() as i32), SIGKILL)?;
    child.wait().map(|_| None)
}

pub fn is_ignored(signal: nix::sys::signal::Signal) -> bool {
    // SAFETY: all zeros are a valid `sigaction`.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    // SAFETY: this only writes to `action`, which outlives the call.
    unsafe { libc::sigaction(signal as i32, std::ptr::null(), &mut action) };
    action.sa_sigaction == libc::SIG_IGN
}

/// Takes any number, since nix has no names for real-time signals. A process that is gone is no error.
pub fn send_signal(pid: Pid, number: i32) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(pid.as_raw(), number) };
}

pub enum Reaped {
    Child(Pid, ExitStatus),
    AllRunning,
    NoChildren,
}

/// The kernel has such a sum too, but its peak cannot be reset between two jobs of one supervisor.
fn reaped() -> MutexGuard<'static, Usage> {
    static REAPED: LazyLock<Mutex<Usage>> = LazyLock::new(Mutex::default);
    REAPED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Collects one child that has ended, without waiting.
pub fn reap() -> Reaped {
    // SAFETY: all zeros are a valid `rusage`.
    let (mut status, mut used): (_, libc::rusage) = (0, unsafe { std::mem::zeroed() });
    // SAFETY: `status` and `used` outlive the call.
    let pid = match unsafe { libc::wait4(-1, &mut status, libc::WNOHANG, &mut used) } {
        0 => return Reaped::AllRunning,
        -1 => return Reaped::NoChildren,
        pid => Pid::from_raw(pid),
    };
    let length = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    let mut sum = reaped();
    sum.peak_memory = sum.peak_memory.max(Bytes(used.ru_maxrss as u64 * KIB));
    sum.user_cpu += length(used.ru_utime);
    sum.system_cpu += length(used.ru_stime);
    Reaped::Child(pid, ExitStatus::from_raw(status))
}

/// What those that [`reap`] has collected have used, with their descendants. The peak is that of the largest process.
pub fn reaped_usage() -> Usage {
    *reaped()
}

pub fn forget_reaped() {
    *reaped() = Usage::default();
}

/// The most memory that this process has had resident.
pub fn own_peak_memory() -> io::Result<Bytes> {
    Ok(Bytes(getrusage(UsageWho::RUSAGE_SELF)?.max_rss() as u64 * KIB))
}

/// Sleeps until one of `fds` is ready, or at most until `deadline`.
pub fn wait_for(fds: &mut [PollFd], deadline: Instant) -> io::Result<()> {
    let millis = deadline.saturating_duration_since(Instant::now()).as_micros().div_ceil(1000);
    match poll(fds, PollTimeout::try_from(millis).unwrap_or(PollTimeout::MAX)) {
        Ok(_) | Err(Errno::EINTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
