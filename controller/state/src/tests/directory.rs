//! Changes to accounts, users and QOS, and the bounds on the queue that follow from them.

use rota_model::policy::{Account, Edit, Entitlement, Membership, Record, Shares, UserRecord};
use rota_model::{Config, JobSpec, Refusal, Uid};

use super::commands::*;
use super::restored;
use crate::command::{Action, ApplyConfig, QueueBound, Submit};
use crate::{Payer, Refused, State};

fn account(name: &str, parent: Option<&str>) -> Record {
    Record::Account(Account { parent: parent.map(Into::into), ..Account::named(name) })
}

fn member(name: &str, account: &str) -> Record {
    Record::User(UserRecord { memberships: vec![Membership::of(account)], ..UserRecord::named(name) })
}

fn with_a_lab() -> State {
    let mut state = founded();
    let records = [account("science", None), account("lab", Some("science")), member("alice", "lab")];
    run(&mut state, change_directory(records.map(Edit::Add).into())).unwrap();
    state
}

fn for_the_lab(state: &State, jobs: usize) -> Submit {
    submission(state, 1000, vec![JobSpec { account: Some("lab".into()), ..JobSpec::default() }; jobs])
}

#[test]
fn a_bad_edit_is_named_and_changes_nothing() {
    let mut state = with_a_lab();
    let submit = Action::Submit(for_the_lab(&state, 2));
    run(&mut state, submit).unwrap();
    let before = state.directory().clone();
    let bad = [
        vec![Edit::Add(member("bob", "nowhere"))],
        vec![Edit::Replace { before: account("science", None), after: account("science", Some("lab")) }],
        vec![Edit::Remove(account("science", None))],
        vec![Edit::Remove(member("alice", "lab")), Edit::Remove(account("lab", Some("science")))],
        vec![Edit::Add(member("alice", "science"))],
    ];
    let refusals = bad.map(|mut edits| {
        edits.insert(0, Edit::Add(account("sound", None)));
        Refusal::from(run(&mut state, change_directory(edits)).unwrap_err()).message
    });
    let expected = [
        "user bob: there is no account \"nowhere\"",
        "account science: it would be below itself",
        "account science: account lab is still below it",
        "account lab has 2 jobs waiting or running; cancel them, or let them end",
        "user alice has changed meanwhile; look at it again",
    ];
    assert_eq!((refusals, state.directory()), (expected.map(String::from), &before));
}

#[test]
fn adding_one_of_many_users_costs_what_adding_one_of_few_does() {
    let bytes = |users: u32| {
        let mut state = with_a_lab();
        let many = (0..users).map(|number| Edit::Add(member(&format!("user{number}"), "lab")));
        run(&mut state, change_directory(many.collect())).unwrap();
        let (_view, one_more) = (state.clone(), change_directory(vec![Edit::Add(member("user5x", "lab"))]));
        allocation_counter::measure(|| drop(run(&mut state, one_more).unwrap())).bytes_total
    };
    let [few, many] = [500, 50_000].map(bytes);
    assert!(many < 2 * few, "{few} bytes, then {many}");
}

#[test]
fn two_controllers_that_admit_at_once_cannot_both_fill_the_last_places() {
    let mut state = with_a_lab();
    let bounds = vec![QueueBound { payer: Payer::Account("science".into()), more: 2, limit: 3 }];
    let submit = Action::Submit(Submit { bounds, ..for_the_lab(&state, 2) });
    run(&mut state, submit.clone()).unwrap();
    // As on a new leader that has only a snapshot.
    let second = run(&mut restored(&state), submit);
    assert!(matches!(second, Err(Refused::TooManyQueued { queued: 2, .. })), "{second:?}");
}

#[test]
fn a_change_to_the_directory_voids_only_an_admission_by_a_stale_view() {
    let mut state = with_a_lab();
    let submit = for_the_lab(&state, 1);
    run(&mut state, change_directory(vec![Edit::Add(member("bob", "lab"))])).unwrap();
    assert_eq!(run(&mut state, Action::Submit(submit.clone())), Err(Refused::ChangedDuringSubmission));
    let current = Action::Submit(Submit { was_current: true, ..submit });
    run(&mut state, current.clone()).unwrap();
    run(&mut state, apply_config(config(8))).unwrap();
    assert_eq!(run(&mut state, current), Err(Refused::ChangedDuringSubmission));
}

#[test]
fn one_user_cannot_fill_the_queue_for_everyone() {
    let (mut state, mut config) = (founded(), config(4));
    config.settings.max_jobs = Some(200);
    run(&mut state, apply_config(config)).unwrap();
    let mut submit = |uid, jobs| {
        let mut action = Action::Submit(submission(&state, uid, vec![JobSpec::default(); jobs]));
        state.prepare(&mut action, state.now()).unwrap();
        run(&mut state, action).is_ok()
    };
    assert_eq!([submit(1000, 180), submit(1000, 1), submit(1001, 2)], [true, false, true]);
    assert_eq!(state.queued(&Payer::User(Uid(1001))), 2);
}

#[test]
fn a_configuration_may_leave_the_directory_alone_and_an_earlier_one_has_its_own() {
    let mut state = with_a_lab();
    let (before, revision) = (state.directory().clone(), state.header().config_revision);
    let change =
        ApplyConfig { keeps_directory: true, if_revision: Some(1), ..ApplyConfig::new("root", config(8).into()) };
    run(&mut state, Action::ApplyConfig(change)).unwrap();
    assert_eq!(state.directory(), &before);
    run(&mut state, apply_config(config(4))).unwrap();
    assert!(state.directory().is_empty());
    assert_eq!(state.config_at(revision).unwrap().directory, before);
}

#[test]
fn accounts_of_the_last_release_can_be_edited_once_the_level_is_raised() {
    let lab = Account {
        entitlement: Entitlement { shares: Some(Shares::Weight(2)), ..Default::default() },
        ..Account::named("lab")
    };
    let directory = [Record::Account(lab), member("alice", "lab")].into_iter().collect();
    let mut state = founded_at(2);
    run(&mut state, apply_config(Config { directory, ..config(4) })).unwrap();
    let removal = change_directory(vec![Edit::Remove(member("alice", "lab"))]);
    assert_eq!(run(&mut state, removal.clone()), Err(Refused::UnknownCommand));
    run(&mut state, Action::RaiseLevel(3)).unwrap();
    run(&mut state, removal).unwrap();
    let directory = restored(&state).directory().clone();
    assert_eq!((directory.users().count(), directory.shares_of_account("lab")), (0, Shares::Weight(2)));
}
