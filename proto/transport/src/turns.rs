//! Keeps a crowd of tasks from holding up the rest of the runtime.

use std::sync::Arc;
use std::task::Poll;

use tokio::sync::Mutex;

/// Of the tasks that share these, one computes at a time. The runtime serves tasks in order, so thousands that are
/// ready at once would otherwise delay every call and heartbeat for seconds.
#[derive(Clone, Default)]
pub struct Turns(Arc<Mutex<()>>);

impl Turns {
    /// `work` has no turn while it waits, so a slow peer delays no other.
    pub async fn take<T>(self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            let turn = self.0.lock().await;
            if let Poll::Ready(done) = futures::poll!(&mut work) {
                return done;
            }
            drop(turn);
            futures::pending!();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn a_task_has_the_turn_only_while_it_computes() {
        let (turns, (wake, woken)) = (Turns::default(), oneshot::channel::<()>());
        let other_can_run = || turns.clone().take(async {}).now_or_never().is_some();
        let mut task = Box::pin(turns.clone().take(woken.map(|_| other_can_run())));
        assert!(futures::poll!(&mut task).is_pending());
        assert!(other_can_run());
        drop(wake);
        assert!(!task.await);
    }
}
