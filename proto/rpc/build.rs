//! Generates the gRPC stubs. The messages that they carry are those of `rota-proto`.

use std::error::Error;
use std::fs;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=../rota/v1");
    let mut files = Vec::new();
    for entry in fs::read_dir("../rota/v1")? {
        files.push(entry?.path());
    }
    files.sort();
    let descriptors = protox::compile(files, [".."])?;
    Ok(tonic_prost_build::configure().extern_path(".rota.v1", "::rota_proto").compile_fds(descriptors)?)
}
