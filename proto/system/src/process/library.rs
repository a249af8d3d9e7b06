//! Loads a system library at run time, so that rota builds and runs without it.

use std::ffi::{CStr, c_int, c_void};

use anyhow::{Result, bail};

/// It stays loaded.
pub struct SharedLibrary {
    name: &'static CStr,
    handle: *mut c_void,
}

impl SharedLibrary {
    pub fn open(name: &'static CStr, scope: c_int) -> Result<Self> {
        // SAFETY: loading runs only the library's own set-up.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW | scope) };
        if handle.is_null() {
            // SAFETY: after a failure, `dlerror` gives a string.
            bail!("{}", unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy());
        }
        Ok(Self { name, handle })
    }

    /// # Safety
    /// `F` is the type of a pointer to the library's function of that name.
    pub unsafe fn function<F>(&self, name: &CStr) -> Result<F> {
        // SAFETY: the library is open.
        let address = unsafe { libc::dlsym(self.handle, name.as_ptr()) };
        if address.is_null() {
            bail!("{} has no {}", self.name.to_string_lossy(), name.to_string_lossy());
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { std::mem::transmute_copy(&address) })
    }
}
