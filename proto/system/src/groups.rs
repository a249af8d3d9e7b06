//! A user's Unix groups, by name.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::io;

use nix::errno::Errno;
use nix::unistd::{self, Gid, Group};
use rota_model::User;

/// Those that this host's system gives the user, and those that `user` has with it. This may ask a directory server.
pub fn names(user: &User) -> io::Result<Vec<String>> {
    let mut gids: BTreeSet<u32> = user.groups.iter().copied().chain([user.gid]).collect();
    if let Some(entry) = if_found(unistd::User::from_name(&user.name))?.filter(|entry| entry.uid.as_raw() == user.uid.0)
    {
        gids.extend(unistd::getgrouplist(&CString::new(entry.name)?, entry.gid)?.into_iter().map(Gid::as_raw));
    }
    let groups = gids.into_iter().filter_map(|gid| if_found(Group::from_gid(Gid::from_raw(gid))).transpose());
    groups.map(|group| Ok(group?.name)).collect()
}

/// Some directories answer with an error where there is no such user or group.
pub fn if_found<T>(answer: nix::Result<Option<T>>) -> nix::Result<Option<T>> {
    match answer {
        Err(Errno::ENOENT | Errno::ESRCH) => Ok(None),
        answer => answer,
    }
}
