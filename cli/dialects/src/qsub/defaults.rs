//! Grid Engine's `.sge_request` files: options that hold unless the script or the command line has others.

use std::io::ErrorKind;

use anyhow::{Context, Result};
use bstr::{BString, ByteSlice};
use rota_model::Dialect;

use super::Options;
use crate::script::{self, Script};

impl Options {
    /// The file of the present directory overrides the one at home.
    pub(super) fn read_defaults(&mut self) -> Result<()> {
        if self.dialect != Dialect::GridEngine {
            return Ok(());
        }
        let folders = self.caller.environment.get("HOME").into_iter().chain([self.caller.directory.as_bstr()]);
        let file_in = |folder: &bstr::BStr| [folder.trim_end_with(|c| c == '/'), b"/.sge_request"].concat().into();
        let mut paths: Vec<BString> = folders.map(file_in).collect();
        paths.dedup();
        for path in &paths {
            match (self.caller.read_file)(path.as_bstr()) {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
                file => {
                    file.map_err(Into::into).and_then(|file| self.read_request(path, &file)).context(path.clone())?
                }
            }
        }
        Ok(())
    }

    fn read_request(&mut self, path: &BString, file: &[u8]) -> Result<()> {
        if file.trim_ascii().is_empty() {
            return Ok(());
        }
        let known = self.warnings.len();
        self.follow(Script::new(file)?.bare_directives(script::GRID_ENGINE)?)?;
        self.warnings.iter_mut().skip(known).for_each(|warning| *warning = format!("{path}: {warning}"));
        self.has_default_queues = !self.queues.is_empty();
        Ok(())
    }
}
