// The timeline: a lane for each node, with the past to the left of now and the forecast to its right.

import { bindChoice, bindSearch, jobHref, nodeLink, pager, searchText, skip, view } from "./address.js";
import { colourOf } from "./cluster.js";
import { Feed } from "./feed.js";
import { clock, count, counted, find, make, percent, show, ticks } from "./view.js";

/** A bar shows its job's name if it has at least this part of its lane's height. */
const HEIGHT_FOR_A_NAME = 35;

const reach = bindChoice(find("#reach"));
bindSearch(find("#node-search"));

const feed = new Feed({
  topic: "timeline",
  root: find("#timeline"),
  query: () => view() === "timeline" && { seconds: reach(), search: searchText(), skip: skip() },
  draw: showTimeline,
  interval: 5000,
});
addEventListener("resize", () => feed.update());

function showTimeline({ now, period, whole, only_own: onlyOwn, nodes, count: matches, page }) {
  const [start, end] = period;
  const x = (time) => percent(Math.max(time - start, 0), end - start);
  const across = ([from, to]) => `left: ${x(from).toFixed(2)}%; width: ${(x(to) - x(from)).toFixed(2)}%`;
  const unknown = [
    [start, whole[0]],
    [whole[1], end],
  ].filter(([from, to]) => to > from);

  const labels = ticks(start, end, find("#lanes").clientWidth / 110).filter(([time]) => x(time) > 2 && x(time) < 97);
  const lane = (node) => [
    make("p", {}, make(`i.${colourOf(node)}`, { title: node.state }), nodeLink(node.name)),
    make(
      "div.lane",
      {},
      unknown.map((time) => make("span.unknown", { style: across(time) })),
      node.reservations.map((it) => band("reserved", it, across)),
      node.outages.map((it) => band("outage", it, across)),
      node.jobs.map((job) => bars(job, node, now, across)),
    ),
  ];
  const axis = make(
    "div.axis",
    {},
    labels.map(([time, text]) => make("span", { style: `left: ${x(time).toFixed(2)}%` }, text)),
    make("b", {}, "Now"),
  );
  show(find("#lanes"), nodes.length > 0 ? [make("p"), axis, nodes.map(lane)] : []);
  show(
    find("#no-lanes"),
    nodes.length > 0
      ? []
      : searchText()
        ? `No node or partition matches “${searchText()}”.`
        : "There are no nodes to show.",
  );
  show(find("#timeline .remarks"), [
    onlyOwn && "Other users' jobs are private here, so a gap need not be idle time. ",
    whole[0] > start && `Before ${clock(whole[0])}, not every job is shown. `,
    whole[1] < end && `The forecast places jobs on nodes only until ${clock(whole[1])}. `,
    "The forecast expects jobs to run as long as their owners' last ones did, and knows of no job yet to come.",
  ]);
  show(find("#timeline footer"), pager({ shown: nodes.length, count: matches, page }, count));
}

const band = (kind, { text, time }, across) => make(`span.band.${kind}`, { style: across(time), title: text }, text);

/** A bar covers the very CPUs that the job has. What lies ahead of a running job is paler. */
function bars({ label, name, user, own, state, tasks, time, cpus }, node, now, across) {
  const [from, to] = time.map((moment) => clock(moment, { seconds: false }));
  const hasEnded = !["pending", "running", "suspended", "completing"].includes(state);
  const when =
    state === "pending"
      ? `expected from ${from} to ${to}`
      : hasEnded
        ? `${state}, ${from} to ${to}`
        : `${state} since ${from}`;
  const size = counted(
    cpus.reduce((sum, [, length]) => sum + length, 0),
    "CPU",
  );
  const title = `${label} ${name}${tasks > 1 ? `, ${tasks} tasks` : ""}\n${user}, ${size} here\n${when}`;
  const [first, last] = [Math.max(time[0], now - 1000 * reach()), Math.min(time[1], now + 1000 * reach())];
  const past = `--past: ${percent(Math.max(now - first, 0), last - first).toFixed(1)}%`;
  return cpus.map(([lowest, length]) => {
    const [top, height] = [percent(lowest, node.cpus), percent(length, node.cpus)];
    const style = `${across(time)}; top: ${top.toFixed(2)}%; height: ${height.toFixed(2)}%; ${past}`;
    const text = height >= HEIGHT_FOR_A_NAME && make("span", {}, name);
    return make(`a.${state}${own ? ".own" : ""}`, { href: jobHref(label), title, "aria-label": title, style }, text);
  });
}
