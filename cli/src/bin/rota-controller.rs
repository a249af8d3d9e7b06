//! The daemon of a head node. `rota controller` runs it.

/// It makes a controller's many small allocations cheaper. It also touches more pages to begin with, which the
/// short-lived programs would never win back.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    rota_daemons::controller::main()
}
