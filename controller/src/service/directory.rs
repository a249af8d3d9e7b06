//! The calls about accounts, users and QOS.

use std::collections::BTreeSet;

use prost::Message;
use rota_model::Moment;
use rota_model::policy::{Directory, OTHERS, Standing};
use rota_proto::convert::read;
use rota_proto::{ChangeDirectoryRequest, ListDirectoryRequest, NEW_LEVEL};
use rota_state::command::{Action, ChangeDirectory};

use super::delegation::check_may_make;
use super::privacy::Privacy;
use super::{Claim, MAX_FILTER_BYTES, Service, check_size};
use crate::error::Result;
use crate::readers;

impl Service {
    pub async fn list_directory(&self, claim: &Claim, request: ListDirectoryRequest) -> Result<Directory> {
        let state = self.consensus.read().await?;
        let caller = self.reader(claim).await?;
        check_size(request.encoded_len(), MAX_FILTER_BYTES)?;
        readers::run(move || {
            Ok(Privacy { state: &state, caller: &caller }
                .directory(select(state.directory(), &request), &request.users))
        })
        .await
    }

    pub async fn change_directory(&self, claim: &Claim, request: ChangeDirectoryRequest) -> Result {
        let caller = self.current_user(claim).await?;
        let state = self.local_state();
        state.require_level(NEW_LEVEL, "changing accounts, users or QOS one at a time")?;
        let change = ChangeDirectory {
            by: caller.user.name.clone(),
            edits: read(request.edits)?,
            resets: read(request.resets)?,
        };
        check_may_make(state.directory(), &caller, &change)?;
        self.commit(&caller, Action::ChangeDirectory(change)).await
    }

    pub async fn standings(&self, claim: &Claim) -> Result<Vec<Standing>> {
        let state = self.consensus.read().await?;
        let caller = self.reader(claim).await?;
        let privacy = move || {
            Privacy { state: &state, caller: &caller }.standings(rota_scheduler::standings(&state, Moment::now()))
        };
        readers::run(move || Ok(privacy())).await
    }
}

fn select(all: &Directory, request: &ListDirectoryRequest) -> Directory {
    if request.all_users && request.all_accounts {
        return all.clone();
    }
    let mut accounts: BTreeSet<&str> = request.accounts.iter().map(String::as_str).collect();
    if request.all_accounts {
        accounts.extend(all.accounts().map(|account| account.name.as_str()));
    }
    let mut unopened = if request.with_subaccounts { Vec::from_iter(accounts.clone()) } else { Vec::new() };
    while let Some(parent) = unopened.pop() {
        unopened.extend(all.children(parent).map(|child| child.name.as_str()).filter(|name| accounts.insert(name)));
    }
    let mut users: Vec<_> = request.users.iter().filter_map(|name| all.user(name)).chain(all.user(OTHERS)).collect();
    if request.all_users {
        users.extend(all.users());
    } else if request.with_members {
        users.extend(accounts.iter().flat_map(|name| all.members(name).chain(all.coordinators(name))));
    }
    all.excerpt(users, accounts.into_iter().chain([OTHERS]))
}
