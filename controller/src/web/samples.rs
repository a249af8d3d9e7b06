//! The page's charts: samples of use and of the queue, in a file of a fixed size that outlasts a restart.
//!
//! A sample's time gives its slot, so the file needs no index and no cleaning. It is not synced, since a sample that a
//! power cut has lost is only a gap in a chart.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rota_model::{Moment, Seconds};
use rota_state::State;
use serde::Serialize;

use crate::blocking;
use crate::service::Service;

const SLOT_BYTES: u64 = 9 * 8 + 4;
const HOUR: Ring = Ring { first_slot: 0, slots: 720, step_ms: 5000 };
const WEEK: Ring = Ring { first_slot: HOUR.slots, slots: 7 * 24 * 60, step_ms: 60_000 };
const POINTS_PER_CHART: u64 = 240;

/// Slots of the file that are used in turn, each for one step of time.
struct Ring {
    first_slot: u64,
    slots: u64,
    step_ms: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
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

    /// Its numbers, and their checksum.
    fn to_bytes(self) -> Vec<u8> {
        let counts = [self.time_ms, self.pending, self.running];
        let numbers = counts.into_iter().chain(self.cpus).chain(self.memory).chain(self.gpus);
        let mut bytes: Vec<_> = numbers.flat_map(u64::to_le_bytes).collect();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// `None` for a slot that is empty, torn or damaged.
    fn from_bytes(slot: &[u8]) -> Option<Self> {
        let (bytes, checksum) = slot.split_last_chunk()?;
        if crc32fast::hash(bytes) != u32::from_le_bytes(*checksum) {
            return None;
        }
        let mut numbers = bytes.as_chunks().0.iter().map(|&number| u64::from_le_bytes(number));
        let mut next = || numbers.next();
        let (time_ms, pending, running) = (next()?, next()?, next()?);
        let (cpus, memory, gpus) = ([next()?, next()?], [next()?, next()?], [next()?, next()?]);
        Some(Self { time_ms, pending, running, cpus, memory, gpus })
    }
}

#[derive(Serialize)]
pub struct Chart {
    /// Oldest first.
    samples: Vec<Sample>,
    /// Samples that are further apart have a time between them of which nothing is known.
    longest_step: u64,
}

#[derive(Clone)]
pub struct Samples {
    path: PathBuf,
}

impl Samples {
    pub fn new(data_dir: &Path) -> Self {
        Self { path: data_dir.join("samples") }
    }

    pub async fn collect(&self, service: &Service) -> Infallible {
        let mut has_warned = false;
        loop {
            // A copy that may be behind would draw what is not so.
            if !service.is_ready().await {
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
            let (samples, state) = (self.clone(), service.local_state());
            let added = blocking::run(move || samples.add(Sample::of(&state))).await.flatten();
            if let (Err(error), false) = (&added, has_warned) {
                tracing::warn!("cannot keep the web page's charts in {}: {error}", self.path.display());
            }
            has_warned = added.is_err();
            tokio::time::sleep(Duration::from_millis(HOUR.step_ms)).await;
        }
    }

    /// Of several that share a slot, the one with the longest queue stands for all.
    fn add(&self, sample: Sample) -> io::Result<()> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&self.path)?;
        for ring in [HOUR, WEEK] {
            let step = sample.time_ms / ring.step_ms;
            let (offset, mut slot) = ((ring.first_slot + step % ring.slots) * SLOT_BYTES, [0; SLOT_BYTES as usize]);
            let present = file.read_exact_at(&mut slot, offset).ok().and_then(|()| Sample::from_bytes(&slot));
            if present.is_none_or(|it| it.time_ms / ring.step_ms != step || it.pending <= sample.pending) {
                file.write_all_at(&sample.to_bytes(), offset)?;
            }
        }
        Ok(())
    }

    /// The same holds for those that share a point of the chart.
    pub fn chart(&self, seconds: u64, now: Moment) -> io::Result<Chart> {
        let span_ms = Seconds(seconds).as_millis().min(WEEK.slots * WEEK.step_ms);
        let ring = if span_ms <= HOUR.slots * HOUR.step_ms { HOUR } else { WEEK };
        let period = now.as_millis().saturating_sub(span_ms)..=now.as_millis();
        let mut all = self.read(&ring)?;
        all.retain(|sample| period.contains(&sample.time_ms));
        all.sort_by_key(|sample| sample.time_ms);

        let covered_ms = all.first().map_or(0, |first| now.as_millis() - first.time_ms);
        let step_ms = covered_ms.div_ceil(POINTS_PER_CHART * ring.step_ms).max(1) * ring.step_ms;
        let points = all.chunk_by(|a, b| a.time_ms / step_ms == b.time_ms / step_ms);
        let samples = points.filter_map(|point| point.iter().max_by_key(|sample| sample.pending)).copied().collect();
        Ok(Chart { samples, longest_step: 3 * step_ms })
    }

    fn read(&self, ring: &Ring) -> io::Result<Vec<Sample>> {
        let mut file = match File::open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            file => file?,
        };
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(ring.first_slot * SLOT_BYTES))?;
        file.take(ring.slots * SLOT_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes.chunks_exact(SLOT_BYTES as usize).filter_map(Sample::from_bytes).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: u64 = 86_400;

    fn sample(second: u64, pending: u64) -> Sample {
        Sample { time_ms: second * 1000, pending, running: 2, cpus: [3, 4], memory: [5, 6], gpus: [7, 8] }
    }

    fn shown(dir: &Path, seconds: u64, now: u64) -> Vec<Sample> {
        Samples::new(dir).chart(seconds, Moment::from_millis(now * 1000)).unwrap().samples
    }

    #[test]
    fn a_week_is_kept_with_its_peaks_in_a_file_that_does_not_grow() {
        let dir = tempfile::tempdir().unwrap();
        assert_eq!(shown(dir.path(), 3600, DAY), []);
        let [old, peak, after_peak, latest] =
            [sample(DAY, 1), sample(3 * DAY, 90), sample(3 * DAY + 5, 2), sample(8 * DAY, 3)];
        [old, peak, after_peak].into_iter().for_each(|it| Samples::new(dir.path()).add(it).unwrap());
        assert_eq!(shown(dir.path(), 3600, 3 * DAY + 9), [peak, after_peak]);
        assert_eq!(shown(dir.path(), 7 * DAY, 3 * DAY + 9), [old, peak]);

        Samples::new(dir.path()).add(latest).unwrap();
        assert_eq!(shown(dir.path(), u64::MAX, 8 * DAY), [peak, latest]);
        assert_eq!(shown(dir.path(), 3600, 8 * DAY), [latest]);
        assert!(dir.path().join("samples").metadata().unwrap().len() <= (HOUR.slots + WEEK.slots) * SLOT_BYTES);
    }

    #[test]
    fn damage_costs_only_the_samples_that_it_touches() {
        let dir = tempfile::tempdir().unwrap();
        let samples = [0, 5, 10].map(|second| sample(DAY + second, second));
        samples.into_iter().for_each(|it| Samples::new(dir.path()).add(it).unwrap());
        let file = File::options().write(true).open(dir.path().join("samples")).unwrap();
        file.write_all_at(b"torn", SLOT_BYTES + 9).unwrap();
        assert_eq!(shown(dir.path(), 3600, DAY + 10), [samples[0], samples[2]]);
        file.set_len(SLOT_BYTES + 1).unwrap();
        assert_eq!(shown(dir.path(), 3600, DAY + 10), [samples[0]]);
    }
}
