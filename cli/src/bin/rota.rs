//! Every command, and the entry to the daemons.

fn main() -> std::process::ExitCode {
    rota_commands::main()
}
