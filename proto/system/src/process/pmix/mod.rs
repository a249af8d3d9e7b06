//! The system's OpenPMIx as the server of one node's ranks. It is loaded at run time, and starts threads.

mod abi;

use std::ffi::{CStr, CString, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use anyhow::{Result, anyhow, bail};
use nix::unistd::{getegid, geteuid};
use rota_proto::PmixWorld;

use self::abi::*;

/// What the library cannot do within its node. It calls from a thread of its own.
pub trait Host: Sync {
    fn connected(&self, rank: u32);
    fn finalized(&self, rank: u32);
    fn abort(&self, rank: u32, exit_code: i32);
    /// This node's part of `ranks`, or of all if that is empty, waits. The reply is every such node's `data`, joined.
    fn fence(&self, ranks: Vec<u32>, data: &[u8], reply: Reply);
    /// The reply is what [`Server::request`] gives on that rank's node.
    fn fetch(&self, rank: u32, reply: Reply);
}

/// `None` tells the waiting ranks that there is no such data.
pub type Reply = Box<dyn FnOnce(Option<Vec<u8>>) + Send>;

/// The library's calls carry no context.
static HOST: OnceLock<&dyn Host> = OnceLock::new();

static MODULE: Module =
    Module { connected, finalized, abort, fence, fetch, before_job_control: [0; _], job_control, rest: [0; _] };

pub struct Server {
    library: Library,
    namespace: [u8; 256],
}

impl Server {
    /// Once in a process. The library and the ranks keep their files in `dir`.
    pub fn start(host: &'static dyn Host, world: &PmixWorld, dir: &Path) -> Result<Self> {
        HOST.set(host).map_err(|_| anyhow!("a process has one PMIx server"))?;
        let server = Self { library: Library::load()?, namespace: padded(&world.namespace) };
        let own = &world.nodes[world.own as usize];
        let (name, dir) = (CString::new(&*own.name)?, CString::new(dir.as_os_str().as_bytes())?);
        let info = [
            Info::text("pmix.srvr.tmpdir", &dir),
            Info::text("pmix.sys.tmpdir", &dir),
            Info::text("pmix.hname", &name),
            Info::flag("pmix.fqdn", true),
        ];
        // SAFETY: the library copies the module, and the strings outlive the call.
        server.check("start", unsafe { (server.library.init)(&MODULE, info.as_ptr(), info.len()) })?;
        server.describe(world, &dir)?;
        for &rank in &own.ranks {
            let (process, uid, gid) = (server.process(rank), geteuid().as_raw(), getegid().as_raw());
            // SAFETY: without a callback, the call waits until it is done with `process`.
            let status = unsafe { (server.library.register_client)(&process, uid, gid, null_mut(), None, null_mut()) };
            server.check("register a rank", status)?;
        }
        Ok(server)
    }

    /// The library derives each rank's node, and its number there, from the two maps.
    fn describe(&self, world: &PmixWorld, dir: &CStr) -> Result<()> {
        let listed = |ranks: &[u32]| ranks.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        let own = &world.nodes[world.own as usize];
        let names = CString::new(world.nodes.iter().map(|node| &*node.name).collect::<Vec<_>>().join(","))?;
        let ranks = CString::new(world.nodes.iter().map(|node| listed(&node.ranks)).collect::<Vec<_>>().join(";"))?;
        let (namespace, peers) = (CString::new(&*world.namespace)?, CString::new(listed(&own.ranks))?);
        let (size, here) = (world.nodes.iter().map(|node| node.ranks.len() as u32).sum(), own.ranks.len() as u32);
        let info = [
            Info::text("pmix.jobid", &namespace),
            Info::number("pmix.univ.size", size),
            Info::number("pmix.job.size", size),
            Info::number("pmix.max.size", size),
            Info::number("pmix.job.napps", 1),
            Info::number("pmix.appnum", 0),
            Info::text("pmix.nmap", &names),
            Info::text("pmix.pmap", &ranks),
            Info::number("pmix.local.size", here),
            Info::number("pmix.node.size", here),
            Info::text("pmix.lpeers", &peers),
            Info::rank("pmix.lldr", own.ranks.iter().copied().min().unwrap_or(0)),
            Info::text("pmix.tmpdir", dir),
            Info::text("pmix.nsdir", dir),
            Info::flag("pmix.tdir.rmclean", true),
        ];
        // SAFETY: without a callback, the call waits until it has copied `info`.
        let status = unsafe {
            (self.library.register_namespace)(
                &self.namespace,
                here as c_int,
                info.as_ptr(),
                info.len(),
                None,
                null_mut(),
            )
        };
        self.check("register the step", status)
    }

    /// The variables by which a rank finds this server: `NAME=value` entries, each ended by a NUL.
    pub fn environment(&self, rank: u32) -> Result<Vec<u8>> {
        let (mut list, mut entries) = (null(), Vec::new());
        // SAFETY: the library takes null for an empty list. What it allocates lasts as long as the step.
        self.check("describe a rank", unsafe { (self.library.set_up_fork)(&self.process(rank), &mut list) })?;
        // SAFETY: it has made a list of strings that ends in a null pointer.
        unsafe {
            while let Some(&entry) = list.as_ref().filter(|entry| !entry.is_null()) {
                entries.extend(CStr::from_ptr(entry).to_bytes_with_nul());
                list = list.add(1);
            }
        }
        Ok(entries)
    }

    /// Replies with what a rank of this node has published, as soon as it has.
    pub fn request(&self, rank: u32, reply: Reply) {
        unsafe extern "C" fn found(status: Status, data: *const u8, length: usize, reply: *mut c_void) {
            // SAFETY: this is the one call for that box, and the data lasts until it returns.
            let (reply, data) = unsafe { (Box::from_raw(reply.cast::<Reply>()), slice(data, length)) };
            reply((status == SUCCESS).then(|| data.to_vec()));
        }
        let reply = Box::into_raw(Box::new(reply)).cast();
        // SAFETY: the library copies the process, and calls `found` once unless it fails at once.
        unsafe {
            let status = (self.library.request)(&self.process(rank), found, reply);
            if status != SUCCESS {
                found(status, null(), 0, reply);
            }
        }
    }

    fn process(&self, rank: u32) -> Process {
        Process { namespace: self.namespace, rank }
    }

    fn check(&self, attempt: &str, status: Status) -> Result<()> {
        if matches!(status, SUCCESS | SUCCEEDED_AT_ONCE) {
            return Ok(());
        }
        // SAFETY: every status has a static string.
        let cause = unsafe { CStr::from_ptr((self.library.error_text)(status)) };
        bail!("PMIx cannot {attempt}: {}", cause.to_string_lossy())
    }
}

impl Drop for Server {
    /// The library then removes the files that the ranks have named to it, such as their shared memory.
    fn drop(&mut self) {
        // SAFETY: it refuses the call if it has not started.
        unsafe { (self.library.finalize)() };
    }
}

fn host() -> &'static dyn Host {
    *HOST.get().expect("the host is set before the library starts")
}

/// # Safety
/// `first` is null, or points to `length` items that outlive the result.
unsafe fn slice<'a, T>(first: *const T, length: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if first.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(first, length) } }
}

/// # Safety
/// The two are what the library has passed for one request.
unsafe fn acknowledge(done: Done, context: *mut c_void) -> Status {
    // SAFETY: the caller's promise.
    done.inspect(|done| unsafe { done(SUCCESS, context) });
    SUCCESS
}

/// # Safety
/// The two are what the library has passed for one request.
unsafe fn reply(deliver: Deliver, context: *mut c_void) -> Reply {
    unsafe extern "C" fn release(data: *mut c_void) {
        // SAFETY: the library hands the box back once.
        drop(unsafe { Box::from_raw(data.cast::<Vec<u8>>()) });
    }
    // Any thread may reply, since the library moves the work to its own.
    let context = context.expose_provenance();
    Box::new(move |data| {
        let status = if data.is_some() { SUCCESS } else { NOT_FOUND };
        let data = Box::new(data.unwrap_or_default());
        let (first, length) = (if data.is_empty() { null() } else { data.as_ptr() }, data.len());
        let context = std::ptr::with_exposed_provenance_mut(context);
        // SAFETY: the caller's promise. The data lives until it is released.
        unsafe { deliver(status, first, length, context, release, Box::into_raw(data).cast()) };
    })
}

unsafe extern "C" fn connected(process: &Process, _: *mut c_void, done: Done, context: *mut c_void) -> Status {
    host().connected(process.rank);
    // SAFETY: these are the library's.
    unsafe { acknowledge(done, context) }
}

unsafe extern "C" fn finalized(process: &Process, _: *mut c_void, done: Done, context: *mut c_void) -> Status {
    host().finalized(process.rank);
    // SAFETY: these are the library's.
    unsafe { acknowledge(done, context) }
}

unsafe extern "C" fn abort(
    process: &Process,
    _object: *mut c_void,
    exit_code: c_int,
    _message: *mut c_void,
    _victims: *mut c_void,
    _count: usize,
    done: Done,
    context: *mut c_void,
) -> Status {
    host().abort(process.rank, exit_code);
    // SAFETY: these are the library's.
    unsafe { acknowledge(done, context) }
}

unsafe extern "C" fn fence(
    processes: *const Process,
    count: usize,
    _info: *mut c_void,
    _infos: usize,
    data: *const u8,
    length: usize,
    deliver: Deliver,
    context: *mut c_void,
) -> Status {
    // SAFETY: these are the library's, and last until this returns.
    let (processes, data, reply) = unsafe { (slice(processes, count), slice(data, length), reply(deliver, context)) };
    let ranks: Vec<_> = processes.iter().map(|process| process.rank).collect();
    host().fence(if ranks.contains(&ALL_RANKS) { Vec::new() } else { ranks }, data, reply);
    SUCCESS
}

unsafe extern "C" fn fetch(
    process: &Process,
    _: *mut c_void,
    _: usize,
    deliver: Deliver,
    context: *mut c_void,
) -> Status {
    // SAFETY: these are the library's.
    host().fetch(process.rank, unsafe { reply(deliver, context) });
    SUCCESS
}

/// The library notes the files that it is to remove only for a host that has this entry.
extern "C" fn job_control(
    _: *mut c_void,
    _: *mut c_void,
    _: usize,
    _: *mut c_void,
    _: usize,
    _: *mut c_void,
    _: *mut c_void,
) -> Status {
    NOT_SUPPORTED
}
