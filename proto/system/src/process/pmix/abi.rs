//! The types and numbers of OpenPMIx's interface for servers, as the PMIx standard fixes them.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;

use anyhow::Result;

use crate::process::library::SharedLibrary;

pub type Status = c_int;
pub const SUCCESS: Status = 0;
pub const NOT_FOUND: Status = -46;
pub const NOT_SUPPORTED: Status = -47;
/// In place of a call of the callback.
pub const SUCCEEDED_AT_ONCE: Status = -157;
pub const ALL_RANKS: u32 = u32::MAX - 1;

pub type Done = Option<unsafe extern "C" fn(Status, *mut c_void)>;
pub type Release = unsafe extern "C" fn(*mut c_void);
pub type Deliver = unsafe extern "C" fn(Status, *const u8, usize, *mut c_void, Release, *mut c_void);
pub type Found = unsafe extern "C" fn(Status, *const u8, usize, *mut c_void);

#[repr(C)]
pub struct Process {
    pub namespace: [u8; 256],
    pub rank: u32,
}

#[repr(C)]
pub struct Info<'a> {
    key: [u8; 512],
    flags: u32,
    value: Value,
    text: PhantomData<&'a CStr>,
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    text: *const c_char,
    number: u32,
    largest: [usize; 3],
}

impl<'a> Info<'a> {
    fn new(key: &str, kind: u16, data: Data) -> Self {
        Self { key: padded(key), flags: 0, value: Value { kind, data }, text: PhantomData }
    }

    pub fn flag(key: &str, flag: bool) -> Self {
        Self::new(key, 1, Data { flag })
    }

    pub fn text(key: &str, text: &'a CStr) -> Self {
        Self::new(key, 3, Data { text: text.as_ptr() })
    }

    pub fn number(key: &str, number: u32) -> Self {
        Self::new(key, 14, Data { number })
    }

    pub fn rank(key: &str, number: u32) -> Self {
        Self::new(key, 40, Data { number })
    }
}

/// A C string in an array. What does not fit is cut off.
pub fn padded<const LENGTH: usize>(text: &str) -> [u8; LENGTH] {
    let mut array = [0; LENGTH];
    array[..LENGTH - 1].iter_mut().zip(text.bytes()).for_each(|(place, byte)| *place = byte);
    array
}

type Pointer = *mut c_void;

/// What the library calls. It answers a task itself, with a refusal, where an entry is null.
#[repr(C)]
pub struct Module {
    pub connected: unsafe extern "C" fn(&Process, Pointer, Done, Pointer) -> Status,
    pub finalized: unsafe extern "C" fn(&Process, Pointer, Done, Pointer) -> Status,
    pub abort: unsafe extern "C" fn(&Process, Pointer, c_int, Pointer, Pointer, usize, Done, Pointer) -> Status,
    pub fence:
        unsafe extern "C" fn(*const Process, usize, Pointer, usize, *const u8, usize, Deliver, Pointer) -> Status,
    pub fetch: unsafe extern "C" fn(&Process, Pointer, usize, Deliver, Pointer) -> Status,
    pub before_job_control: [usize; 14],
    pub job_control: extern "C" fn(Pointer, Pointer, usize, Pointer, usize, Pointer, Pointer) -> Status,
    /// Longer than any version's.
    pub rest: [usize; 64],
}

pub struct Library {
    pub init: unsafe extern "C" fn(&Module, *const Info, usize) -> Status,
    pub finalize: unsafe extern "C" fn() -> Status,
    pub register_namespace: unsafe extern "C" fn(&[u8; 256], c_int, *const Info, usize, Done, Pointer) -> Status,
    pub register_client: unsafe extern "C" fn(&Process, libc::uid_t, libc::gid_t, Pointer, Done, Pointer) -> Status,
    pub set_up_fork: unsafe extern "C" fn(&Process, &mut *const *const c_char) -> Status,
    pub request: unsafe extern "C" fn(&Process, Found, Pointer) -> Status,
    pub error_text: unsafe extern "C" fn(Status) -> *const c_char,
}

impl Library {
    pub fn load() -> Result<Self> {
        // Its plugins need its symbols, hence the global scope.
        let library = SharedLibrary::open(c"libpmix.so.2", libc::RTLD_GLOBAL)?;
        // SAFETY: each field has the type of the function's declaration in `pmix_server.h` or `pmix.h`.
        unsafe {
            Ok(Self {
                init: library.function(c"PMIx_server_init")?,
                finalize: library.function(c"PMIx_server_finalize")?,
                register_namespace: library.function(c"PMIx_server_register_nspace")?,
                register_client: library.function(c"PMIx_server_register_client")?,
                set_up_fork: library.function(c"PMIx_server_setup_fork")?,
                request: library.function(c"PMIx_server_dmodex_request")?,
                error_text: library.function(c"PMIx_Error_string")?,
            })
        }
    }
}
