// The charts of allocation and of the queue. Their legends give the values under the pointer, or the latest.

import { clock, count, find, make, percent, show } from "./view.js";

const MARGIN = { top: 8, right: 8, bottom: 22, left: 44 };
const MINUTES_PER_TICK = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360];
const compact = new Intl.NumberFormat("en", { notation: "compact" }).format;

const share = (name, field) => ({ name, field, value: (sample) => percent(...sample[field]) });
const jobs = (name, field) => ({ name, field, value: (sample) => sample[field] });
const CHARTS = [
  {
    id: "use",
    series: [share("CPUs", "cpus"), share("Memory", "memory"), share("GPUs", "gpus")],
    top: () => 100,
    tick: (value) => `${value}%`,
    reading: (value) => `${Math.round(value)}%`,
  },
  { id: "depth", series: [jobs("Pending", "pending"), jobs("Running", "running")], top: roundUp, tick: compact, reading: count },
];

let samples = [];
/** From 0 at the left to 1 at the right, in both charts at once. */
let pointer = null;

export function setUpCharts() {
  for (const svg of document.querySelectorAll(".chart")) {
    const point = (position) => ((pointer = position), showCharts(samples));
    svg.onpointermove = ({ offsetX }) => point((offsetX - MARGIN.left) / (svg.clientWidth - MARGIN.left - MARGIN.right));
    svg.onpointerleave = () => point(null);
    new ResizeObserver(() => showCharts(samples)).observe(svg);
  }
}

export function showCharts(latest) {
  samples = latest;
  if (samples.length > 0) CHARTS.forEach(draw);
}

/** A top whose quarters are round numbers. */
function roundUp(highest) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(highest / 4, 1)));
  return 4 * unit * [1, 2, 3, 5, 10].find((times) => 4 * unit * times >= highest);
}

function draw(chart) {
  const svg = find(`#${chart.id} .chart`);
  const [right, bottom] = [svg.clientWidth - MARGIN.right, svg.clientHeight - MARGIN.bottom];
  const end = samples.at(-1).time;
  const start = Math.min(samples[0].time, end - 120_000);
  const series = chart.series.filter(({ field }) => samples.at(-1)[field][1] !== 0);
  const top = chart.top(Math.max(...series.flatMap(({ value }) => samples.map(value))));
  const x = (time) => (MARGIN.left + ((time - start) / (end - start)) * (right - MARGIN.left)).toFixed(1);
  const y = (value) => (bottom - (value / top) * (bottom - MARGIN.top)).toFixed(1);

  const levels = [0, 1, 2, 3, 4].map((quarter) => (quarter * top) / 4).flatMap((value) => [
    make("line", { x1: MARGIN.left, x2: right, y1: y(value), y2: y(value) }),
    make("text.level", { x: MARGIN.left - 8, y: y(value) }, chart.tick(value)),
  ]);
  const times = ticks(start, end, right / 90).filter((time) => x(time) < right - 12)
    .map((time) => make("text", { x: x(time), y: bottom + 17 }, clock(time, "short").slice(-5)));
  const lines = series.toReversed().map(({ field, value }) => {
    const points = samples.map((sample) => `${x(sample.time)},${y(value(sample))}`).join("L");
    const isFirst = field === series[0].field;
    const area = isFirst && make("path.area", { d: `M${x(samples[0].time)},${bottom}L${points}V${bottom}` });
    return make(`g.${field}`, {}, area, make("path", { d: `M${points}` }));
  });

  const distance = (sample) => Math.abs(sample.time - start - (pointer ?? 1) * (end - start));
  const chosen = samples.reduce((best, sample) => (distance(sample) < distance(best) ? sample : best));
  const dots = series.map(({ field, value }) => make(`circle.${field}`, { cx: x(chosen.time), cy: y(value(chosen)), r: 3 }));
  show(svg, [make("g.axes", {}, levels, times), ...lines, ...dots]);
  show(find(`#${chart.id} .legend`), [
    ...series.map(({ name, field, value }) =>
      make("span", {}, make(`i.${field}`), name, make("b", {}, chart.reading(value(chosen))))),
    pointer !== null && make("span", {}, clock(chosen.time)),
  ]);
}

/** Round local times, at most about `most` of them. */
function ticks(start, end, most) {
  const step = 60_000 * (MINUTES_PER_TICK.find((minutes) => end - start <= minutes * 60_000 * most) ?? 720);
  const zone = new Date(end).getTimezoneOffset() * 60_000;
  const first = Math.ceil((start - zone) / step) * step + zone;
  return Array.from({ length: Math.max(0, Math.floor((end - first) / step) + 1) }, (_, number) => first + number * step);
}
