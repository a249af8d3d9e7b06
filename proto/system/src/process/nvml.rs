//! NVIDIA's management library. It is loaded at run time, may start threads, and blocks if the driver is in trouble.

use std::ffi::{CStr, CString, c_int, c_uint, c_void};
use std::ptr::null_mut;

use anyhow::{Result, ensure};

use super::library::SharedLibrary;

type Status = c_int;
type Handle = *mut c_void;

const SUCCESS: Status = 0;
const MIG_ENABLED: c_uint = 1;
const PEER_BY_NVLINK: c_int = 2;
const PEER_OK: c_int = 0;
/// For a name and for a UUID.
const TEXT_BYTES: usize = 96;

/// `nvmlPciInfo_t`.
#[repr(C)]
#[derive(Default)]
struct PciInfo {
    legacy_bus_id: [u8; 16],
    domain: c_uint,
    bus: c_uint,
    device: c_uint,
    ids: [c_uint; 2],
    bus_id: [u8; 32],
}

/// While one lasts, the driver cannot be unloaded, nor a GPU reset.
pub struct Nvml(SharedLibrary);

/// A GPU, or a MIG instance of one. Whatever the driver does not tell, or has no function for, is `None`.
#[derive(Clone, Copy)]
pub struct Device<'a> {
    nvml: &'a Nvml,
    handle: Handle,
}

/// Calls a function of `nvml.h`, and says whether it has succeeded. Each argument is written with its type there.
macro_rules! call {
    ($nvml:expr, $name:literal($($argument:expr => $kind:ty),*)) => {{
        // SAFETY: the types are those of the function's declaration.
        let function = unsafe { $nvml.0.function::<unsafe extern "C" fn($($kind),*) -> Status>($name) };
        let invoke = |function: unsafe extern "C" fn($($kind),*) -> Status| {
            // SAFETY: handles are this session's, and the library writes only within what it is lent.
            unsafe { function($($argument),*) }
        };
        function.ok().map(invoke).filter(|&status| status == SUCCESS)
    }};
}

impl Nvml {
    pub fn start() -> Result<Self> {
        let library = SharedLibrary::open(c"libnvidia-ml.so.1", libc::RTLD_LOCAL)?;
        // SAFETY: it takes no argument.
        let status = unsafe { library.function::<unsafe extern "C" fn() -> Status>(c"nvmlInit_v2")?() };
        ensure!(status == SUCCESS, "nvmlInit has failed with the code {status}");
        Ok(Self(library))
    }

    /// Without those that are lost.
    pub fn gpus(&self) -> Vec<Device<'_>> {
        let mut count = 0;
        call!(self, c"nvmlDeviceGetCount_v2"(&mut count => &mut c_uint));
        let gpu = |index| {
            let mut handle = null_mut();
            call!(self, c"nvmlDeviceGetHandleByIndex_v2"(index => c_uint, &mut handle => &mut Handle))?;
            Some(Device { nvml: self, handle })
        };
        (0..count).filter_map(gpu).collect()
    }

    pub fn by_uuid(&self, uuid: &str) -> Option<Device<'_>> {
        let (uuid, mut handle) = (CString::new(uuid).ok()?, null_mut());
        call!(self, c"nvmlDeviceGetHandleByUUID"(uuid.as_ptr() => *const libc::c_char, &mut handle => &mut Handle))?;
        Some(Device { nvml: self, handle })
    }
}

impl Drop for Nvml {
    fn drop(&mut self) {
        call!(self, c"nvmlShutdown"());
    }
}

impl Device<'_> {
    pub fn uuid(self) -> Option<String> {
        let mut text = [0; TEXT_BYTES];
        call!(self.nvml, c"nvmlDeviceGetUUID"(self.handle => Handle, &mut text => &mut [u8; TEXT_BYTES], TEXT_BYTES as c_uint => c_uint))?;
        string(&text)
    }

    pub fn name(self) -> Option<String> {
        let mut text = [0; TEXT_BYTES];
        call!(self.nvml, c"nvmlDeviceGetName"(self.handle => Handle, &mut text => &mut [u8; TEXT_BYTES], TEXT_BYTES as c_uint => c_uint))?;
        string(&text)
    }

    /// The N of its `/dev/nvidiaN`.
    pub fn minor(self) -> Option<u32> {
        let mut minor = 0;
        call!(self.nvml, c"nvmlDeviceGetMinorNumber"(self.handle => Handle, &mut minor => &mut c_uint)).map(|_| minor)
    }

    /// As sysfs writes it.
    pub fn pci_address(self) -> Option<String> {
        let mut info = PciInfo::default();
        call!(self.nvml, c"nvmlDeviceGetPciInfo_v3"(self.handle => Handle, &mut info => &mut PciInfo))?;
        Some(format!("{:04x}:{:02x}:{:02x}.0", info.domain, info.bus, info.device))
    }

    /// Directly, or through switches.
    pub fn has_nvlink_to(self, other: Self) -> bool {
        let mut status = -1;
        call!(self.nvml, c"nvmlDeviceGetP2PStatus"(
            self.handle => Handle, other.handle => Handle, PEER_BY_NVLINK => c_int, &mut status => &mut c_int
        ));
        status == PEER_OK
    }

    /// `None` unless it is in MIG mode.
    pub fn instances(self) -> Option<Vec<Self>> {
        let (mut mode, mut pending, mut most) = (0, 0, 0);
        call!(self.nvml, c"nvmlDeviceGetMigMode"(self.handle => Handle, &mut mode => &mut c_uint, &mut pending => &mut c_uint))?;
        if mode != MIG_ENABLED {
            return None;
        }
        call!(self.nvml, c"nvmlDeviceGetMaxMigDeviceCount"(self.handle => Handle, &mut most => &mut c_uint));
        let instance = |index| {
            let mut handle = null_mut();
            call!(self.nvml, c"nvmlDeviceGetMigDeviceHandleByIndex"(self.handle => Handle, index => c_uint, &mut handle => &mut Handle))?;
            Some(Self { handle, ..self })
        };
        Some((0..most).filter_map(instance).collect())
    }

    /// Of a MIG instance: its GPU instance, and its compute instance within that.
    pub fn instance_ids(self) -> Option<(u32, u32)> {
        let (mut gpu, mut compute) = (0, 0);
        call!(self.nvml, c"nvmlDeviceGetGpuInstanceId"(self.handle => Handle, &mut gpu => &mut c_uint))?;
        call!(self.nvml, c"nvmlDeviceGetComputeInstanceId"(self.handle => Handle, &mut compute => &mut c_uint))?;
        Some((gpu, compute))
    }

    /// Within about the last second.
    pub fn busy_percent(self) -> Option<u32> {
        let mut rates = [0; 2];
        call!(self.nvml, c"nvmlDeviceGetUtilizationRates"(self.handle => Handle, &mut rates => &mut [c_uint; 2]))?;
        let [kernels, _memory] = rates;
        Some(kernels)
    }

    pub fn used_bytes(self) -> Option<u64> {
        let mut memory = [0; 3];
        call!(self.nvml, c"nvmlDeviceGetMemoryInfo"(self.handle => Handle, &mut memory => &mut [u64; 3]))?;
        let [_total, _free, used] = memory;
        Some(used)
    }
}

fn string(bytes: &[u8]) -> Option<String> {
    Some(CStr::from_bytes_until_nul(bytes).ok()?.to_string_lossy().into())
}
