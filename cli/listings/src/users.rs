//! Users and groups by name, as this host knows them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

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

pub fn group_name(gid: u32) -> String {
    static NAMES: Answers<String> = Mutex::new(BTreeMap::new());
    remembered(&NAMES, gid, || Some(Group::from_gid(gid.into()).ok()??.name)).unwrap_or_else(|| gid.to_string())
}

pub fn home(Uid(uid): Uid) -> PathBuf {
    static HOMES: Answers<PathBuf> = Mutex::new(BTreeMap::new());
    remembered(&HOMES, uid, || Some(User::from_uid(uid.into()).ok()??.dir)).unwrap_or("~".into())
}

type Answers<T> = Mutex<BTreeMap<u32, (Instant, Option<T>)>>;

/// A listing asks for each row, and the answer may come over the network.
fn remembered<T: Clone>(answers: &Answers<T>, id: u32, look_up: impl Fn() -> Option<T>) -> Option<T> {
    const KEPT_FOR: Duration = Duration::from_secs(600);
    let mut answers = answers.lock().unwrap_or_else(PoisonError::into_inner);
    if answers.get(&id).is_none_or(|(asked, _)| asked.elapsed() > KEPT_FOR) {
        answers.insert(id, (Instant::now(), look_up()));
    }
    answers[&id].1.clone()
}

pub fn name(Uid(uid): Uid) -> String {
    static NAMES: Answers<String> = Mutex::new(BTreeMap::new());
    remembered(&NAMES, uid, || Some(User::from_uid(uid.into()).ok()??.name)).unwrap_or_else(|| uid.to_string())
}

pub fn own_name() -> String {
    name(own_uid())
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
