// The cluster as a whole: its controllers, its figures and charts, the map of its nodes, and the latest events.

import { bindChoice, jobLink, nodeHref, nodeLink, view } from "./address.js";
import { Chart, roundUp } from "./charts.js";
import { Feed } from "./feed.js";
import { bytes, clock, count, counted, figure, find, make, meter, percent, sentence, show } from "./view.js";

/** The map's colours, and the states that each stands for. */
const COLOURS = {
  idle: ["idle", "starting"],
  allocated: ["busy", "full"],
  reserved: ["reserved", "lending", "lent", "reclaiming"],
  drained: ["draining", "drained", "stopping", "off", "rebooting"],
  down: ["silent", "lost", "never seen"],
};
export const colourOf = (node) => Object.keys(COLOURS).find((colour) => COLOURS[colour].includes(node.state));

const useChart = new Chart(find("#use"), { tick: (value) => `${value}%`, reading: (value) => `${Math.round(value)}%` });
const queueChart = new Chart(find("#depth"), {
  tick: new Intl.NumberFormat("en", { notation: "compact" }).format,
  reading: count,
});
const range = bindChoice(find("#range"));

new Feed({ topic: "cluster", root: find("#cluster"), query: () => view() === "cluster" && {}, draw: showCluster });
new Feed({
  topic: "samples",
  root: find("#use"),
  query: () => view() === "cluster" && { seconds: range() },
  draw: showCharts,
  forget: () => [useChart, queueChart].forEach((chart) => chart.show(null)),
  interval: 5000,
});

export function showControllers(controllers) {
  show(
    find("#controllers"),
    controllers.map(({ name, address, role, version, lag, differs, serves }) => {
      const health = differs || role === "unreachable" ? "bad" : role === "candidate" || lag > 1000 ? "poor" : "good";
      const remark = differs ? "state differs" : role === "follower" ? `lag ${count(lag)}` : role;
      const title = [address, role, version && `version ${version}`, serves && "serves this page"]
        .filter(Boolean)
        .join(", ");
      return make(`li.${role}`, { title }, make(`i.${health}`), make("b", {}, name), make("span", {}, remark));
    }),
  );
}

function showCharts({ samples, longest_step: longestStep }) {
  const share = (name, tone) => ({ name, tone, value: (sample) => percent(...sample[tone]) });
  const jobs = (name, tone) => ({ name, tone, value: (sample) => sample[tone] });
  const shares = [share("CPUs", "cpus"), share("Memory", "memory"), share("GPUs", "gpus")];
  const present = shares.filter(({ tone }) => tone === "cpus" || samples.some((sample) => sample[tone][1] > 0));
  useChart.show({ samples, longestStep, series: present, top: () => 100 });
  queueChart.show({
    samples,
    longestStep,
    series: [jobs("Pending", "pending"), jobs("Running", "running")],
    top: roundUp,
  });
}

function showCluster({ now, nodes, events }) {
  showFigures(now, nodes);
  showMap(nodes);
  show(find("#events ol"), events.map(eventItem));
}

function showFigures(now, nodes) {
  const allocated = (field, title, unit) => {
    const [used, all] = now[field];
    return (
      all > 0 &&
      figure(field, title, `${Math.round(percent(used, all))}%`, `${unit(used)} of ${unit(all)}`, meter(used, all))
    );
  };
  const serving = nodes.filter((node) => !["drained", "down"].includes(colourOf(node))).length;
  show(find("#figures"), [
    figure("running", "Running", count(now.running), now.running === 1 ? "job" : "jobs"),
    figure("pending", "Pending", count(now.pending), now.pending === 1 ? "job" : "jobs"),
    allocated("cpus", "CPUs", count),
    allocated("memory", "Memory", bytes),
    allocated("gpus", "GPUs", count),
    nodes.length > 0 &&
      figure("good", "Nodes in service", count(serving), `of ${count(nodes.length)}`, meter(serving, nodes.length)),
  ]);
}

function showMap(nodes) {
  find("#nodes").hidden = nodes.length === 0;
  const tally = Map.groupBy(nodes, colourOf);
  const colours = Object.keys(COLOURS).filter((colour) => tally.has(colour));
  show(
    find("#nodes .legend"),
    colours.map((colour) =>
      make("span", {}, make(`i.${colour}`), sentence(colour), make("b", {}, count(tally.get(colour).length))),
    ),
  );
  find("#map").className = nodes.length <= 120 ? "named" : nodes.length <= 1500 ? "small" : "tiny";
  const groups = [...Map.groupBy(nodes, (node) => node.partitions)].sort(([, a], [, b]) => b.length - a.length);
  show(
    find("#map"),
    groups.map(([partitions, members]) =>
      make("div", {}, make("h3", {}, partitions || "no partition"), make("div.cells", {}, members.map(cell))),
    ),
  );
}

/** It fills up with whichever of its resources is most used. */
function cell(node) {
  const [cpus, memory, gpus] = [node.cpus, node.memory, node.gpus];
  const title = [
    `${node.name}: ${node.state}${node.reason ? ` (${node.reason})` : ""}`,
    `${cpus.join(" of ")} CPUs`,
    `${memory.map(bytes).join(" of ")} memory`,
    gpus[1] > 0 && `${gpus.join(" of ")} GPUs`,
    node.load !== null && `load ${node.load.toFixed(2)}, ${bytes(node.free_memory)} free`,
    counted(node.jobs, "job"),
  ];
  const fill = Math.round(Math.max(...[cpus, memory, gpus].map((amounts) => percent(...amounts))));
  const attributes = { title: title.filter(Boolean).join("\n"), href: nodeHref(node.name), style: `--fill: ${fill}%` };
  return make(`a.${colourOf(node)}`, attributes, node.name);
}

function eventItem({ time, kind, subject, job, node, by, detail }) {
  const [noun, ...verb] = kind.split(" ");
  const named = job ? jobLink(job) : node ? nodeLink(node) : subject;
  const what = [`${sentence(noun)} `, named, ` ${verb.join(" ")}`, by && ` by ${by}`];
  return make(
    "li",
    {},
    make("time", {}, clock(time)),
    make("p", {}, what, detail && make("span.quiet", {}, ` · ${detail}`)),
  );
}
