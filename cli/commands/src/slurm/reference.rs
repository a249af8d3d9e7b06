//! The tables of `docs/slurm.md`.

use rota_dialects::config::partition_keys::PARTITION_KEYS;
use rota_dialects::flags::CommandSyntax;
use rota_dialects::slurm::Tool;

use super::format::Fields;
use super::scontrol::{show, update};
use super::{sacct, scancel, scontrol, sinfo, squeue};
use crate::reference::{check, code_list};

fn fields<T>(fields: Fields<T>) -> String {
    let rows = fields.iter().map(|field| {
        let (letters, names): (Vec<_>, Vec<_>) = field.spelling.split(' ').partition(|word| word.starts_with('%'));
        format!("| {} | {} | {} |\n", code_list(letters), code_list(names), field.heading)
    });
    format!("| `-o` | `-O` | heading |\n|---|---|---|\n{}", rows.collect::<String>())
}

/// Only the table at this position.
fn part(tool: Tool, position: usize, variable_prefix: &'static str) -> String {
    let syntax = tool.syntax();
    CommandSyntax { tables: &syntax.tables[position..=position], variable_prefix, ..syntax }.reference()
}

fn scontrol_commands() -> String {
    let rows = scontrol::COMMANDS
        .iter()
        .map(|(name, operands, help, _)| format!("| `{}` | {help} |\n", format!("{name} {operands}").trim()));
    let keys = [
        ("`show` takes", code_list(show::ENTITIES.iter().map(|it| it.0))),
        ("`update JobId=` takes", code_list(update::JOB_KEYS.iter().map(|it| it.0).chain(["Requeue", "Priority=0"]))),
        ("`update NodeName=` takes", code_list(["State", "Reason"])),
        ("`PartitionName=` takes", code_list(["Nodes"].into_iter().chain(PARTITION_KEYS.iter().map(|it| it.0)))),
        ("`ReservationName=` takes", code_list(update::RESERVATION_KEYS.iter().map(|it| it.0))),
    ];
    let keys: String = keys.iter().map(|(what, keys)| format!("- {what} {keys}.\n")).collect();
    format!("| command | meaning |\n|---|---|\n{}\n{keys}", rows.collect::<String>())
}

fn sacct_fields() -> String {
    let measured = code_list(sacct::fields::FIELDS.iter().map(|field| field.name));
    let empty = code_list(sacct::fields::UNMEASURED.split(' '));
    format!("{measured}.\n\nAccepted, and always empty: {empty}.")
}

#[test]
fn the_manual_lists_every_option_and_field() {
    let variables = "In the names of variables, `*` is `SBATCH`, `SALLOC`, or for `srun` `SLURM`.";
    check(
        "slurm.md",
        &[
            ("Options of sbatch, srun and salloc", format!("{variables}\n\n{}", part(Tool::Sbatch, 0, "*"))),
            ("Options of sbatch", part(Tool::Sbatch, 1, "SBATCH")),
            ("Options of srun", part(Tool::Srun, 0, "SLURM")),
            ("Options of salloc", part(Tool::Salloc, 1, "SALLOC")),
            ("Options that none of the three implements", part(Tool::Sbatch, 2, "")),
            ("Options of squeue", squeue::SYNTAX.reference()),
            ("Fields of squeue", fields(squeue::fields::JOBS)),
            ("Fields of squeue --steps", fields(squeue::fields::STEPS)),
            ("Options of scancel", scancel::SYNTAX.reference()),
            ("Options of sinfo", sinfo::SYNTAX.reference()),
            ("Fields of sinfo", fields(sinfo::fields::NODES)),
            ("Options of scontrol", scontrol::SYNTAX.reference()),
            ("Commands of scontrol", scontrol_commands()),
            ("Options of sacct", sacct::SYNTAX.reference()),
            ("Fields of sacct", sacct_fields()),
        ],
    );
}
