//! Fair Tree: the factor of fair-share, for a site that has weights.
//!
//! Siblings are sorted by their shares over their use. Each gets a stretch of its parent's part of the scale from 1 to 0,
//! as long as its number of users. So every user of an account is ahead of all those of a sibling that has had more.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use rota_model::policy::{OTHERS, Person, ROOT_ACCOUNT, Shares, Standing};
use rota_model::{AccountName, Moment};
use rota_state::{Class, Payer, State};

use crate::memo::Memo;

/// It works out only the accounts that it is asked about.
pub struct FairTree<'a> {
    state: &'a State,
    now: Moment,
    /// Those who have jobs waiting, by their declared account. The directory does not list those of a group, those of an
    /// open account, or those without one.
    waiting: OnceCell<BTreeMap<Option<&'a AccountName>, BTreeMap<&'a str, &'a Class>>>,
    contests: RefCell<BTreeMap<AccountName, Arc<Contest>>>,
    memo: Option<&'a Memo>,
}

/// Those who compete directly under one account.
pub type Contest = BTreeMap<Payer, Contender>;

pub struct Contender {
    /// `None` for an account.
    user: Option<String>,
    shares: Shares,
    usage_ms: u64,
    users: u64,
    part_of_shares: f64,
    part_of_usage: f64,
    /// Where its stretch begins and how long it is, as parts of its parent's.
    ahead: f64,
    length: f64,
}

impl Contender {
    fn merit(&self) -> f64 {
        match self.shares {
            Shares::Last => 0.0,
            Shares::Weight(weight) if self.usage_ms > 0 => f64::from(weight) / self.usage_ms as f64,
            Shares::Weight(_) | Shares::Parent => f64::INFINITY,
        }
    }
}

impl<'a> FairTree<'a> {
    pub fn new(state: &'a State, now: Moment, memo: Option<&'a Memo>) -> Self {
        Self { state, now, waiting: OnceCell::new(), contests: RefCell::default(), memo }
    }

    pub fn factor(&self, class: &Class) -> f64 {
        let account = self.state.rulebook().declared_account(class);
        self.factor_of(account, &payer_of(account, class))
    }

    fn factor_of(&self, account: Option<&AccountName>, user: &Payer) -> f64 {
        let (mut top, mut length, mut parent) = (1.0, 1.0, AccountName::from(ROOT_ACCOUNT));
        for payer in self.path(account).into_iter().map(Payer::Account).chain([user.clone()]) {
            // One who is not listed has no job that could start, and is shown in the middle.
            let (ahead, own) = self.stretch(&parent, &payer).unwrap_or((0.5, 0.0));
            (top, length) = (top - ahead * length, own * length);
            if let Payer::Account(name) = payer {
                parent = name;
            }
        }
        top
    }

    /// An earlier pass's contest serves, unless the payer had no part in it yet.
    fn stretch(&self, parent: &AccountName, payer: &Payer) -> Option<(f64, f64)> {
        let within = |contest: Arc<Contest>| contest.get(payer).map(|it| (it.ahead, it.length));
        let earlier = self.memo.and_then(|memo| memo.contests().get(parent).cloned());
        earlier.and_then(within).filter(|&(_, length)| length > 0.0).or_else(|| {
            let contest = self.contest(parent);
            if let Some(memo) = self.memo {
                memo.contests().insert(parent.clone(), contest.clone());
            }
            within(contest)
        })
    }

    /// The accounts that compete, from the top down to this one.
    fn path(&self, account: Option<&AccountName>) -> Vec<AccountName> {
        let lineage = account.into_iter().flat_map(|name| self.state.directory().lineage(name));
        let mut path: Vec<_> = lineage.map(|it| it.name.clone()).filter(|name| self.competes(name)).collect();
        path.reverse();
        path
    }

    fn competes(&self, account: &str) -> bool {
        account != ROOT_ACCOUNT && self.state.directory().shares_of_account(account) != Shares::Parent
    }

    fn contest(&self, parent: &AccountName) -> Arc<Contest> {
        let settle = || {
            let mut contest = Contest::new();
            self.enter_all_of(parent, &mut contest);
            divide(&mut contest);
            Arc::new(contest)
        };
        self.contests.borrow_mut().entry(parent.clone()).or_insert_with(settle).clone()
    }

    fn enter_all_of(&self, account: &AccountName, contest: &mut Contest) {
        let directory = self.state.directory();
        for (payer, person) in self.users_of(account) {
            let within = matches!(payer, Payer::Member(..)).then_some(account.as_str());
            let contender = self.contender(&payer, Some(person.name), directory.shares_of_user(person, within), 1);
            contest.insert(payer, contender);
        }
        for child in directory.children(account).map(|child| &child.name) {
            if self.competes(child) {
                let (payer, shares) = (Payer::Account(child.clone()), directory.shares_of_account(child));
                let users = directory.size(child).max(self.state.queued(&payer).min(1));
                contest.insert(payer.clone(), self.contender(&payer, None, shares, users));
            } else {
                self.enter_all_of(child, contest);
            }
        }
    }

    fn users_of(&self, account: &AccountName) -> BTreeMap<Payer, Person<'a>> {
        let directory = self.state.directory();
        let is_root = **account == *ROOT_ACCOUNT;
        let listed = directory.members(account).map(|user| user.name.as_str()).filter(|name| *name != OTHERS);
        // An administrator's jobs go to the root if they have no account, so that user has a share there.
        let listed = listed.chain((is_root && directory.has_accounts()).then_some("root"));
        let listed = listed.map(|name| (Payer::member(account, name), Person { name, groups: &[] }));
        let keys = [Some(account)].into_iter().chain(is_root.then_some(None));
        let waiting = keys.filter_map(|key| self.waiting_in(key));
        listed.chain(waiting.flatten()).collect()
    }

    fn waiting_in(&self, account: Option<&AccountName>) -> Option<Vec<(Payer, Person<'a>)>> {
        let classes =
            self.waiting().get(&account.and_then(|name| self.state.directory().account(name)).map(|it| &it.name))?;
        Some(classes.values().map(|class| (payer_of(account, class), class.owner())).collect())
    }

    fn waiting(&self) -> &BTreeMap<Option<&'a AccountName>, BTreeMap<&'a str, &'a Class>> {
        self.waiting.get_or_init(|| {
            let mut waiting = BTreeMap::<_, BTreeMap<_, _>>::new();
            for (class, _) in self.state.queues() {
                let account = self.state.rulebook().declared_account(class);
                waiting.entry(account).or_default().insert(class.user.name.as_str(), &**class);
            }
            waiting
        })
    }

    fn contender(&self, payer: &Payer, user: Option<&str>, shares: Shares, users: u64) -> Contender {
        let (user, usage_ms) = (user.map(String::from), self.usage_ms(payer));
        Contender { user, shares, usage_ms, users, part_of_shares: 0.0, part_of_usage: 0.0, ahead: 0.0, length: 0.0 }
    }

    fn usage_ms(&self, payer: &Payer) -> u64 {
        let running = self.state.load(payer).map_or(0, |load| load.use_so_far(self.now));
        self.state.past_use(payer, self.now).saturating_add(running.try_into().unwrap_or(u64::MAX))
    }

    /// Adds the account, its users, and then the accounts below it.
    fn list(&self, account: &AccountName, depth: u32, rows: &mut Vec<Standing>) {
        let (directory, root) = (self.state.directory(), AccountName::from(ROOT_ACCOUNT));
        let mut path = self.path(Some(account));
        let inner = self.contest(path.last().unwrap_or(&root));
        if directory.has_accounts() {
            let payer = Payer::Account(account.clone());
            path.pop();
            let outer = self.contest(path.last().unwrap_or(&root));
            let whole = self.contender(&payer, None, directory.shares_of_account(account), 0);
            let whole = Contender { part_of_shares: 1.0, part_of_usage: 1.0, ..whole };
            rows.push(self.standing(Some(account), &payer, outer.get(&payer).unwrap_or(&whole), depth));
        }
        for payer in self.users_of(account).into_keys() {
            let within = matches!(payer, Payer::Member(..)).then_some(account);
            let fair_share = Some(self.factor_of(within, &payer));
            rows.push(Standing { fair_share, ..self.standing(within, &payer, &inner[&payer], depth) });
        }
        directory.children(account).for_each(|child| self.list(&child.name, depth + 1, rows));
    }

    fn standing(&self, account: Option<&AccountName>, payer: &Payer, contender: &Contender, depth: u32) -> Standing {
        Standing {
            account: account.cloned(),
            user: contender.user.clone(),
            depth,
            shares: contender.shares,
            usage: contender.usage_ms / 1000,
            part_of_shares: contender.part_of_shares,
            part_of_usage: contender.part_of_usage,
            fair_share: None,
            running: self.state.load(payer).map(|load| load.held.clone()).unwrap_or_default(),
            queued: self.state.queued(payer),
            spent: self.state.spent(payer, self.now).map(|milliseconds| milliseconds / 60_000),
        }
    }
}

/// From the root down.
pub fn standings(state: &State, now: Moment) -> Vec<Standing> {
    let mut rows = Vec::new();
    FairTree::new(state, now, None).list(&ROOT_ACCOUNT.into(), 0, &mut rows);
    rows
}

fn payer_of(account: Option<&AccountName>, class: &Class) -> Payer {
    account.map_or(Payer::User(class.user.uid), |account| Payer::member(account, &class.user.name))
}

/// Gives each its parts. Those who tie begin at the same point.
fn divide(contest: &mut Contest) {
    let sum = |of: fn(&Contender) -> f64| contest.values().map(of).sum::<f64>().max(1.0);
    let shares = sum(|it| it.shares.weight().into());
    let (usage, users) = (sum(|it| it.usage_ms as f64), sum(|it| it.users as f64));
    let mut best_first: Vec<_> = contest.values_mut().collect();
    best_first.sort_by(|a, b| b.merit().total_cmp(&a.merit()));
    let mut users_ahead = 0;
    for tied in best_first.chunk_by_mut(|a, b| a.merit() == b.merit()) {
        let ahead = users_ahead as f64 / users;
        for contender in tied {
            contender.part_of_shares = f64::from(contender.shares.weight()) / shares;
            contender.part_of_usage = contender.usage_ms as f64 / usage;
            (contender.ahead, contender.length) = (ahead, contender.users as f64 / users);
            users_ahead += contender.users;
        }
    }
}
