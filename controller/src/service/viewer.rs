//! What the holder of a key to the web page may see. It is what any user sees, even for an administrator's key.

use std::sync::Arc;

use rota_model::{Caller, Event, Explanation, JobRef, Moment, Node};
use rota_state::State;
use tokio::time::timeout;

use super::cluster::READY_PATIENCE;
use super::privacy::Privacy;
use super::search::{Found, Search};
use super::{Service, lookup, tokens};
use crate::error::{Error, Result};
use crate::replica::Replica;

/// A verified key, and the view of the state from which it is answered. Its methods read the disk, so call them within
/// `readers::run`.
pub struct Viewer {
    pub state: Arc<State>,
    /// There is no quorum, so the state is this controller's own copy.
    pub is_stale: bool,
    pub(super) caller: Caller,
    replica: Arc<Replica>,
}

impl Service {
    pub async fn viewer(&self, key: &str) -> Result<Viewer> {
        let current = match self.leader() {
            Some(_) => timeout(READY_PATIENCE, self.consensus.read()).await.ok().and_then(Result::ok),
            None => None,
        };
        let is_stale = current.is_none();
        let state = current.unwrap_or_else(|| self.local_state());
        match tokens::web_caller(&state, key) {
            Ok(caller) => Ok(Viewer { state, is_stale, caller, replica: self.consensus.replica.clone() }),
            // The key may be newer than this copy.
            Err(_) if is_stale => Err(Error::unavailable("no quorum")),
            Err(refusal) => Err(refusal),
        }
    }
}

impl Viewer {
    pub fn user_name(&self) -> &str {
        &self.caller.user.name
    }

    /// The latest come first.
    pub fn latest_events(&self, count: usize) -> Result<Vec<Event>> {
        let journal = self.state.journal();
        let last_page = journal.archived().saturating_sub(1)..journal.archived();
        let earlier = self.replica.history.pages(last_page, false).next().transpose()?;
        let earlier = earlier.iter().flat_map(|page| &page.events).map(Arc::as_ref);
        let events = journal.recent().rev().chain(earlier.rev());
        Ok(events.filter(|event| event.is_public() && self.privacy().shows_event(event)).take(count).cloned().collect())
    }

    pub fn search_jobs(&self, search: &Search) -> Result<Found> {
        Ok(search.run(self.privacy(), &self.replica.history)?)
    }

    pub fn nodes(&self) -> Vec<Node> {
        self.privacy().nodes(self.state.show_nodes(Moment::now())).nodes
    }

    fn privacy(&self) -> Privacy<'_> {
        Privacy { state: &self.state, caller: &self.caller }
    }

    pub fn explain(&self, reference: &JobRef) -> Result<Explanation> {
        lookup::explain(&self.state, &self.replica, &self.caller, reference)
    }
}
