//! Users and groups by name, as this host knows them.

use std::collections::BTreeMap;
use std::sync::Mutex;

use anyhow::{Context, Result};
use nix::unistd::{Group, User};
use rota_model::Uid;

pub fn own_uid() -> Uid {
    Uid(nix::unistd::getuid().as_raw())
}

/// Takes a name or a number.
pub fn uid(user: &str) -> Result<Uid> {
    let by_name = User::from_name(user).ok().flatten().map(|user| user.uid.as_raw());
    by_name.or(user.parse().ok()).map(Uid).with_context(|| format!("there is no user {user:?}"))
}

pub fn uids(users: &[String]) -> Result<Vec<Uid>> {
    users.iter().map(|user| uid(user)).collect()
}

pub fn gid(group: &str) -> Result<u32> {
    let by_name = Group::from_name(group).ok().flatten().map(|group| group.gid.as_raw());
    by_name.or(group.parse().ok()).with_context(|| format!("there is no group {group:?}"))
}

/// Remembered, since a listing asks for each row and the answer may come over the network.
pub fn group_name(gid: u32) -> String {
    static NAMES: Mutex<BTreeMap<u32, String>> = Mutex::new(BTreeMap::new());
    let look_up = || Group::from_gid(gid.into()).ok().flatten().map_or_else(|| gid.to_string(), |group| group.name);
    NAMES.lock().map_or_else(|_| look_up(), |mut names| names.entry(gid).or_insert_with(look_up).clone())
}

pub fn own_name() -> String {
    User::from_uid(own_uid().0.into()).ok().flatten().map_or_else(|| own_uid().to_string(), |user| user.name)
}
