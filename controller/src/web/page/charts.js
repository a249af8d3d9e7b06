// A chart of some series over time. Its legend gives the values under the pointer, or the latest.

import { clock, make, show, ticks } from "./view.js";

const MARGIN = { top: 8, right: 8, bottom: 22, left: 46 };
const SHORTEST_MS = 60_000;

/** A top whose quarters are round numbers. */
export function roundUp(highest) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(highest / 4, 1)));
  return 4 * unit * [1, 2, 3, 5, 10].find((times) => 4 * unit * times >= highest);
}

export class Chart {
  #content = null;
  /** From 0 at the left to 1 at the right. */
  #pointer = null;

  /** `tick` words a value for the axis, and `reading` for the legend. */
  constructor(section, { tick, reading }) {
    Object.assign(this, { tick, reading, svg: section.querySelector("svg"), legend: section.querySelector(".legend") });
    const point = (position) => {
      this.#pointer = position;
      this.#draw();
    };
    const width = () => this.svg.clientWidth - MARGIN.left - MARGIN.right;
    this.svg.onpointermove = ({ clientX }) =>
      point((clientX - this.svg.getBoundingClientRect().left - MARGIN.left) / width());
    this.svg.onpointerleave = () => point(null);
    new ResizeObserver(() => this.#draw()).observe(this.svg);
  }

  /**
   * Each of `series` has a name, a tone, a function that gives its value in a sample, and maybe a remark.
   * `top` gives the top of the axis from the highest value. The line breaks between samples that are more than
   * `longestStep` apart.
   */
  show(content) {
    this.#content = content;
    this.#draw();
  }

  #draw() {
    if (!this.#content?.samples.length || this.svg.clientWidth === 0) {
      [this.svg, this.legend].forEach((part) => show(part, []));
      return;
    }
    const { samples, series, longestStep } = this.#content;
    const [right, bottom] = [this.svg.clientWidth - MARGIN.right, this.svg.clientHeight - MARGIN.bottom];
    const end = samples.at(-1).time;
    const start = Math.min(samples[0].time, end - SHORTEST_MS);
    const top = this.#content.top(Math.max(...series.flatMap(({ value }) => samples.map(value))));
    const x = (time) => (MARGIN.left + ((time - start) / (end - start)) * (right - MARGIN.left)).toFixed(1);
    const y = (value) => (bottom - (value / top) * (bottom - MARGIN.top)).toFixed(1);

    const levels = [0, 1, 2, 3, 4]
      .map((quarter) => (quarter * top) / 4)
      .map((value) => [
        make("line", { x1: MARGIN.left, x2: right, y1: y(value), y2: y(value) }),
        make("text.level", { x: MARGIN.left - 8, y: y(value) }, this.tick(value)),
      ]);
    const times = ticks(start, end, right / 90)
      .filter(([time]) => x(time) < right - 18)
      .map(([time, label]) => make("text", { x: x(time), y: bottom + 17 }, label));
    const lines = series.toReversed().map(({ tone, value }) =>
      make(
        `g.${tone}`,
        {},
        stretches(samples, longestStep).map((stretch) => {
          const points = stretch.map((sample) => `${x(sample.time)},${y(value(sample))}`).join("L");
          const area = `M${x(stretch[0].time)},${bottom}L${points}V${bottom}`;
          return [tone === series[0].tone && make("path.area", { d: area }), make("path.line", { d: `M${points}h0` })];
        }),
      ),
    );

    const distance = (sample) => Math.abs(sample.time - start - (this.#pointer ?? 1) * (end - start));
    const chosen = samples.reduce((best, sample) => (distance(sample) < distance(best) ? sample : best));
    const dots = series.map(({ tone, value }) =>
      make(`circle.${tone}`, { cx: x(chosen.time), cy: y(value(chosen)), r: 3 }),
    );
    show(this.svg, [make("g.axes", {}, levels, times), lines, dots]);
    show(this.legend, [
      series.map(({ name, tone, value, remark }) =>
        make("span", {}, make(`i.${tone}`), name, make("b", {}, this.reading(value(chosen))), remark),
      ),
      this.#pointer !== null && make("span", {}, clock(chosen.time)),
    ]);
  }
}

function stretches(samples, longestStep) {
  const all = [];
  samples.forEach((sample, position) => {
    if (position === 0 || sample.time - samples[position - 1].time > longestStep) all.push([]);
    all.at(-1).push(sample);
  });
  return all;
}
