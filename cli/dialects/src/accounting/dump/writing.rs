//! Writes a directory as a dump.

use rota_model::Config;
use rota_model::policy::{Account, AdminLevel, Directory, Entitlement, FULL_USAGE, Limits, Membership, OTHERS, Qos};
use rota_model::policy::{ROOT_ACCOUNT, Shares, UserRecord};

use crate::accounting::limits::{Measure, distinct_keys};
use crate::accounting::settings::{ADMIN_LEVELS, PARENT_SHARES, write_flags, write_qos_list};
use crate::accounting::{first_name, tree};
use crate::config::PREEMPT_MODES;
use crate::spelling::word_for;
use crate::time::slurm_clock;

const HEADING: &str = "# The QOS, accounts and users of a cluster. `sacctmgr load FILE` reads them back.\n";

pub fn write(directory: &Directory, config: &Config) -> String {
    let root = directory.account(ROOT_ACCOUNT).cloned().unwrap_or_else(|| Account::named(ROOT_ACCOUNT));
    let mut lines: Vec<_> = directory.all_qos().map(|it| qos(it, config)).collect();
    lines.push(Line::new("Cluster", &config.name).association(&root.entitlement, config));
    for (parent, depth) in tree::subtree(directory, root) {
        let implicit = (depth == 0 && directory.user("root").is_none()).then(tree::implicit_root);
        let users = implicit.iter().chain(directory.members(&parent.name));
        let members = users.flat_map(|it| it.memberships_of(&parent.name).iter().map(move |of| member(it, of, config)));
        let below: Vec<_> = members.chain(directory.children(&parent.name).map(|it| account(it, config))).collect();
        lines.extend((!below.is_empty()).then(|| Line::new("Parent", &parent.name)));
        lines.extend(below);
    }
    lines.into_iter().fold(HEADING.into(), |text, line| text + &line.0 + "\n")
}

/// Slurm has no words for an open account, for values that hold for all others, or for a user's own limits.
pub fn has_more_than_a_dump_holds(directory: &Directory) -> bool {
    directory.accounts().any(|it| it.is_open || *it.name == *OTHERS)
        || directory.users().any(|it| it.memberships.is_empty() || it.entitlement != Entitlement::default())
}

fn account(account: &Account, config: &Config) -> Line {
    Line::new("Account", &account.name)
        .text("Description", &account.description)
        .text("Organization", &account.organization)
        .association(&account.entitlement, config)
}

fn member(user: &UserRecord, membership: &Membership, config: &Config) -> Line {
    let level = if user.admin_level == AdminLevel::None { "" } else { word_for(user.admin_level, ADMIN_LEVELS) };
    Line::new("User", &user.name)
        .text("Partition", membership.partition.as_deref().unwrap_or_default())
        .text("DefaultAccount", tree::default_account(user))
        .text("AdminLevel", level)
        .text("Coordinator", &user.coordinates.join(","))
        .association(&membership.entitlement, config)
}

fn qos(qos: &Qos, config: &Config) -> Line {
    let factor = (qos.usage_factor != FULL_USAGE).then(|| f64::from(qos.usage_factor) / f64::from(FULL_USAGE));
    Line::new("QOS", &qos.name)
        .text("Description", &qos.description)
        .text("Flags", &write_flags(qos))
        .number("GraceTime", qos.preemption.grace.map(|time| time.0))
        .limits(&qos.limits, config)
        .text("Preempt", &Vec::from_iter(qos.preempts.iter().cloned()).join(","))
        .text("PreemptMode", qos.preemption.mode.map_or("", |mode| word_for(mode, PREEMPT_MODES)))
        .text("PreemptExemptTime", &qos.preemption.min_run.map(slurm_clock).unwrap_or_default())
        .number("Priority", (qos.priority > 0).then_some(qos.priority))
        .number("UsageFactor", factor)
}

struct Line(String);

impl Line {
    fn new(kind: &str, name: &str) -> Self {
        Self(format!("{kind} - '{name}'"))
    }

    /// The format has no escapes, and a quote before a colon ends the text. So that quote becomes a typographic one.
    fn text(self, key: &str, text: &str) -> Self {
        let is_last = |at: usize| text[at + 1..].trim_start().starts_with(':');
        let safe: String =
            text.char_indices().map(|(at, it)| if it == '\'' && is_last(at) { '’' } else { it }).collect();
        self.number(key, (!text.is_empty()).then(|| format!("'{safe}'")))
    }

    fn number(self, key: &str, value: Option<impl std::fmt::Display>) -> Self {
        match value {
            Some(value) => Self(format!("{}:{key}={value}", self.0)),
            None => self,
        }
    }

    fn association(self, it: &Entitlement, config: &Config) -> Self {
        let shares = it.shares.unwrap_or_default();
        self.text("DefaultQOS", it.default_qos.as_deref().unwrap_or_default())
            .number("Fairshare", Some(if shares == Shares::Parent { PARENT_SHARES } else { shares.weight() }))
            .limits(&it.limits, config)
            .number("Priority", it.priority)
            // No name at all would read back as the list of the account above.
            .text("QOS", &if it.qos.replaces && it.qos.added.is_empty() { ",".into() } else { write_qos_list(&it.qos) })
    }

    fn limits(self, limits: &Limits, config: &Config) -> Self {
        distinct_keys().fold(self, |line, key| {
            let value = key.amounts(limits).next().map(|(_, amount)| match key.measure {
                Measure::Time => amount.div_ceil(60).to_string(),
                Measure::JobMinutes => amount.to_string(),
                _ => key.show(limits, config),
            });
            line.number(first_name(key.names), value)
        })
    }
}
