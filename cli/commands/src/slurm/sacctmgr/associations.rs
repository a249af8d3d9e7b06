//! Which associations a command of `sacctmgr` is about.

use rota_dialects::accounting::settings::ADMIN_LEVELS;
use rota_dialects::accounting::tree;
use rota_dialects::spelling::choose;
pub use rota_listings::slurm::associations::{Association, with_implicit_records};
use rota_model::policy::{Account, Directory, OTHERS, UserRecord, parent_of};

use super::query::{Query, admits};

/// How `sacctmgr` names an association that it changes.
pub fn label(cluster: &str, account: &str, user: &str, partition: &str) -> String {
    let part =
        |letter, name: &str, width| if name.is_empty() { String::new() } else { format!("{letter} = {name:width$} ") };
    let parts = [part('C', cluster, 10), part('A', account, 20), part('U', user, 9), part('P', partition, 0)];
    parts.concat().trim_end().into()
}

impl Query {
    pub fn selects_account(&self, directory: &Directory, account: &Account) -> bool {
        let mut lineage = directory.lineage(&account.name).take(if self.with_subaccounts { usize::MAX } else { 1 });
        lineage.any(|it| admits(&self.accounts, &it.name))
            && admits(&self.parents, parent_of(account).unwrap_or_default())
            && admits(&self.descriptions, &account.description)
            && admits(&self.organizations, &account.organization)
    }

    pub fn selects_user(&self, user: &UserRecord) -> bool {
        let has_level = |word: &String| choose(word, ADMIN_LEVELS).is_ok_and(|level| level == user.admin_level);
        user.name != OTHERS
            && self.users.as_ref().is_none_or(|names| names.contains(&user.name))
            && admits(&self.default_accounts, tree::default_account(user))
            && self.admin_levels.as_ref().is_none_or(|words| words.iter().any(has_level))
    }

    pub fn selects(&self, it: Association) -> bool {
        let has_qos = || it.entitlements().allowed_qos().into_iter().any(|name| admits(&self.qos, name));
        self.selects_account(it.directory, it.account)
            && it.member.map_or(admits(&self.users, ""), |(user, _)| self.selects_user(user))
            && admits(&self.partitions, it.partition())
            && (self.qos.is_none() || has_qos())
            && (self.default_qos.is_none()
                || admits(&self.default_qos, it.entitlements().default_qos().unwrap_or_default()))
    }

    /// Whether it says more than which users are meant.
    pub fn narrows_memberships(&self) -> bool {
        let conditions = [&self.accounts, &self.partitions, &self.qos, &self.default_qos, &self.parents];
        conditions.into_iter().chain([&self.descriptions, &self.organizations]).any(Option::is_some)
    }

    /// Each user that it selects, with the positions of the memberships that it does.
    pub fn selected_users(&self, directory: &Directory) -> Vec<(UserRecord, Vec<usize>)> {
        let with_positions = |user: &UserRecord| {
            let positions = Association::of_user(directory, user).enumerate().filter(|(_, it)| self.selects(*it));
            (user.clone(), positions.map(|(position, _)| position).collect::<Vec<_>>())
        };
        let users = directory.users().filter(|user| self.selects_user(user)).map(with_positions);
        users.filter(|(_, positions)| !positions.is_empty() || !self.narrows_memberships()).collect()
    }

    pub fn selected_accounts(&self, directory: &Directory) -> Vec<Account> {
        let own = Association::all(directory).into_iter().filter(|it| it.member.is_none());
        own.filter(|it| self.selects(*it)).map(|it| it.account.clone()).collect()
    }
}
