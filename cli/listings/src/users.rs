//! Users and groups by name, as this host knows them.

use std::collections::BTreeMap;
use std::sync::Mutex;

use anyhow::{Context, Result};
use nix::unistd::{Group, User};
use rota_model::Uid;
use rota_model::policy::GROUP_MARK;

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

/// The caller's, each with its mark.
pub fn own_groups() -> Vec<String> {
    let gids = nix::unistd::getgroups().unwrap_or_default().into_iter().chain([nix::unistd::getgid()]);
    gids.map(|gid| format!("{GROUP_MARK}{}", group_name(gid.as_raw()))).collect()
}

/// Empty where this host knows none.
pub fn full_name(user: &str) -> String {
    let entry = User::from_name(user).ok().flatten().map(|it| it.gecos.to_string_lossy().into_owned());
    entry.unwrap_or_default().split(',').next().unwrap_or_default().into()
}
