//! The tables of `docs/slurm.md`.

use std::ops::Range;

use rota_dialects::accounting::limits::{LIMIT_KEYS, Measure};
use rota_dialects::accounting::settings::{ACCOUNT_KEYS, ASSOCIATION_KEYS, Key, Lack, QOS_FLAGS, QOS_KEYS, USER_KEYS};
use rota_dialects::accounting::{Setting, first_name};
use rota_dialects::config::partition_keys::PARTITION_KEYS;
use rota_dialects::flags::CommandSyntax;
use rota_dialects::slurm::Tool;
use rota_model::Config;
use rota_model::policy::{Account, Entitlement, Qos, UserRecord};

use super::format::Fields;
use super::sacctmgr::query::{CONDITIONS, MODIFIERS, Query};
use super::scontrol::{show, update};
use super::{sacct, sacctmgr, scancel, scontrol, scrontab, sdiag, seff, sinfo, sprio, squeue, sreport, sshare, sstat};
use crate::errands;
use crate::reference::{check, code_list};

fn fields<T>(fields: Fields<T>) -> String {
    let rows = fields.iter().map(|field| {
        let (letters, names): (Vec<_>, Vec<_>) = field.spelling.split(' ').partition(|word| word.starts_with('%'));
        format!("| {} | {} | {} |\n", code_list(letters), code_list(names), field.heading)
    });
    format!("| `-o` | `-O` | heading |\n|---|---|---|\n{}", rows.collect::<String>())
}

/// Only the tables at these positions.
fn part(tool: Tool, positions: Range<usize>, variable_prefix: &'static str) -> String {
    let syntax = tool.syntax();
    CommandSyntax { tables: &syntax.tables[positions], variable_prefix, ..syntax }.reference()
}

/// Each command has its name, its operands and what it does. `keys` are sentences, each with its end.
fn commands<Run>(commands: &[(&str, &str, &str, Run)], keys: &[(&str, String)]) -> String {
    let rows = commands
        .iter()
        .map(|(name, operands, help, _)| format!("| `{}` | {help} |\n", format!("{name} {operands}").trim()));
    let keys: String = keys.iter().map(|(what, keys)| format!("- {what} {keys}.\n")).collect();
    format!("| command | meaning |\n|---|---|\n{}\n{keys}", rows.collect::<String>())
}

fn scontrol_commands() -> String {
    let keys = [
        ("`show` takes", code_list(show::ENTITIES.iter().map(|it| it.0))),
        ("`update JobId=` takes", code_list(update::JOB_KEYS.iter().map(|it| it.0).chain(["Requeue", "Priority"]))),
        ("`update NodeName=` takes", code_list(["State", "Reason"])),
        ("`PartitionName=` takes", code_list(["Nodes"].into_iter().chain(PARTITION_KEYS.iter().map(|it| it.0)))),
        ("`ReservationName=` takes", code_list(update::RESERVATION_KEYS.iter().map(|it| it.0))),
    ];
    commands(scontrol::COMMANDS, &keys)
}

fn sacct_fields() -> String {
    let measured = code_list(sacct::fields::FIELDS.iter().map(|field| field.name));
    let empty = code_list(sacct::fields::UNMEASURED.split(' '));
    format!("{measured}.\n\nAccepted, and always empty: {empty}.")
}

/// Without those that rota only knows in order to say that it lacks them.
fn settings<T>(keys: &[Key<T>], mut spare: T) -> String {
    let is_heeded =
        |key: &&Key<T>| !key.1(&mut spare, &Setting::new(key.0, "1")).is_err_and(|error| error.is::<Lack>());
    code_list(keys.iter().filter(is_heeded).map(|key| first_name(key.0)))
}

fn sacctmgr_commands() -> String {
    let (config, query) = (Config::default(), Query::default());
    let is_filled = |name: &&str| sacctmgr::fields::EMPTY.iter().all(|it| it.0 != *name);
    let fields = sacctmgr::fields::all(&config, &query).into_iter().map(|it| it.names).filter(is_filled);
    let keys = [
        ("A condition is a name, or one of", code_list(CONDITIONS.iter().map(|it| first_name(it.0)))),
        ("`show` also takes", code_list(MODIFIERS.iter().map(|it| it.0))),
        ("An account takes", settings(ACCOUNT_KEYS, Account::named(""))),
        ("A user takes `NewName`,", settings(USER_KEYS, UserRecord::default())),
        ("Both, and the cluster, take limits, `RawUsage=0`,", settings(ASSOCIATION_KEYS, Entitlement::default())),
        ("A QOS takes limits, `RawUsage=0`,", settings(QOS_KEYS, Qos::named(""))),
        ("Its flags are", code_list(QOS_FLAGS.iter().map(|it| it.0))),
        ("`Format=` takes", code_list(fields.map(first_name))),
        ("These fields are accepted, and always empty:", code_list(sacctmgr::fields::EMPTY.iter().map(|it| it.0))),
    ];
    commands(sacctmgr::COMMANDS, &keys)
}

fn sacctmgr_limits() -> String {
    let rows = LIMIT_KEYS.iter().map(|key| {
        let resource = match &key.measure {
            Measure::Tres => "RESOURCE".into(),
            Measure::Jobs | Measure::JobMinutes => "jobs".into(),
            Measure::Time => "time".into(),
            Measure::Only(resource) => resource.to_string(),
        };
        format!("| {} | `{}.{resource}` |\n", code_list(key.names.split(' ')), key.extent.key())
    });
    format!("| key | [limit](site-policy.md#limits) |\n|---|---|\n{}", rows.collect::<String>())
}

fn sreport_reports() -> String {
    commands(sreport::REPORTS, &[("A report takes", code_list(sreport::KEYS.iter().map(|it| it.0)))])
}

#[test]
fn the_manual_lists_every_option_and_field() {
    let variables = "In the names of variables, `*` is `SBATCH`, `SALLOC`, or for `srun` `SLURM`.";
    check(
        "slurm.md",
        &[
            ("Options of sbatch, srun and salloc", format!("{variables}\n\n{}", part(Tool::Sbatch, 0..4, "*"))),
            ("Options of sbatch", part(Tool::Sbatch, 4..5, "SBATCH")),
            ("Options of srun", part(Tool::Srun, 0..1, "SLURM")),
            ("Options of salloc", part(Tool::Salloc, 4..5, "SALLOC")),
            ("Options that none of the three implements", part(Tool::Sbatch, 5..6, "")),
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
            ("Options of sstat", sstat::SYNTAX.reference()),
            ("Fields of sstat", code_list(sstat::field_names()) + "."),
            ("Options of seff", seff::SYNTAX.reference()),
            ("Options of scrontab", scrontab::SYNTAX.reference()),
            ("Options of sdiag", sdiag::SYNTAX.reference()),
            ("Options of sbcast", errands::sbcast::SYNTAX.reference()),
            ("Options of sattach", errands::sattach::SYNTAX.reference()),
            ("Options of sacctmgr", sacctmgr::SYNTAX.reference()),
            ("Commands of sacctmgr", sacctmgr_commands()),
            ("Limits of sacctmgr", sacctmgr_limits()),
            ("Options of sshare", sshare::SYNTAX.reference()),
            ("Fields of sshare", code_list(sshare::field_names()) + "."),
            ("Options of sprio", sprio::SYNTAX.reference()),
            ("Fields of sprio", fields(sprio::FIELDS)),
            ("Options of sreport", sreport::SYNTAX.reference()),
            ("Reports of sreport", sreport_reports()),
        ],
    );
}
