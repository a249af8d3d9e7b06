// The table of jobs, and the panel that explains one. A controller searches, and sends one page.

import { Feed } from "./feed.js";
import { bytes, clock, count, duration, find, jobLink, make, meter, percent, show } from "./view.js";

const TYPING_PAUSE_MS = 150;

let skip = 0;
let pageSize = 0;
const openJob = () => new URLSearchParams(location.hash.slice(1)).get("job");
const query = () => ({ search: find("#search").value, state: find("#state :checked").value, skip });

const table = new Feed("jobs", query, showTable);
const panel = new Feed("job", () => openJob() && { job: openJob() }, showJob, (status, error) => {
  if (status === 404) show(find("#job article"), make("p", {}, sentence(error)));
});

export function setUpJobs() {
  let typing;
  const turnTo = (position) => ((skip = position), table.refresh());
  find("#search").oninput = () => (clearTimeout(typing), (typing = setTimeout(turnTo, TYPING_PAUSE_MS, 0)));
  find("#state").onchange = () => turnTo(0);
  find("#earlier").onclick = () => turnTo(Math.max(0, skip - pageSize));
  find("#later").onclick = () => turnTo(skip + pageSize);
  find("#map").onclick = ({ target }) => {
    if (!target.value) return;
    find("#search").value = target.value;
    find("#jobs").scrollIntoView({ block: "nearest" });
    turnTo(0);
  };
  find("tbody").onclick = ({ target }) => {
    if (getSelection().isCollapsed && !target.closest("a")) target.closest("tr")?.querySelector("a")?.click();
  };
  find("#close").onclick = () => find("#job").close();
  find("#job").onclick = ({ target }) => target.id === "job" && target.close();
  find("#job").onclose = () => history.replaceState(null, "", location.pathname);
}

export function refreshJobs() {
  table.refresh();
  show(find("#job article"), []);
  if (openJob()) find("#job").showModal();
  else find("#job").close();
  panel.refresh();
}

function showTable({ jobs, count: matches, more, page, now }) {
  pageSize = page;
  if (skip > 0 && jobs.length === 0) return (skip = Math.max(0, Math.ceil(matches / page) - 1) * page), table.refresh();
  const none = make("tr", {}, make("td.none", { colspan: 9 }, more ? "None of the latest jobs matches." : "No jobs."));
  show(find("tbody"), jobs.length > 0 ? jobs.map((job) => row(job, now)) : none);
  const range = `${count(skip + 1)}–${count(skip + jobs.length)} of ${count(matches)}${more ? " or more" : ""}`;
  show(find("#count"), jobs.length > 0 ? range : "");
  find("#earlier").disabled = skip === 0;
  find("#later").disabled = skip + jobs.length >= matches;
}

const badge = (state) => make(`span.badge.${state}`, {}, state);
const sentence = (text) => text[0].toUpperCase() + text.slice(1);

function row(job, now) {
  const cut = (kind, text) => make(`td.${kind}`, { title: text }, text);
  const ran = job.started && (job.ended ?? now) - job.started - job.suspended;
  const bar = job.limit && !job.ended && meter(ran, job.limit);
  const time = job.started ? [bar, duration(ran)] : !job.ended && make("span.quiet", {}, `waited ${duration(now - job.submitted)}`);
  return make("tr", {},
    make("td", { title: job.label }, jobLink(job.label)),
    cut("name", job.name),
    cut("user", job.user),
    make("td", {}, badge(job.state)),
    make("td.number", {}, count(job.cpus)),
    make("td.number", {}, job.memory ? bytes(job.memory) : ""),
    make("td.number", {}, job.gpus || ""),
    make("td.time", { title: job.limit && `limit ${duration(job.limit)}` }, time),
    job.state === "pending" ? cut("quiet", job.reason ?? "") : cut("nodes", job.nodes));
}

function showJob(answer) {
  const { job, cause, details, remedies, expected_start: expected, place_in_line: place, restarts, comment, trace } = answer;
  const facts = {
    User: job.user,
    Account: job.account,
    Partition: job.partition,
    Nodes: job.nodes,
    Size: [`${count(job.cpus)} CPU${job.cpus === 1 ? "" : "s"}`, job.memory && bytes(job.memory),
      job.gpus && `${job.gpus} GPU${job.gpus === 1 ? "" : "s"}`].filter(Boolean).join(", "),
    "Time limit": job.limit ? duration(job.limit) : "none",
    Submitted: clock(job.submitted),
    "Place in line": place && count(place),
    "Expected start": expected && clock(expected),
    Started: job.started && clock(job.started),
    Ended: job.ended && clock(job.ended),
    ...use(answer),
    Restarts: restarts,
    Comment: comment,
    Trace: trace,
  };
  const stated = Object.entries(facts).filter(([, value]) => value);
  show(find("#job article"), [
    make("p.quiet", {}, `Job ${job.label} `, badge(job.state)),
    make("h2", {}, job.name),
    make("h3", {}, "Why"),
    make("div.why", {},
      make("p.cause", {}, sentence(cause)),
      details.map((line) => make("p", {}, line)),
      remedies.map((line) => make("p.remedy", {}, line))),
    make("h3", {}, "Timeline"),
    timeline(answer),
    make("h3", {}, "Details"),
    make("dl", {}, stated.flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, value)])),
  ]);
}

/** What it has used, beside what it holds. */
function use({ job, now, used }) {
  if (!used || !job.started) return {};
  const held = ((job.ended ?? now) - job.started - job.suspended) * job.cpus;
  return {
    "CPU time": `${duration(used.cpu)}, ${Math.round(percent(used.cpu, held))}% of its CPUs`,
    "Memory now": used.memory && bytes(used.memory),
    "Peak memory": used.peak_memory && bytes(used.peak_memory),
    "GPUs busy": used.gpu_percent !== null && `${Math.round(used.gpu_percent)}% of the time`,
    "Peak GPU memory": used.peak_gpu_memory && bytes(used.peak_gpu_memory),
  };
}

function timeline({ job, now, steps, expected_start: expected }) {
  const end = job.ended ?? now;
  const stages = [
    { name: "Waiting", state: "pending", started: job.submitted, ended: job.started ?? end },
    expected > now && { name: "Expected wait", state: "pending.ahead", started: now, ended: expected },
    job.started && { name: "Running", state: job.state, started: job.started, ended: end },
    !job.ended && job.started && job.limit &&
      { name: "Time left", state: "running.ahead", started: now, ended: job.started + job.suspended + job.limit },
    ...steps.map((step) => ({ ...step, ended: step.ended ?? end })),
  ].filter(Boolean);
  const last = Math.max(...stages.map((stage) => stage.ended));
  const share = (ms) => percent(ms, last - job.submitted);
  return make("div.timeline", {}, stages.flatMap(({ name, state, started, ended }) => [
    make("span", { title: name }, name),
    make("div", {}, make(`span.${state}`, { style: `left: ${share(started - job.submitted)}%; width: ${share(ended - started)}%` })),
    make("span.quiet", {}, duration(ended - started)),
  ]));
}
