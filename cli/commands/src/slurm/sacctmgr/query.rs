//! The words after a command of `sacctmgr`: an entity, conditions that select records, and settings.

use anyhow::{Context, Result, bail, ensure};
use rota_dialects::accounting::settings::Lack;
use rota_dialects::accounting::{Operator, Setting, find};
use rota_dialects::spelling::{choose, items};

use super::Session;
use crate::cluster::{Excerpt, everything, spellings};
use crate::console;
use crate::slurm::abbreviated;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entity {
    Account,
    Association,
    Cluster,
    Coordinator,
    Qos,
    Tres,
    User,
}

const ENTITIES: &[(&str, Entity)] = &[
    ("accounts", Entity::Account),
    ("acct", Entity::Account),
    ("associations", Entity::Association),
    ("clusters", Entity::Cluster),
    ("coordinators", Entity::Coordinator),
    ("qos", Entity::Qos),
    ("tres", Entity::Tres),
    ("users", Entity::User),
];

const ELSEWHERE: &[(&str, &str)] = &[
    ("events", "use `rota events`"),
    ("transactions", "use `rota events --kind directory_changed`"),
    ("reservations", "use `scontrol show reservations`"),
    ("resources", "licences are in the configuration"),
    ("wckeys", "a wckey is only a label"),
    ("federations", "there is one cluster"),
    ("configuration", "use `rota config show`"),
    ("runawayjobs", "the queue and the history cannot disagree"),
    ("problems", "a record that names a missing one is refused"),
];

/// `None` lets everything pass. An empty list, as from an unset shell variable, matches only what has no such name.
pub type Wanted = Option<Vec<String>>;

#[derive(Default)]
pub struct Query {
    pub users: Wanted,
    pub accounts: Wanted,
    pub partitions: Wanted,
    pub clusters: Wanted,
    pub qos: Wanted,
    pub parents: Wanted,
    pub default_accounts: Wanted,
    pub default_qos: Wanted,
    pub admin_levels: Wanted,
    pub descriptions: Wanted,
    pub organizations: Wanted,
    pub format: Wanted,
    pub with_associations: bool,
    pub with_coordinators: bool,
    pub with_subaccounts: bool,
    pub with_raw_qos: bool,
    pub without_inherited: bool,
    pub as_tree: bool,
    pub has_condition: bool,
    pub settings: Vec<Setting>,
}

pub type Condition = (&'static str, fn(&mut Query) -> &mut Wanted);

/// The first four say what `add` makes. Its other keys are settings.
pub const CONDITIONS: &[Condition] = &[
    ("Users", |it| &mut it.users),
    ("Accounts Acct", |it| &mut it.accounts),
    ("Partitions", |it| &mut it.partitions),
    ("Clusters", |it| &mut it.clusters),
    ("QOS QosLevel", |it| &mut it.qos),
    ("Parents ParentName", |it| &mut it.parents),
    ("DefaultAccounts", |it| &mut it.default_accounts),
    ("DefaultQOS", |it| &mut it.default_qos),
    ("AdminLevel", |it| &mut it.admin_levels),
    ("Descriptions", |it| &mut it.descriptions),
    ("Organizations", |it| &mut it.organizations),
    ("Format", |it| &mut it.format),
];
const NAMING_CONDITIONS: usize = 4;

pub type Modifier = (&'static str, fn(&mut Query));

pub const MODIFIERS: &[Modifier] = &[
    ("WithAssoc", |it| it.with_associations = true),
    ("WithAssociations", |it| it.with_associations = true),
    ("WithCoord", |it| it.with_coordinators = true),
    ("WithCoordinators", |it| it.with_coordinators = true),
    ("WithSubAccounts", |it| it.with_subaccounts = true),
    ("WithRawQOS", |it| it.with_raw_qos = true),
    ("WithRawQOSLevel", |it| it.with_raw_qos = true),
    ("WOPLimits", |it| it.without_inherited = true),
    ("Tree", |it| it.as_tree = true),
    // What is deleted is not kept, and a parent's name costs nothing.
    ("WithDeleted", |_| ()),
    ("WOPInfo", |_| ()),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Show,
    Add,
    Change,
}

impl Query {
    pub fn parse(verb: Verb, words: &[String]) -> Result<(Entity, Self)> {
        let (first, rest) = words.split_first().context("name an entity: account, user, association or qos")?;
        let entity = abbreviated(first, ENTITIES.iter().copied()).or_else(|error| {
            let advice = abbreviated(first, ELSEWHERE.iter().copied()).map_err(|_| error)?;
            bail!("{first} is not supported: {advice}")
        })?;
        let (mut query, mut is_setting) = (Self::default(), false);
        for word in rest {
            match Setting::parse(word) {
                None if word.eq_ignore_ascii_case("where") => is_setting = false,
                None if word.eq_ignore_ascii_case("set") => is_setting = verb != Verb::Add,
                None if let Ok(modify) = choose(word, MODIFIERS) => modify(&mut query),
                None if is_setting => bail!("{word:?} is not Key=value"),
                None => query.add_condition(entity, verb, Setting::new("Names", word))?,
                Some(setting) if is_setting => query.settings.push(setting),
                Some(setting) => query.add_condition(entity, verb, setting)?,
            }
        }
        ensure!(verb != Verb::Change || query.has_condition, "say which to change, as in: {first} where name=NAME");
        Ok((entity, query))
    }

    fn add_condition(&mut self, entity: Entity, verb: Verb, setting: Setting) -> Result<()> {
        let own_names: fn(&mut Self) -> &mut Wanted = match entity {
            Entity::Account | Entity::Association => |it| &mut it.accounts,
            Entity::User | Entity::Coordinator => |it| &mut it.users,
            Entity::Qos | Entity::Tres => |it| &mut it.qos,
            Entity::Cluster => |it| &mut it.clusters,
        };
        let known = if verb == Verb::Add { &CONDITIONS[..NAMING_CONDITIONS] } else { CONDITIONS };
        match find(&setting.key, known.iter().copied().chain([("Names", own_names)])) {
            Ok(wanted) => {
                ensure!(setting.operator == Operator::Set, "{setting} is no condition; put `set` before a change");
                wanted(self).get_or_insert_default().extend(setting.list().map(String::from));
                self.has_condition |= !"format".starts_with(&setting.key.to_lowercase());
            }
            Err(_) if verb == Verb::Add => self.settings.push(setting),
            Err(error) if verb == Verb::Change => return Err(error.context("before `set` come only conditions")),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// A condition that a command does not heed would widen what it changes.
    pub fn require_only(&mut self, heeded: &str) -> Result<()> {
        for (names, wanted) in CONDITIONS {
            let name = rota_dialects::accounting::first_name(names);
            let is_heeded = heeded.split(' ').any(|it| it == name);
            ensure!(
                is_heeded || wanted(self).is_none(),
                "{name} selects nothing here; use Names, {}",
                heeded.replace(' ', ", ")
            );
        }
        Ok(())
    }

    /// Tries each setting on a spare record, and drops with a warning those that rota has no use for.
    pub fn check_settings(&mut self, mut apply: impl FnMut(&Setting) -> Result<()>) -> Result<()> {
        for setting in std::mem::take(&mut self.settings) {
            match apply(&setting) {
                Ok(()) => self.settings.push(setting),
                Err(error) if matches!(error.downcast_ref(), Some(Lack::Harmless(_))) => {
                    console::warn(format_args!("{error:#}"));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Removes a setting that the command itself handles.
    pub fn take_setting(&mut self, key: &str) -> Option<String> {
        self.settings.extract_if(.., |it| it.key.eq_ignore_ascii_case(key)).last().map(|it| it.value)
    }

    /// The least that holds all that it can select, and the accounts that its settings name.
    pub fn excerpt(&self, with_members: bool) -> Excerpt {
        let is_account = |key: &str| ["par", "def"].iter().any(|start| key.to_lowercase().starts_with(start));
        let in_settings = self.settings.iter().filter(|it| is_account(&it.key)).flat_map(|it| items(&it.value));
        let accounts = spellings(self.accounts.iter().flatten().map(String::as_str).chain(in_settings));
        let named = Excerpt { accounts, with_subaccounts: self.with_subaccounts, ..Excerpt::default() };
        match (&self.users, &self.accounts) {
            (Some(users), _) if !users.is_empty() => Excerpt { users: users.clone(), ..named },
            (_, Some(_)) => Excerpt { with_members, ..named },
            _ => Excerpt { all_users: with_members, ..everything() },
        }
    }

    pub fn is_for(&self, cluster: &str) -> bool {
        admits(&self.clusters, cluster) || admits(&self.clusters, "all")
    }
}

/// In any letter case.
pub fn admits(wanted: &Wanted, name: &str) -> bool {
    let names_it = |names: &Vec<String>| names.iter().any(|it| it.to_lowercase() == name.to_lowercase());
    wanted.as_ref().is_none_or(|names| names_it(names) || (names.is_empty() && name.is_empty()))
}

pub fn required<'a>(wanted: &'a Wanted, advice: &'static str) -> Result<&'a [String]> {
    wanted.as_deref().filter(|names| !names.is_empty()).context(advice)
}

impl Session {
    /// The cluster's name, which a change must name if it names any.
    pub(super) fn cluster_name(&self, query: &Query) -> Result<String> {
        let name = self.cluster.config()?.name;
        let named = query.clusters.clone().unwrap_or_default().join(", ");
        ensure!(query.is_for(&name), "there is no cluster {named:?}; this one is {name}");
        Ok(name)
    }
}
