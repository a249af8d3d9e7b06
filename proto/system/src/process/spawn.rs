//! Starts a program as a job's user, without the copy of this process that `fork` makes.
//!
//! Until it calls `exec`, the child runs in this process's memory, as after `vfork`. But the parent is not stopped
//! meanwhile, since the user's files may take for ever to open. So the child only reads what was prepared for it, and
//! calls the kernel directly: the C library would write the parent's `errno`.

use std::convert::Infallible;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_long, c_void};
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU8, Ordering};

use nix::sched::CpuSet;
use nix::unistd::{Pid, Uid};
use rota_model::{AppliedLimit, User};

use super::{counters, limits, user};

const STACK_BYTES: usize = 32 << 10;
/// Of a process id.
const MOST_DIGITS: usize = 10;

/// The child takes these steps in a session of its own, and in this order.
pub struct Spawn<'a> {
    /// The file `cgroup.procs` of its cgroup.
    pub cgroup: Option<PathBuf>,
    pub cpus: Option<CpuSet>,
    pub user: &'a User,
    pub umask: u32,
    pub work_dir: &'a Path,
    pub stderr: &'a Path,
    pub stdout: &'a Path,
    pub append: bool,
    pub stdin: &'a Path,
    pub limits: &'a [AppliedLimit],
    /// The program's path, and its arguments.
    pub command: &'a [&'a OsStr],
    /// `NAME=value` entries, each ended by a NUL.
    pub environment: Vec<u8>,
    /// One more variable, whose value is the child's id.
    pub pid_variable: &'a str,
}

impl Spawn<'_> {
    /// Only for a process that has no signal handlers, since the child would run them. After an error, `fork` may
    /// still work.
    pub fn start(self) -> io::Result<Spawned> {
        let (flags, none) = (libc::CLONE_VM | libc::CLONE_CHILD_CLEARTID | libc::SIGCHLD, ptr::null_mut::<c_void>());
        let (shared, mut stack) =
            (Box::new(Shared::new(self)?), Box::new_uninit_slice(STACK_BYTES / size_of::<u128>()));
        let (top, in_use) = (stack.as_mut_ptr_range().end, shared.in_use.as_ptr());
        let shared = NonNull::from(Box::leak(shared));
        let mut spawned = Spawned { pid: Pid::from_raw(0), shared, stack: NonNull::from(Box::leak(stack)) };
        // SAFETY: the child uses only `shared` and `stack`, which are freed only once the kernel has cleared `in_use`.
        let pid = unsafe { libc::clone(child, top.cast(), flags, shared.as_ptr().cast(), none, none, in_use) };
        if pid < 0 {
            spawned.shared().in_use.store(0, Ordering::Release);
            return Err(io::Error::last_os_error());
        }
        spawned.pid = Pid::from_raw(pid);
        Ok(spawned)
    }
}

pub struct Spawned {
    pub pid: Pid,
    shared: NonNull<Shared>,
    stack: NonNull<[MaybeUninit<u128>]>,
}

impl Spawned {
    fn shared(&self) -> &Shared {
        // SAFETY: it lives as long as `self`, and the child changes only its atomics.
        unsafe { self.shared.as_ref() }
    }

    /// Whether the child has become the program. `in_use` is cleared a moment too early to tell that.
    pub fn has_own_memory(&self) -> bool {
        // The ninth field, as proc(5) counts.
        let flags = counters::stat_fields(self.pid).and_then(|fields| fields.get(9 - 3).copied());
        flags.is_some_and(|flags| flags & libc::PF_FORKNOEXEC as u64 == 0)
    }

    /// Whether one of its steps has failed. It then exits with 1, and the program has not run.
    pub fn has_given_up(&self) -> bool {
        self.shared().has_given_up.load(Ordering::Acquire)
    }
}

impl Drop for Spawned {
    fn drop(&mut self) {
        if self.shared().in_use.load(Ordering::Acquire) == 0 {
            // SAFETY: both were boxes, and the child has no more use for them.
            drop(unsafe { (Box::from_raw(self.shared.as_ptr()), Box::from_raw(self.stack.as_ptr())) });
        }
    }
}

/// A [`Spawn`] in the form that the kernel takes.
struct Shared {
    /// The kernel clears it when the child leaves this memory.
    in_use: AtomicI32,
    has_given_up: AtomicBool,
    cgroup: Option<CString>,
    cpus: Option<CpuSet>,
    /// The uid, the gid and the groups. `None` without root.
    identity: Option<(u32, u32, Vec<u32>)>,
    umask: u32,
    work_dir: CString,
    stderr: CString,
    stdout: Option<CString>,
    output_flags: c_int,
    stdin: CString,
    limits: Vec<(c_int, [u64; 2])>,
    command: Strings,
    environment: Strings,
    /// The last entry of the environment. It ends in room for the digits, and a NUL.
    pid_entry: Vec<AtomicU8>,
}

impl Shared {
    fn new(spawn: Spawn) -> io::Result<Self> {
        if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) || could_be_traced_by(spawn.user) {
            return Err(ErrorKind::Unsupported.into());
        }
        let User { uid, gid, groups, .. } = spawn.user;
        user::check_assumable(spawn.user).map_err(io::Error::other)?;
        let path = |path: &Path| CString::new(path.as_os_str().as_bytes());
        let mut words = Vec::new();
        for word in spawn.command {
            words.extend_from_slice(CString::new(word.as_bytes())?.as_bytes_with_nul());
        }
        let pid_entry = [spawn.pid_variable.as_bytes(), b"=", &[0; MOST_DIGITS + 1]].concat();
        let pid_entry: Vec<_> = pid_entry.into_iter().map(AtomicU8::new).collect();
        let limits = limits::changes(spawn.limits)?.into_iter();
        let truncate = if spawn.append { 0 } else { libc::O_TRUNC };
        Ok(Self {
            in_use: AtomicI32::new(1),
            has_given_up: AtomicBool::new(false),
            cgroup: spawn.cgroup.as_deref().map(path).transpose()?,
            cpus: spawn.cpus,
            identity: Uid::effective().is_root().then(|| (uid.0, *gid, groups.clone())),
            umask: spawn.umask & 0o777,
            work_dir: path(spawn.work_dir)?,
            stderr: path(spawn.stderr)?,
            stdout: (spawn.stdout != spawn.stderr).then(|| path(spawn.stdout)).transpose()?,
            output_flags: libc::O_WRONLY | libc::O_CREAT | libc::O_APPEND | libc::O_NOCTTY | truncate,
            stdin: path(spawn.stdin)?,
            limits: limits.map(|(resource, soft, hard)| (resource as c_int, [soft, hard])).collect(),
            command: Strings::new(words, None),
            environment: Strings::new(spawn.environment, Some(pid_entry.as_ptr().cast())),
            pid_entry,
        })
    }

    /// Runs in the child, and must neither allocate nor panic. Returns only if a step has failed.
    fn become_program(&self) -> Option<Infallible> {
        /// A system call, which ends the child's steps if it fails.
        macro_rules! call {
            ($number:ident $(, $argument:expr)*) => {{
                let [a, b, c, d, ..] = [$($argument as usize,)* 0, 0, 0, 0];
                // SAFETY: each pointer is to a value that outlives the call, and has the size and form that it takes.
                usize::try_from(unsafe { system_call(libc::$number, [a, b, c, d]) }).ok()
            }};
        }
        let open =
            |path: &CStr, flags| call!(SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags | libc::O_CLOEXEC, 0o666);

        // Kernels before 5.9 lack that call. There, `exec` closes them.
        let _ = call!(SYS_close_range, 3, u32::MAX);
        call!(SYS_setsid)?;
        if let Some(members) = &self.cgroup {
            let file = open(members, libc::O_WRONLY)?;
            call!(SYS_write, file, c"0".as_ptr(), 1)?;
            call!(SYS_close, file)?;
        }
        if let Some(cpus) = &self.cpus {
            call!(SYS_sched_setaffinity, 0, size_of::<CpuSet>(), ptr::from_ref(cpus))?;
        }
        if let Some((uid, gid, groups)) = &self.identity {
            call!(SYS_rt_sigprocmask, libc::SIG_SETMASK, ptr::from_ref(&u64::MAX), 0, size_of::<u64>())?;
            call!(SYS_setgroups, groups.len(), groups.as_ptr())?;
            call!(SYS_setresgid, *gid, *gid, *gid)?;
            call!(SYS_setresuid, *uid, *uid, *uid)?;
            // A core dump would hold the parent's memory, and before Linux 5.16 it would kill the parent too.
            call!(SYS_prctl, libc::PR_SET_DUMPABLE, 0)?;
        }
        // So that a job which hangs on opening a file can be cancelled.
        call!(SYS_rt_sigprocmask, libc::SIG_SETMASK, ptr::from_ref(&0u64), 0, size_of::<u64>())?;
        call!(SYS_umask, self.umask)?;
        call!(SYS_chdir, self.work_dir.as_ptr())?;

        // If a later step fails, the files are opened again, and the other end of a FIFO would have left by then.
        for path in [&self.stderr, &self.stdin].into_iter().chain(&self.stdout) {
            let mut status = MaybeUninit::<libc::stat>::zeroed();
            let _ = call!(SYS_newfstatat, libc::AT_FDCWD, path.as_ptr(), status.as_mut_ptr(), 0);
            // SAFETY: it has only numbers, which may be zero.
            if unsafe { status.assume_init_ref() }.st_mode & libc::S_IFMT == libc::S_IFIFO {
                return None;
            }
        }
        let errors = open(&self.stderr, self.output_flags)?;
        let output = self.stdout.as_ref().map_or(Some(errors), |path| open(path, self.output_flags))?;
        let input = open(&self.stdin, libc::O_RDONLY)?;
        for (file, stream) in [(input, 0), (output, 1), (errors, 2)] {
            // A file such as /proc/self/maps would go on showing the parent's memory.
            let mut file_system = MaybeUninit::<libc::statfs>::zeroed();
            call!(SYS_fstatfs, file, file_system.as_mut_ptr())?;
            // SAFETY: it has only numbers, which may be zero.
            if unsafe { file_system.assume_init_ref() }.f_type == libc::PROC_SUPER_MAGIC {
                return None;
            }
            call!(SYS_dup3, file, stream)?;
        }
        for (resource, values) in &self.limits {
            call!(SYS_prlimit64, 0, *resource, values.as_ptr())?;
        }
        self.write_pid(call!(SYS_getpid)?);
        let (command, environment) = (&self.command.pointers, &self.environment.pointers);
        call!(SYS_execve, *command.first()?, command.as_ptr(), environment.as_ptr())?;
        None
    }

    fn write_pid(&self, mut pid: usize) {
        let digits = pid.checked_ilog10().unwrap_or(0) as usize + 1;
        let room = self.pid_entry.iter().skip(self.pid_entry.len() - MOST_DIGITS - 1);
        for place in room.take(digits.min(MOST_DIGITS)).rev() {
            place.store(b'0' + (pid % 10) as u8, Ordering::Relaxed);
            pid /= 10;
        }
    }
}

extern "C" fn child(shared: *mut c_void) -> c_int {
    // SAFETY: `Spawn::start` passes this, and it is kept for as long as this process uses its parent's memory.
    let shared = unsafe { &*shared.cast::<Shared>() };
    shared.become_program();
    shared.has_given_up.store(true, Ordering::Release);
    1
}

/// A user who could trace the child could write to the memory of its parent. The kernel forbids tracing a process that
/// has changed its user, unless this setting for debugging is 1.
fn could_be_traced_by(user: &User) -> bool {
    let is_forbidden = || matches!(std::fs::read("/proc/sys/fs/suid_dumpable").as_deref(), Ok(b"0\n" | b"2\n"));
    user.uid.0 != Uid::effective().as_raw() && !is_forbidden()
}

/// A list of strings for `execve`.
struct Strings {
    pointers: Vec<*const c_char>,
    _bytes: Vec<u8>,
}

impl Strings {
    /// Each string of `bytes` ends with a NUL.
    fn new(bytes: Vec<u8>, last: Option<*const c_char>) -> Self {
        let strings = bytes.split_inclusive(|&byte| byte == 0).filter(|string| string.ends_with(&[0]));
        let pointers = strings.map(|string| string.as_ptr().cast()).chain(last).chain([ptr::null()]).collect();
        Self { pointers, _bytes: bytes }
    }
}

/// Gives the error's number, negated, and leaves `errno` alone.
///
/// # Safety
///
/// The arguments must be what that call takes.
unsafe fn system_call(number: c_long, [a, b, c, d]: [usize; 4]) -> isize {
    let result;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: these are the registers of syscall(2).
    unsafe {
        std::arch::asm!(
            "syscall", inlateout("rax") number as isize => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            lateout("rcx") _, lateout("r11") _, options(nostack),
        );
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: these are the registers of syscall(2).
    unsafe {
        std::arch::asm!(
            "svc 0", in("x8") number, inlateout("x0") a as isize => result, in("x1") b, in("x2") c, in("x3") d,
            options(nostack),
        );
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    {
        let _ = (number, a, b, c, d);
        result = -libc::ENOSYS as isize;
    }
    result
}
