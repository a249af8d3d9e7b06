//! The page's charts: samples of use and of the queue, kept in memory for a day.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rota_model::Moment;
use rota_state::State;
use serde::Serialize;

use crate::service::Service;

const INTERVAL_SECONDS: u64 = 5;
const KEPT: usize = (86_400 / INTERVAL_SECONDS) as usize;
const POINTS_PER_CHART: usize = 240;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Sample {
    #[serde(rename = "time")]
    time_ms: u64,
    pending: u64,
    running: u64,
    /// What is allocated, and what there is.
    cpus: [u64; 2],
    memory: [u64; 2],
    gpus: [u64; 2],
}

impl Sample {
    pub fn of(state: &State) -> Self {
        let (pending, running) = state.census();
        let mut sample = Self { time_ms: Moment::now().as_millis(), pending, running, ..Self::default() };
        let add = |[used, all]: [u64; 2], more: [u64; 2]| [used.saturating_add(more[0]), all.saturating_add(more[1])];
        for node in state.ledger().nodes() {
            sample.cpus = add(sample.cpus, [node.used.cpus, node.size.cpus]);
            sample.memory = add(sample.memory, [node.used.memory.0, node.size.memory.0]);
            sample.gpus = add(sample.gpus, [node.used_gpus.len() as u64, node.shape.gpus.len() as u64]);
        }
        sample
    }
}

#[derive(Default)]
pub struct Samples(Mutex<VecDeque<Sample>>);

impl Samples {
    pub async fn collect(&self, service: &Service) -> Infallible {
        loop {
            let state = service.local_state();
            if let Ok(Some(sample)) = crate::blocking::run(move || state.is_founded().then(|| Sample::of(&state))).await
            {
                let mut samples = self.0.lock().unwrap_or_else(PoisonError::into_inner);
                samples.truncate(KEPT - 1);
                samples.push_front(sample);
            }
            tokio::time::sleep(Duration::from_secs(INTERVAL_SECONDS)).await;
        }
    }

    /// Oldest first. Of several that share a point, the one with the longest queue stands for all.
    pub fn of_last(&self, seconds: u64) -> Vec<Sample> {
        let samples = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut wanted: Vec<_> = samples.iter().take((seconds / INTERVAL_SECONDS) as usize).collect();
        wanted.reverse();
        let step_ms = wanted.len().div_ceil(POINTS_PER_CHART).max(1) as u64 * INTERVAL_SECONDS * 1000;
        let points = wanted.chunk_by(|a, b| a.time_ms / step_ms == b.time_ms / step_ms);
        points.filter_map(|point| point.iter().max_by_key(|sample| sample.pending)).map(|&&sample| sample).collect()
    }
}
