// The panel about one node: why it takes no jobs, its jobs, and its shape.

import { address, jobLink } from "./address.js";
import { colourOf } from "./cluster.js";
import { Feed } from "./feed.js";
import { runTime } from "./jobs.js";
import { bytes, clock, count, counted, duration, facts, find, make, meter, sentence, show } from "./view.js";

const REMARKS = {
  silent: "Its agent has missed heartbeats. It keeps its jobs, and gets no new ones.",
  lost: "Its agent has been silent for too long, and its jobs have failed.",
  "never seen": "Its agent has never connected.",
};

let name = null;

const feed = new Feed({
  topic: "node",
  root: find("#node"),
  query: () => !address().job && address().node && { node: (name = address().node) },
  draw: showNode,
  onMissing: (error) => show(find("#node div"), make("h2", {}, `${sentence(error)}.`)),
});
addEventListener("hashchange", () => {
  if (address().node !== name) feed.reset();
});

function showNode(answer) {
  const { node, jobs, now } = answer;
  const unlisted = node.jobs - jobs.length;
  show(find("#node div"), [
    make("p.quiet", {}, "Node ", make(`span.badge.${colourOf(node)}`, {}, node.state)),
    make("h2", {}, node.name),
    hindrances(answer),
    make("h3", {}, "Allocated"),
    make("div.gauges", {}, gauges(answer)),
    make("h3", {}, "Jobs"),
    jobs.length > 0 &&
      make(
        "table",
        {},
        make(
          "tbody",
          {},
          jobs.map((job) => jobRow(job, now)),
        ),
      ),
    jobs.length === 0 && make("p.quiet", {}, node.cpus[0] > 0 ? "None that you may see." : "None."),
    jobs.length > 0 && unlisted > 0 && make("p.quiet", {}, `And ${count(unlisted)} more.`),
    make("h3", {}, "Shape"),
    shape(answer),
    facts({
      Partitions: node.partitions,
      Features: answer.features.join(", "),
      Reservations: answer.reservations.join(", "),
      Load: node.load !== null && `${node.load.toFixed(2)}, with ${bytes(node.free_memory)} free`,
      Agent: answer.version,
    }),
  ]);
}

function hindrances({ node, power, drained_by: by, drained_since: since }) {
  const lines = [
    REMARKS[node.state] && make("p.cause", {}, REMARKS[node.state]),
    power && make("p.cause", {}, sentence(power)),
    node.reason !== null && [
      make("p.cause", {}, sentence(node.reason)),
      make("p", {}, `Drained by ${by}`, since && `, since ${clock(since)}`),
    ],
  ].filter(Boolean);
  return lines.length > 0 && [make("h3", {}, "Why it takes no jobs"), make("div.why", {}, lines)];
}

function gauges({ node, counters }) {
  const gauge = (tone, title, [used, all], unit) =>
    all > 0 && [
      make("span", {}, title),
      make(`div.${tone}`, {}, meter(used, all)),
      make("span.quiet", {}, `${unit(used)} of ${unit(all)}`),
    ];
  return [
    gauge("cpus", "CPUs", node.cpus, count),
    gauge("memory", "Memory", node.memory, bytes),
    gauge("gpus", "GPUs", node.gpus, count),
    Object.entries(counters).map(([title, amounts]) => gauge("pending", title, amounts, count)),
  ];
}

function jobRow(job, now) {
  return make(
    "tr",
    {},
    make("td.id", {}, jobLink(job.label)),
    make("td.name", {}, make("span", {}, job.name)),
    make("td", {}, job.user),
    make("td.quiet.number", {}, job.state === "running" ? duration(runTime(job, now)) : job.state),
  );
}

/** A box for each socket, in which each column is a core and each cell a thread. */
function shape({ topology, offered_cpus: offered, used_cpus: used, gpus }) {
  const [sockets, cores, threads] = topology ?? [1, (offered.at(-1) ?? -1) + 1, 1];
  const [isOffered, isUsed] = [new Set(offered), new Set(used)];
  const cpu = (number) => {
    const state = isUsed.has(number) ? "allocated" : isOffered.has(number) ? "free" : "kept for the system";
    return make(`span.${state}`, { title: `CPU ${number}: ${state}` });
  };
  const box = (socket) =>
    make(
      "div.socket",
      {},
      numbers(cores).map((core) =>
        make(
          "div",
          {},
          numbers(threads).map((thread) => cpu((socket * cores + core) * threads + thread)),
        ),
      ),
    );
  const words = topology
    ? `${counted(sockets, "socket")} of ${counted(cores, "core")}, with ${counted(threads, "thread")} each`
    : counted(offered.length, "CPU");
  const devices = gpus.map(([kind, isAllocated], number) =>
    make(`span.badge.${isAllocated ? "gpus" : "idle"}`, {}, `${kind || "GPU"} ${number}${isAllocated ? "" : ", free"}`),
  );
  return make(
    "div.shape",
    {},
    make("p", {}, words),
    numbers(sockets).map(box),
    gpus.length > 0 && make("p.devices", {}, devices),
  );
}

const numbers = (length) => Array.from({ length }, (_, number) => number);
