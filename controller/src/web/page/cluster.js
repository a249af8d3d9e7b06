// The cluster as a whole: its controllers, its figures, the map of its nodes, and the latest events.

import { bytes, clock, count, find, jobLink, make, meter, percent, show } from "./view.js";

/** The map's colours, and the states that each stands for. */
const COLOURS = {
  idle: ["idle", "starting"],
  allocated: ["busy", "full"],
  reserved: ["reserved", "lending", "lent", "reclaiming"],
  drained: ["draining", "drained", "stopping", "off", "rebooting"],
  down: ["silent", "lost", "never seen"],
};
const colourOf = (node) => Object.keys(COLOURS).find((colour) => COLOURS[colour].includes(node.state));

export function showControllers(controllers) {
  show(find("#controllers"), controllers.map(({ name, address, role, version, lag, differs, serves }) => {
    const health = differs || role === "unreachable" ? "bad" : role === "candidate" || lag > 1000 ? "poor" : "good";
    const remark = differs ? "state differs" : role === "follower" ? `lag ${count(lag)}` : role;
    const title = [address, role, version && `version ${version}`, serves && "serves this page"].filter(Boolean).join(", ");
    return make(`li.${role}`, { title }, make(`i.${health}`), make("b", {}, name), remark);
  }));
}

export function showCluster({ name, user, now, nodes, events }) {
  document.title = `${name} · rota`;
  show(find("#name"), name);
  show(find("#user"), user);
  showFigures(now, nodes);
  showMap(nodes);
  show(find("#events ol"), events.map(eventItem));
}

function showFigures(now, nodes) {
  const figure = (field, title, value, remark, bar) =>
    make(`div.card.${field}`, {}, make("h2", {}, title), make("p", {}, make("strong", {}, value), remark), bar);
  const allocated = (field, title, unit) => {
    const [used, all] = now[field];
    return all > 0 && figure(field, title, `${Math.round(percent(used, all))}%`, `${unit(used)} of ${unit(all)}`, meter(used, all));
  };
  const serving = nodes.filter((node) => !["drained", "down"].includes(colourOf(node))).length;
  show(find("#figures"), [
    figure("running", "Running", count(now.running), now.running === 1 ? "job" : "jobs"),
    figure("pending", "Pending", count(now.pending), now.pending === 1 ? "job" : "jobs"),
    allocated("cpus", "CPUs", count),
    allocated("memory", "Memory", bytes),
    allocated("gpus", "GPUs", count),
    figure("good", "Nodes in service", count(serving), `of ${count(nodes.length)}`, meter(serving, nodes.length)),
  ]);
}

function showMap(nodes) {
  const tally = Map.groupBy(nodes, colourOf);
  const colours = Object.keys(COLOURS).filter((colour) => tally.has(colour));
  show(find("#nodes .legend"), colours.map((colour) =>
    make("span", {}, make(`i.${colour}`), colour[0].toUpperCase() + colour.slice(1), make("b", {}, count(tally.get(colour).length)))));
  find("#map").className = nodes.length <= 120 ? "named" : nodes.length <= 1500 ? "small" : "tiny";
  const groups = [...Map.groupBy(nodes, (node) => node.partitions)].sort(([, a], [, b]) => b.length - a.length);
  show(find("#map"), groups.map(([partitions, members]) =>
    make("div", {}, make("h3", {}, partitions || "no partition"), make("div.cells", {}, members.map(cell)))));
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
    `${node.jobs} ${node.jobs === 1 ? "job" : "jobs"}`,
  ];
  const fill = Math.round(Math.max(...[cpus, memory, gpus].map((amounts) => percent(...amounts))));
  const attributes = { title: title.filter(Boolean).join("\n"), value: node.name, style: `--fill: ${fill}%` };
  return make(`button.${colourOf(node)}`, attributes, node.name);
}

function eventItem({ time, kind, subject, job, by, detail }) {
  const [noun, ...verb] = kind.split(" ");
  const what = [`${noun[0].toUpperCase()}${noun.slice(1)} `, job ? jobLink(job) : subject, ` ${verb.join(" ")}`, by && ` by ${by}`];
  const text = make("div", {}, make("p", {}, what), detail && make("p.detail", { title: detail }, detail));
  return make("li", {}, make("time", {}, clock(time).slice(-8)), text);
}
