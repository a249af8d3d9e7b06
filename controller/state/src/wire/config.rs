//! A configuration together with its bytes.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use rota_model::policy::Directory;
use rota_model::{Config, Refusal};
use rota_proto::convert::{Convert, Form, Malformed, read, store};

/// Two are the same if their bytes are, which is how every version tells whether a configuration has changed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WrittenConfig {
    /// In a state at level 3 or above they lack the directory, since that changes without them.
    encoded: Bytes,
    parsed: Arc<Config>,
    directory: Directory,
}

impl WrittenConfig {
    fn new(encoded: Bytes, mut config: Config) -> Self {
        Self { encoded, directory: std::mem::take(&mut config.directory), parsed: config.into() }
    }

    /// Without its directory.
    pub fn parsed(&self) -> &Config {
        &self.parsed
    }

    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    pub fn whole(&self) -> Config {
        Config { directory: self.directory.clone(), ..Config::clone(&self.parsed) }
    }

    /// The same, with bytes that lack the directory.
    pub(crate) fn parted(&self) -> Self {
        Self::from(Config::clone(&self.parsed)).with_directory(self.directory.clone())
    }

    pub(crate) fn with_directory(&self, directory: Directory) -> Self {
        Self { directory, ..self.clone() }
    }

    pub(crate) fn directory_mut(&mut self) -> &mut Directory {
        &mut self.directory
    }

    pub(crate) fn encode_whole(&self) -> Bytes {
        Self::from(self.whole()).encoded
    }

    pub(crate) fn parse(encoded: &[u8]) -> Result<Config, Refusal> {
        Ok(read(rota_proto::Config::decode(encoded).map_err(|error| Refusal::invalid(error.to_string()))?)?)
    }
}

impl From<Config> for WrittenConfig {
    fn from(config: Config) -> Self {
        Self::new(store::<_, rota_proto::Config>(config.clone()).encode_to_vec().into(), config)
    }
}

impl Convert<rota_proto::Config> for WrittenConfig {
    fn read(wire: rota_proto::Config) -> Result<Self, Malformed> {
        Ok(Self::new(wire.encode_to_vec().into(), read(wire)?))
    }

    fn write(self, _: Form) -> rota_proto::Config {
        rota_proto::Config::decode(self.encoded).expect("these bytes were made by encoding it")
    }
}
rota_proto::convert_message!(WrittenConfig = rota_proto::Config);
