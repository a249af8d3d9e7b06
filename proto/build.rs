//! Generates the messages with `protox`, so that nobody needs `protoc`.

use std::collections::BTreeSet;
use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use protox::prost_reflect::{DescriptorPool, Kind};

/// Fields that are large and shared, so cloning them must be cheap.
const SHARED_BYTES: &[&str] = &[
    "SubmitRequest.files",
    "JobFiles",
    "Order.share_runs",
    "FramedCall.request",
    "FramedAnswer.reply",
    "log.File.content",
    "log.LogEntry.commands",
    "log.AdmittedJob",
    "log.KeptConfig.config",
];
/// Fields of bytes that hold a message.
const ENCODED: &[(&str, &str)] =
    &[("rota.v1.log.AdmittedJob.launch", "rota.v1.JobSpec"), ("rota.v1.log.StoredJob.details", "rota.v1.JobSpec")];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=rota/v1");
    println!("cargo:rerun-if-changed=rota/released.txt");
    let mut files = Vec::new();
    for entry in fs::read_dir("rota/v1")? {
        files.push(entry?.path());
    }
    files.sort();

    let mut builder = prost_build::Config::new();
    builder.btree_map(["."]);
    builder.bytes(SHARED_BYTES.iter().map(|field| format!(".rota.v1.{field}")));
    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_source_info(true).include_imports(true).open_files(files)?;
    builder.compile_fds(compiler.file_descriptor_set())?;

    let table = released_fields(&compiler.descriptor_pool(), &fs::read_to_string("rota/released.txt")?)?;
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("released.rs"), table)?)
}

/// The table of `src/released/mod.rs`: each message by name, with those of its fields that `listing` has.
fn released_fields(pool: &DescriptorPool, listing: &str) -> Result<String, Box<dyn Error>> {
    let released: BTreeSet<_> = listing.lines().filter_map(|line| line.split(' ').next()).collect();
    let mut messages: Vec<_> = pool.all_messages().collect();
    messages.sort_by(|a, b| a.full_name().cmp(b.full_name()));

    let mut table = String::from("&[\n");
    for message in &messages {
        write!(table, "({:?}, &[", message.full_name())?;
        for field in message.fields().filter(|field| released.contains(field.full_name())) {
            let encoded = ENCODED.iter().find(|(name, _)| *name == field.full_name());
            let content = match (field.kind(), encoded) {
                (_, Some((_, inner))) => format!("Message({inner:?})"),
                (Kind::Message(inner), _) => format!("Message({:?})", inner.full_name()),
                (Kind::Enum(choices), _) if !field.is_list() => {
                    let values = choices.values().filter(|value| released.contains(value.full_name()));
                    format!("Enum(&{:?})", values.map(|value| value.number()).collect::<Vec<_>>())
                }
                _ => "Plain".into(),
            };
            write!(table, "({}, Content::{content}), ", field.number())?;
        }
        table.push_str("]),\n");
    }
    Ok(table + "]")
}
