//! The two wire forms of PMI: lines of `key=value` words, and `key=value;` lists after a length.

use std::collections::BTreeMap;

use bstr::ByteSlice;

const MAX_REQUEST_BYTES: usize = 64 << 10;
/// The width of the decimal length before each message of version 2.
const LENGTH_DIGITS: usize = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Version {
    #[default]
    One,
    Two,
}

#[derive(Debug, PartialEq)]
pub struct Malformed;

#[derive(Debug, Default, PartialEq)]
pub struct Request(BTreeMap<Vec<u8>, Vec<u8>>);

impl Request {
    /// Empty if it is absent.
    pub fn get(&self, key: &str) -> &[u8] {
        self.0.get(key.as_bytes()).map_or(&[], Vec::as_slice)
    }
}

impl Version {
    /// The first request in `bytes` and its length, unless it is not whole yet.
    pub fn parse(self, bytes: &[u8]) -> Result<Option<(Request, usize)>, Malformed> {
        let parsed = match self {
            Self::One => bytes.find_byte(b'\n').map(|end| (words(&bytes[..end]), end + 1)),
            Self::Two if bytes.len() < LENGTH_DIGITS => None,
            Self::Two => {
                let length = bytes[..LENGTH_DIGITS].to_str().ok().and_then(|text| text.trim().parse::<usize>().ok());
                let end = LENGTH_DIGITS + length.ok_or(Malformed)?;
                bytes.get(LENGTH_DIGITS..end).map(|list| (items(list), end))
            }
        };
        if parsed.is_none() && bytes.len() > MAX_REQUEST_BYTES { Err(Malformed) } else { Ok(parsed) }
    }

    pub fn write(self, command: &[u8], fields: &[(&str, &[u8])]) -> Vec<u8> {
        let fields = [("cmd", command)].into_iter().chain(fields.iter().copied());
        match self {
            Self::One => {
                let words = fields.map(|(key, value)| [key.as_bytes(), b"=", value].concat());
                [bstr::join(" ", words), b"\n".into()].concat()
            }
            Self::Two => {
                let items = fields.map(|(key, value)| [key.as_bytes(), b"=", &value.replace(";", ";;"), b";"].concat());
                let list = bstr::concat(items);
                [format!("{:<LENGTH_DIGITS$}", list.len()).into_bytes(), list].concat()
            }
        }
    }
}

fn pair(item: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    item.split_once_str("=").map(|(key, value)| (key.into(), value.into()))
}

/// A `value` comes last, and may hold spaces.
fn words(line: &[u8]) -> Request {
    let (plain, value) = line.split_at(line.find(" value=").unwrap_or(line.len()));
    Request(plain.split_str(" ").chain(value.get(1..)).filter_map(pair).collect())
}

/// Two semicolons stand for one.
fn items(mut list: &[u8]) -> Request {
    let (mut request, mut item) = (Request::default(), Vec::new());
    loop {
        list = match list {
            [b';', b';', rest @ ..] => {
                item.push(b';');
                rest
            }
            [b';', rest @ ..] => {
                request.0.extend(pair(&std::mem::take(&mut item)));
                rest
            }
            [byte, rest @ ..] => {
                item.push(*byte);
                rest
            }
            [] => return request,
        };
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(rota_model::seeded!())]

        #[test]
        fn a_value_survives_both_forms(value in "[ -~]{0,40}") {
            for version in [Version::One, Version::Two] {
                let bytes = version.write(b"put", &[("key", b"k"), ("value", value.as_bytes())]);
                let (request, length) = version.parse(&bytes).unwrap().unwrap();
                prop_assert_eq!((request.get("key"), request.get("value")), (&b"k"[..], value.as_bytes()));
                prop_assert_eq!(length, bytes.len());
                prop_assert_eq!(version.parse(&bytes[..length - 1]), Ok(None));
            }
        }

        #[test]
        fn no_input_is_read_past_its_end(text in "[0-9 ]{0,7}[a-z=; \n]{0,40}") {
            for version in [Version::One, Version::Two] {
                let parsed = version.parse(text.as_bytes()).ok().flatten();
                prop_assert!(parsed.is_none_or(|(_, length)| (1..=text.len()).contains(&length)));
            }
        }
    }
}
