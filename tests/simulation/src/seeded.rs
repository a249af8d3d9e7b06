//! The clock and the random numbers. Both replace the C library's, so that every crate in the process follows the seed.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use libc::{c_int, c_uint, c_void, clockid_t, size_t, ssize_t, timespec};

use crate::host;

const START_OF_2030_MS: i64 = 1_893_456_000_000;

const STUCK_SECONDS: u32 = 30;

static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
static NOW_MS: AtomicU64 = AtomicU64::new(0);
static ENTROPY: AtomicU64 = AtomicU64::new(0);

pub fn begin(seed: u64) {
    ENTROPY.store(seed.wrapping_mul(0xd134_2543_de82_ef95), Relaxed);
    HAS_BEGUN.store(true, Relaxed);
    advance(0);
}

/// True time since the beginning, which no host knows.
pub fn now_ms() -> u64 {
    NOW_MS.load(Relaxed)
}

pub fn advance(ms: u64) {
    // A task that never waits would keep its host's clock still for ever. The signal ends the run.
    // SAFETY: it touches no memory.
    unsafe { libc::alarm(STUCK_SECONDS) };
    NOW_MS.fetch_add(ms, Relaxed);
}

/// SplitMix64.
fn next() -> u64 {
    let mut x = ENTROPY.fetch_add(0x9e37_79b9_7f4a_7c15, Relaxed);
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

pub fn within(range: std::ops::Range<u64>) -> u64 {
    range.start + next() % (range.end - range.start)
}

pub fn one_in(times: u64) -> bool {
    within(0..times) == 0
}

pub fn pick<T: Copy>(items: &[T]) -> T {
    items[within(0..items.len() as u64) as usize]
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut c_void, length: size_t, flags: c_uint) -> ssize_t {
    if !HAS_BEGUN.load(Relaxed) || length == 0 {
        // SAFETY: these are the caller's arguments, for the call that it meant to make.
        return unsafe { libc::syscall(libc::SYS_getrandom, buffer, length, flags) as ssize_t };
    }
    // SAFETY: the caller gives room for `length` bytes.
    (0..length).for_each(|offset| unsafe { buffer.cast::<u8>().add(offset).write(next() as u8) });
    length as ssize_t
}

/// The wall clock is the running host's. The steady one stands still, since each runtime has its own.
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    if !HAS_BEGUN.load(Relaxed) {
        // SAFETY: as above.
        return unsafe { libc::syscall(libc::SYS_clock_gettime, clock, time) as c_int };
    }
    let wall = START_OF_2030_MS + now_ms() as i64 + host::current().clock_error_ms();
    let ms = if clock == libc::CLOCK_REALTIME { wall } else { START_OF_2030_MS };
    // SAFETY: the caller gives room for one `timespec`.
    unsafe { time.write(timespec { tv_sec: ms / 1000, tv_nsec: ms % 1000 * 1_000_000 }) };
    0
}
