//! Fails on a breaking change to the `.proto` files. `rota/released.txt` lists what the last release has promised.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// A line for each field, enum value and call, with all that a program or stored data relies on.
fn promises(folder: &Path) -> BTreeSet<String> {
    let files = fs::read_dir(folder.join("rota/v1")).unwrap().map(|entry| entry.unwrap().path());
    let pool = protox::Compiler::new([folder]).unwrap().open_files(files).unwrap().descriptor_pool();
    let fields = pool.all_messages().flat_map(|message| message.fields().collect::<Vec<_>>()).map(|field| {
        let written = field.field_descriptor_proto();
        let kind = written.type_name.clone().unwrap_or_else(|| format!("{:?}", field.kind()));
        let presence = match field.containing_oneof() {
            _ if written.proto3_optional() => " optional".into(),
            Some(oneof) => format!(" in {}", oneof.name()),
            None if field.is_list() || field.is_map() => " repeated".into(),
            None => String::new(),
        };
        format!("{} = {} {kind}{presence}", field.full_name(), field.number())
    });
    let values = pool.all_enums().flat_map(|it| it.values().collect::<Vec<_>>());
    let calls = pool.services().flat_map(|service| service.methods().collect::<Vec<_>>()).map(|call| {
        let [takes, gives] = [(call.is_client_streaming(), call.input()), (call.is_server_streaming(), call.output())]
            .map(|(streams, message)| format!("{}{}", if streams { "stream " } else { "" }, message.full_name()));
        format!("{}({takes}) {gives}", call.full_name())
    });
    fields.chain(values.map(|value| format!("{} = {}", value.full_name(), value.number()))).chain(calls).collect()
}

#[test]
fn nothing_that_was_released_has_changed() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let (path, present) = (folder.join("rota/released.txt"), promises(folder));
    let released: BTreeSet<_> = fs::read_to_string(&path).unwrap().lines().map(String::from).collect();
    let broken: Vec<_> = released.difference(&present).collect();
    assert!(broken.is_empty(), "programs and stored data rely on these: {broken:#?}");
    if std::env::var_os("RECORD_RELEASE").is_some() {
        fs::write(&path, present.into_iter().map(|line| line + "\n").collect::<String>()).unwrap();
    }
}
