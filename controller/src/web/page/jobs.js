// The table of jobs: the user's own, or everyone's. A controller searches, and sends one page.

import { address, bindChoice, bindSearch, href, jobLink, nodeLink, pager, searchText, skip, view } from "./address.js";
import { Feed } from "./feed.js";
import { badge, bytes, clock, count, duration, figure, find, make, meter, show } from "./view.js";

const state = bindChoice(find("#state"));
bindSearch(find("#search"));

function query() {
  if (!["own", "jobs"].includes(view())) return null;
  return {
    search: searchText(),
    state: state(),
    own: Number(view() === "own"),
    skip: skip(),
    far: Number("far" in address()),
  };
}

new Feed({ topic: "jobs", root: find("#jobs"), query, draw: showTable });

function showTable({ jobs, count: matches, more, gave_up_at: gaveUpAt, page, now, own }) {
  show(find("#own-figures"), view() === "own" ? ownFigures(own) : []);
  find("#jobs table").hidden = jobs.length === 0;
  find("#jobs table").classList.toggle(
    "own",
    jobs.every((job) => job.user === find("#user").textContent),
  );
  show(
    find("#jobs tbody"),
    jobs.map((job) => row(job, now)),
  );
  show(find("#no-jobs"), jobs.length === 0 ? whyNone() : []);
  show(find("#unsearched"), gaveUpAt ? unsearched(gaveUpAt) : []);
  show(find("#jobs footer"), pager({ shown: jobs.length, count: matches, page, more }, count));
}

function ownFigures({ running, pending, cpus, memory, gpus }) {
  return [
    figure("running", "Running", count(running), running === 1 ? "job" : "jobs"),
    figure("pending", "Pending", count(pending), pending === 1 ? "job" : "jobs"),
    figure("cpus", "CPUs", count(cpus), "held"),
    figure("memory", "Memory", memory ? bytes(memory) : "0", "held"),
    gpus > 0 && figure("gpus", "GPUs", count(gpus), "held"),
  ];
}

function whyNone() {
  const link = (changes, text) => make("a", { href: href(changes) }, text);
  if (skip() > 0) return ["This page is past the last job. ", link({ skip: "" }, "Go to the first")];
  const kind = state() === "all" ? "" : `${state()} `;
  const matching = searchText().trim() ? ` that match “${searchText().trim()}”` : "";
  const wider = kind
    ? link({ state: "" }, "Look in every state")
    : view() === "own" && link({ view: "jobs" }, "Look at everyone's");
  return [`${view() === "own" ? "You have" : "There are"} no ${kind}jobs${matching}. `, wider];
}

function unsearched(before) {
  const further =
    "far" in address()
      ? "Search for an id to find one, or use sacct."
      : make("a", { href: href({ far: 1 }) }, "Search further back");
  return [`Jobs that ended before ${clock(before)} were not searched. `, further];
}

export const runTime = (job, now) => (job.ended ?? now) - job.started - job.suspended;

/** A list of several nodes is only text. */
export const nodesOf = (job) => (/^[^,[]+$/.test(job.nodes) ? nodeLink(job.nodes) : job.nodes);

function row(job, now) {
  const bar = job.started && job.limit && !job.ended && meter(runTime(job, now), job.limit);
  const amount = (value, text, unit) => make("td.number", {}, value ? [text, make("span.unit", {}, unit)] : []);
  return make(
    "tr",
    {},
    make("td.id", {}, jobLink(job.label)),
    make("td.name", { title: job.name }, make("span", {}, job.name)),
    make("td.user", {}, job.user),
    make("td.state", {}, badge(job.state)),
    amount(job.cpus, count(job.cpus), job.cpus === 1 ? " CPU" : " CPUs"),
    amount(job.memory, bytes(job.memory), ""),
    amount(job.gpus, job.gpus, job.gpus === 1 ? " GPU" : " GPUs"),
    make(
      "td.time",
      { title: job.limit && `limit ${duration(job.limit)}` },
      job.started && [bar, duration(runTime(job, now))],
    ),
    job.state === "pending"
      ? make("td.where.quiet", {}, job.reason)
      : make("td.where", { title: job.nodes }, nodesOf(job)),
    make("td.when.quiet", {}, when(job, now)),
  );
}

function when(job, now) {
  if (job.ended) return `ended ${clock(job.ended, { seconds: false })}`;
  if (job.started) return `started ${clock(job.started, { seconds: false })}`;
  if (job.expected_start > now + 1000) return `expected in ${duration(job.expected_start - now)}`;
  return `submitted ${clock(job.submitted, { seconds: false })}`;
}
