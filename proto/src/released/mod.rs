//! Messages as the last release knows them.
//!
//! While that release may still be among the controllers, a field that it lacks must stay out of the log: it would
//! drop the field, and so come to another state. `rota/released.txt` lists what it has.

#[cfg(test)]
mod promises;

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, encode_key, encode_varint, skip_field};
use prost::{DecodeError, Message};

use crate::{Config, NodeFacts};

enum Content {
    Plain,
    /// With the values that were released.
    Enum(&'static [i32]),
    Message(&'static str),
}

type Fields = &'static [(u32, Content)];

/// Sorted by name.
const MESSAGES: &[(&str, Fields)] = include!(concat!(env!("OUT_DIR"), "/released.rs"));

/// An encoded `log::Command` without the actions, fields and enum values that are newer than the last release.
pub fn command(encoded: &[u8]) -> Result<Vec<u8>, DecodeError> {
    keep_released("rota.v1.log.Command", encoded)
}

/// Whether the last release would read all of this message, which has this full name.
pub fn has_all_of(name: &str, message: &impl Message) -> bool {
    let encoded = message.encode_to_vec();
    keep_released(name, &encoded).is_ok_and(|kept| kept == encoded)
}

/// The message with this full name, as the last release would encode it after reading it.
pub fn encode(name: &str, message: &impl Message) -> Vec<u8> {
    keep_released(name, &message.encode_to_vec()).expect("a message that was just encoded can be read")
}

impl Config {
    /// Whether the last release would read all of it.
    pub fn is_released(&self) -> bool {
        as_released("rota.v1.Config", self) == *self
    }
}

impl NodeFacts {
    pub fn as_released(&self) -> Self {
        as_released("rota.v1.NodeFacts", self)
    }
}

fn as_released<M: Message + Default>(name: &str, message: &M) -> M {
    M::decode(&encode(name, message)[..]).expect("a message that was just encoded can be read")
}

fn keep_released(name: &str, mut rest: &[u8]) -> Result<Vec<u8>, DecodeError> {
    let position = MESSAGES.binary_search_by_key(&name, |(name, _)| name);
    let fields = MESSAGES[position.expect("the table has every message")].1;
    let mut kept = Vec::with_capacity(rest.len());
    while !rest.is_empty() {
        let from_key = rest;
        let (number, wire_type) = decode_key(&mut rest)?;
        let from_value = rest;
        skip_field(wire_type, number, &mut rest, DecodeContext::default())?;
        let field = &from_key[..from_key.len() - rest.len()];
        let mut value = &from_value[..from_value.len() - rest.len()];

        let content = fields.iter().find(|(released, _)| *released == number).map(|(_, content)| content);
        match (content, wire_type) {
            (None, _) => {}
            (Some(Content::Enum(values)), WireType::Varint) => {
                if values.contains(&(decode_varint(&mut value)? as i32)) {
                    kept.extend_from_slice(field);
                }
            }
            (Some(Content::Message(inner)), WireType::LengthDelimited) => {
                let _length = decode_varint(&mut value)?;
                let inner = keep_released(inner, value)?;
                encode_key(number, wire_type, &mut kept);
                encode_varint(inner.len() as u64, &mut kept);
                kept.extend(inner);
            }
            (Some(_), _) => kept.extend_from_slice(field),
        }
    }
    Ok(kept)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::log::command::Action;
    use crate::log::{AdmittedJob, Command, Submit};
    use crate::{Entitlement, JobSpec, Launch, Requeue};

    fn submission(requeue: Requeue, keeps_tmp_dir: bool) -> Vec<u8> {
        let launch = Launch { keeps_tmp_dir, stdout: "out".into(), ..Launch::default() };
        let job = AdmittedJob {
            spec: Some(JobSpec { name: "a".into(), requeue: requeue.into(), ..JobSpec::default() }),
            launch: JobSpec { launch: Some(launch), ..JobSpec::default() }.encode_to_vec().into(),
            ..AdmittedJob::default()
        };
        let submit = Submit { jobs: vec![job], total: 1, ..Submit::default() };
        Command { once: None, action: Some(Action::Submit(submit)) }.encode_to_vec()
    }

    #[test]
    fn new_fields_and_values_are_left_out_at_any_depth() {
        assert_eq!(command(&submission(Requeue::AfterNodeFailure, true)), Ok(submission(Requeue::OnRequest, false)));
        assert_eq!(command(&submission(Requeue::Never, false)), Ok(submission(Requeue::Never, false)));
    }

    #[test]
    fn a_new_action_is_left_out() {
        let rotation = Command { once: None, action: Some(Action::Rotate(Default::default())) };
        assert_eq!(command(&rotation.encode_to_vec()), Ok(Vec::new()));
    }

    #[test]
    fn a_configuration_tells_whether_it_needs_the_new_level() {
        let with = |is_closed| {
            let account = Entitlement { is_closed, shares: Some(2), ..Entitlement::default() };
            Config { accounts: [("lab".into(), account)].into(), ..Config::default() }
        };
        assert_eq!([with(false).is_released(), with(true).is_released()], [true, false]);
    }

    proptest! {
        #![proptest_config(rota_model::seeded!())]

        #[test]
        fn what_is_kept_of_damaged_bytes_is_kept_whole(damage in prop::collection::vec(any::<(usize, u8)>(), 1..4)) {
            let mut bytes = submission(Requeue::AfterNodeFailure, true);
            let length = bytes.len();
            damage.into_iter().for_each(|(position, byte)| bytes[position % length] = byte);
            if let Ok(kept) = command(&bytes) {
                prop_assert_eq!(command(&kept), Ok(kept));
            }
        }
    }
}
