//! `sbatch` and `qsub`, in a program that starts quickly.

fn main() -> std::process::ExitCode {
    rota_submit::main()
}
