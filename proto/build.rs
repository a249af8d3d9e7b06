//! Generates the messages and stubs with `protox`, so that nobody needs `protoc`.

use std::error::Error;
use std::fs;

/// Messages that are keys of ordered maps.
const ORDERED: &[&str] = &["Request", "TaskGroup", "Demand", "AttemptId", "User", "HostId", "log.Class"];
/// Fields that are large and shared, so cloning them must be cheap.
const SHARED_BYTES: &[&str] =
    &["SubmitRequest.files", "JobFiles", "log.File.content", "log.LogEntry.commands", "log.AdmittedJob"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=rota/v1");
    let mut files = Vec::new();
    for entry in fs::read_dir("rota/v1")? {
        files.push(entry?.path());
    }
    files.sort();

    let mut builder = tonic_prost_build::configure().btree_map(".");
    for message in ORDERED {
        builder = builder.type_attribute(format!(".rota.v1.{message}"), "#[derive(PartialOrd, Ord)]");
    }
    // prost derives these only for messages without repeated message fields.
    for message in ["Request", "TaskGroup", "log.Class"] {
        builder = builder.type_attribute(format!(".rota.v1.{message}"), "#[derive(Eq, Hash)]");
    }
    for field in SHARED_BYTES {
        builder = builder.bytes(format!(".rota.v1.{field}"));
    }
    builder.compile_fds(protox::compile(files, ["."])?)?;
    Ok(())
}
