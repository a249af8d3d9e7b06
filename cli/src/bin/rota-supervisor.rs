//! The processes that run jobs. The agent starts it.

fn main() -> std::process::ExitCode {
    rota_supervisor::main()
}
