//! The tables of the pages under `docs/migration`.

use rota_dialects::flags::CommandSyntax;
use rota_dialects::qsub::{resource_reference, session_syntax, syntax};
use rota_model::Dialect;

use super::{control, grid_engine, pbs};
use crate::reference::check;

#[test]
fn the_manual_lists_every_option_and_resource() {
    for (page, dialect) in
        [("torque", Dialect::Torque), ("pbs-pro", Dialect::PbsPro), ("grid-engine", Dialect::GridEngine)]
    {
        let (qstat, others) = match dialect {
            Dialect::GridEngine => (grid_engine::QSTAT.reference(), only_of_grid_engine()),
            _ => (pbs::qstat_syntax(dialect).reference(), only_of_pbs()),
        };
        let shared = vec![
            ("Options of qsub and qalter", syntax(dialect).reference()),
            ("Resources", resource_reference(dialect)),
            ("Options of qstat", qstat),
            ("Options of qdel", control::QDEL.reference()),
            ("Options of qhold and qrls", control::QHOLD.reference()),
        ];
        check(&format!("migration/{page}.md"), &[shared, others].concat());
    }
}

fn only_of_grid_engine() -> Vec<(&'static str, String)> {
    let session = session_syntax("qrsh");
    let own_options = CommandSyntax { tables: &session.tables[..1], ..session }.reference();
    vec![
        ("Options of qrsh and qlogin", format!("They also take the options of `qsub`.\n\n{own_options}")),
        ("Options of qacct", grid_engine::qacct::SYNTAX.reference()),
        ("Options of qhost", grid_engine::QHOST.reference()),
        ("Options of qconf", grid_engine::qconf::SYNTAX.reference()),
        ("Options of qmod", grid_engine::qmod::SYNTAX.reference()),
    ]
}

fn only_of_pbs() -> Vec<(&'static str, String)> {
    vec![
        ("Options of qselect", pbs::qselect::SYNTAX.reference()),
        ("Options of qsig", control::QSIG.reference()),
        ("Options of qrerun", control::QRERUN.reference()),
        ("Options of tracejob", pbs::tracejob::SYNTAX.reference()),
        ("Options of pbsdsh", pbs::pbsdsh::SYNTAX.reference()),
        ("Options of pbsnodes", pbs::PBSNODES.reference()),
    ]
}
