// The charts of what a running job uses. A cluster measures only while somebody asks, so the tab collects the points.

import { Chart } from "./charts.js";
import { runTime } from "./jobs.js";
import { stored } from "./key.js";
import { bytes, find } from "./view.js";

const POINTS_KEPT = 1800;
const SHORTEST_STEP_MS = 1000;
const LONGEST_STEP_MS = 30_000;

const tenths = (value) => String(Number(value.toFixed(value < 1 ? 2 : 1)));
const charts = {
  cpus: new Chart(find("#live-cpus"), { tick: tenths, reading: tenths }),
  memory: new Chart(find("#live-memory"), { tick: bytes, reading: bytes }),
  gpus: new Chart(find("#live-gpus"), { tick: (value) => `${value}%`, reading: (value) => `${Math.round(value)}%` }),
};

export const forgetUse = () => sessionStorage.removeItem(stored("use"));

export function hideUse() {
  find("#live").hidden = true;
  Object.values(charts).forEach((chart) => chart.show(null));
}

export function showUse(answer) {
  const { job, array } = answer;
  const samples = array ? [] : collect(answer);
  if (samples.length === 0) return hideUse();
  find("#live").hidden = false;
  find("#live-gpus").hidden = samples.every((sample) => sample.gpus === null);
  const draw = (tone, name, held, remark) =>
    charts[tone].show({
      samples,
      longestStep: LONGEST_STEP_MS,
      series: [{ name, tone, remark, value: (sample) => sample[tone] ?? 0 }],
      top: (highest) => Math.max(highest, held || 1),
    });
  draw("cpus", "CPUs busy", job.cpus, `of ${job.cpus}`);
  draw("memory", "Memory", job.memory, job.memory > 0 && `of ${bytes(job.memory)}`);
  draw("gpus", "GPUs busy", 100);
}

/** The points of the attempt that was last looked at outlast a reload, and the job's end. */
function collect({ job, now, used }) {
  const attempt = `${job.label} ${job.started}`;
  const kept = JSON.parse(sessionStorage.getItem(stored("use")));
  const samples = kept?.attempt === attempt ? kept.samples : [];
  const last = samples.at(-1);
  if (!used || used.memory === null || now - last?.time < SHORTEST_STEP_MS) return samples;
  // The first point is the mean since its start.
  const busy = last
    ? (used.cpu - last.cpuTime) / (now - last.time)
    : used.cpu / Math.max(runTime(job, now), SHORTEST_STEP_MS);
  samples.push({
    time: now,
    cpuTime: used.cpu,
    cpus: Math.max(busy, 0),
    memory: used.memory,
    gpus: used.gpu_percent_now,
  });
  sessionStorage.setItem(stored("use"), JSON.stringify({ attempt, samples: samples.slice(-POINTS_KEPT) }));
  return samples;
}
