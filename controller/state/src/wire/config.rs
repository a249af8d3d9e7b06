//! A configuration together with its bytes.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use rota_model::{Config, Refusal};
use rota_proto::convert::{Convert, Form, Malformed, read, store};

/// Two are the same if their bytes are, which is how every version tells whether a configuration has changed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WrittenConfig {
    encoded: Bytes,
    parsed: Arc<Config>,
}

impl WrittenConfig {
    pub fn parsed(&self) -> &Config {
        &self.parsed
    }

    pub(crate) fn encoded(&self) -> &Bytes {
        &self.encoded
    }

    pub(crate) fn parse(encoded: &[u8]) -> Result<Config, Refusal> {
        Ok(read(rota_proto::Config::decode(encoded).map_err(|error| Refusal::invalid(error.to_string()))?)?)
    }
}

impl From<Config> for WrittenConfig {
    fn from(config: Config) -> Self {
        let encoded = store::<_, rota_proto::Config>(config.clone()).encode_to_vec().into();
        Self { encoded, parsed: config.into() }
    }
}

impl Convert<rota_proto::Config> for WrittenConfig {
    fn read(wire: rota_proto::Config) -> Result<Self, Malformed> {
        Ok(Self { encoded: wire.encode_to_vec().into(), parsed: read(wire)? })
    }

    fn write(self, _: Form) -> rota_proto::Config {
        rota_proto::Config::decode(self.encoded).expect("these bytes were made by encoding it")
    }
}
rota_proto::convert_message!(WrittenConfig = rota_proto::Config);
