//! The daemon on every host. `rota agent` runs it.

fn main() -> std::process::ExitCode {
    rota_daemons::agent::main()
}
