//! The tables of the pages under `docs/migration`.

use rota_dialects::qsub::{resource_reference, syntax};
use rota_model::Dialect;

use super::{control, grid_engine, pbs};
use crate::reference::check;

#[test]
fn the_manual_lists_every_option_and_resource() {
    for (page, dialect) in
        [("torque", Dialect::Torque), ("pbs-pro", Dialect::PbsPro), ("grid-engine", Dialect::GridEngine)]
    {
        let (qstat, nodes) = match dialect {
            Dialect::GridEngine => {
                (grid_engine::QSTAT.reference(), ("Options of qhost", grid_engine::QHOST.reference()))
            }
            _ => (pbs::qstat_syntax(dialect).reference(), ("Options of pbsnodes", pbs::PBSNODES.reference())),
        };
        let sections = [
            ("Options of qsub and qalter", syntax(dialect).reference()),
            ("Resources", resource_reference(dialect)),
            ("Options of qstat", qstat),
            ("Options of qdel", control::QDEL.reference()),
            ("Options of qhold and qrls", control::QHOLD.reference()),
            nodes,
        ];
        check(&format!("migration/{page}.md"), &sections);
    }
}
