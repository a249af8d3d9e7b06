//! The C library's allocator, and mimalloc once a controller asks for it.
//!
//! mimalloc makes a controller's many small allocations cheaper. It also touches more pages to begin with, which a
//! command, and each job's forked supervisor, would pay for and never win back.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mimalloc::MiMalloc;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;
static IS_LONG_LIVED: AtomicBool = AtomicBool::new(false);

struct Allocator;

/// Call it before any thread starts.
pub fn tune_for_a_long_life() {
    IS_LONG_LIVED.store(true, Relaxed);
}

fn is_mimallocs(block: *mut u8) -> bool {
    // SAFETY: it takes any address, and does not read it.
    IS_LONG_LIVED.load(Relaxed) && unsafe { libmimalloc_sys::mi_is_in_heap_region(block.cast()) }
}

// SAFETY: each call goes to one of two sound allocators, and a block goes back to the one that made it.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe { if IS_LONG_LIVED.load(Relaxed) { MiMalloc.alloc(layout) } else { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { if is_mimallocs(block) { MiMalloc.dealloc(block, layout) } else { System.dealloc(block, layout) } }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        unsafe {
            if is_mimallocs(block) {
                MiMalloc.realloc(block, layout, size)
            } else {
                System.realloc(block, layout, size)
            }
        }
    }
}
