//! Keeps this controller's latest forecast. One is made only when a reader asks, and never by the leader's loop.

use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rota_model::{JobId, Moment};
use rota_scheduler::Forecast;
use rota_state::State;

/// A forecast serves for so many times as long as it took. So forecasts take a tenth of a core, unless readers ask for
/// jobs that are newer.
const REUSE: u32 = 10;
/// No listing waits for a forecast that takes longer, while there is one that is not too old.
const QUICK: Duration = Duration::from_millis(5);
const TOO_OLD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Forecasts {
    latest: Mutex<Option<Made>>,
    /// Held while one is made, so that readers who come meanwhile share it.
    making: Mutex<()>,
}

#[derive(Clone)]
struct Made {
    forecast: Arc<Forecast>,
    ended: Instant,
    took: Duration,
}

impl Made {
    fn is_fresh(&self) -> bool {
        self.ended.elapsed() < self.took * REUSE
    }
}

impl Forecasts {
    /// A fresh one that has this submission. It may block for about a second.
    pub fn with(&self, state: &State, submission: JobId) -> Arc<Forecast> {
        let usable = || self.latest().filter(|made| made.is_fresh() && made.forecast.knows(submission));
        if let Some(made) = usable() {
            return made.forecast;
        }
        let _making = self.making.lock().unwrap_or_else(PoisonError::into_inner);
        usable().map_or_else(|| self.make(state), |made| made.forecast)
    }

    /// One that may lack the latest jobs, if the queue is long. The next is then made in the background.
    pub fn at_hand(self: &Arc<Self>, state: &Arc<State>) -> Arc<Forecast> {
        let Some(made) = self.latest().filter(|made| made.took > QUICK && made.ended.elapsed() < TOO_OLD) else {
            return self.with(state, state.header().last_job_id);
        };
        self.renew_in_background(state);
        made.forecast
    }

    /// For a reader who will soon ask again, and would rather have none than wait.
    pub fn if_ready(self: &Arc<Self>, state: &Arc<State>) -> Option<Arc<Forecast>> {
        self.renew_in_background(state);
        self.latest().filter(|made| made.is_fresh() || made.ended.elapsed() < TOO_OLD).map(|made| made.forecast)
    }

    fn renew_in_background(self: &Arc<Self>, state: &Arc<State>) {
        if !self.latest().is_some_and(|made| made.is_fresh()) && self.making.try_lock().is_ok() {
            let (forecasts, state) = (self.clone(), state.clone());
            // Without a thread, the old one serves a little longer.
            let _ = thread::Builder::new().spawn(move || forecasts.with(&state, JobId::MIN));
        }
    }

    fn latest(&self) -> Option<Made> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn make(&self, state: &State) -> Arc<Forecast> {
        let began = Instant::now();
        let forecast = Arc::new(Forecast::new(state, Moment::now()));
        let made = Made { forecast: forecast.clone(), ended: Instant::now(), took: began.elapsed() };
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = Some(made);
        forecast
    }
}
