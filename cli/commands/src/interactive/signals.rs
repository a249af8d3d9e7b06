//! The signals that a command takes while it has a job or a step to look after.

use anyhow::{Result, bail};
use nix::sys::signal::Signal::{self, *};
use tokio::signal::unix::{self, SignalKind};

const CAUGHT: [Signal; 7] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGWINCH];

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn catch() -> Result<Self> {
        // A command under `nohup` is meant to outlast its terminal.
        let caught = CAUGHT.into_iter().filter(|&signal| signal != SIGHUP || !rota_system::process::is_ignored(signal));
        let listen = |signal| Ok((signal, unix::signal(SignalKind::from_raw(signal as i32))?));
        Ok(Self(caught.map(listen).collect::<Result<_>>()?))
    }

    pub async fn next(&mut self) -> Signal {
        let each = self.0.iter_mut().map(|(signal, events)| Box::pin(async { events.recv().await.map(|()| *signal) }));
        futures::future::select_all(each).await.0.unwrap_or(SIGTERM)
    }

    /// Gives `work` up at a signal that asks the command to end.
    pub async fn unless_interrupted<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                result = &mut work => return result,
                signal = self.next() => if let SIGINT | SIGTERM | SIGHUP | SIGQUIT = signal {
                    bail!("interrupted by {signal}");
                }
            }
        }
    }
}
