// The panel that explains one job or one array.

import { address, jobHref, jobLink } from "./address.js";
import { Feed } from "./feed.js";
import { nodesOf, runTime } from "./jobs.js";
import { hideUse, showUse } from "./live.js";
import { badge, bytes, clock, count, counted, duration, facts, find, make, percent, sentence, show } from "./view.js";

/** What the feed asks for, which may differ from the address for a moment. */
let label = null;

const feed = new Feed({
  topic: "job",
  root: find("#job"),
  query: () => address().job && { job: (label = address().job) },
  draw: showJob,
  forget: hideUse,
  onMissing: (error) => show(find("#job-head"), make("h2", {}, `${sentence(error)}.`)),
});
// One job's data must not stand under another's address.
addEventListener("hashchange", () => {
  if (address().job !== label) feed.reset();
});

function showJob(answer) {
  const { job, array, array_id: arrayId, cause, details, remedies } = answer;
  const title = array
    ? `Array ${label}`
    : [`Job ${job.label} `, badge(job.state), arrayId && [" of array ", jobLink(String(arrayId))]];
  show(find("#job-head"), [
    make("p.quiet", {}, title),
    make("h2", {}, job.name),
    array && tasks(array, arrayId),
    make("h3", {}, array ? ["Why, for ", job.label] : "Why"),
    make(
      "div.why",
      {},
      make("p.cause", {}, sentence(cause)),
      details.map((line) => make("p", {}, line)),
      remedies.map((line) => make("p.remedy", {}, line)),
    ),
  ]);
  showUse(answer);
  show(find("#job-body"), [
    !array && [make("h3", {}, "Timeline"), timeline(answer)],
    make("h3", {}, array ? "Each task" : "Details"),
    facts({
      ...request(job),
      ...(!array && { ...course(answer), ...use(answer) }),
      Comment: answer.comment,
      Trace: !array && answer.trace,
    }),
  ]);
}

function tasks({ states, tasks: all, partial }, id) {
  const search = (state) => `#${new URLSearchParams({ view: "jobs", q: `${id} ${state}` })}`;
  return [
    make(
      "div.parts",
      {},
      states.map(({ state, count }) => make(`span.${state}`, { style: `flex: ${count}` })),
    ),
    make(
      "ul.census",
      {},
      states.map(({ state, count: amount, indices }) =>
        make(
          "li",
          {},
          make(`i.${state}`),
          make("a", { href: search(state) }, `${count(amount)} ${state}`),
          make("span.quiet", {}, indices),
        ),
      ),
    ),
    partial && make("p.quiet", {}, "Only the first 100,000 tasks that have ended are counted."),
    make(
      "div.tasks",
      {},
      all.map(([index, state]) =>
        make(`a.${state}`, { href: jobHref(`${id}_${index}`), title: `${id}_${index}: ${state}` }, index),
      ),
    ),
  ];
}

function request(job) {
  const size = [counted(job.cpus, "CPU"), job.memory && bytes(job.memory), job.gpus && counted(job.gpus, "GPU")];
  return {
    User: job.user,
    Account: job.account,
    Partition: job.partition,
    Size: size.filter(Boolean).join(", "),
    "Time limit": job.limit ? duration(job.limit) : "none",
    Submitted: clock(job.submitted),
  };
}

function course({ job, place_in_line: place, restarts }) {
  return {
    "Place in line": place && count(place),
    "Expected start": job.expected_start && clock(job.expected_start),
    Started: job.started && clock(job.started),
    Ended: job.ended && clock(job.ended),
    Nodes: nodesOf(job),
    Restarts: restarts,
  };
}

/** What it has used, beside what it holds. */
function use({ job, now, used }) {
  if (!used || !job.started) return {};
  return {
    "CPU time": `${duration(used.cpu)}, ${Math.round(percent(used.cpu, runTime(job, now) * job.cpus))}% of its CPUs`,
    "Peak memory": used.peak_memory && bytes(used.peak_memory),
    "GPUs busy": used.gpu_percent !== null && `${Math.round(used.gpu_percent)}% of the time`,
    "Peak GPU memory": used.peak_gpu_memory && bytes(used.peak_gpu_memory),
  };
}

/** Each attempt with the wait before it. Where attempts are not on record, the time before the next is no wait. */
function stages({ job, now, restarts, earlier_attempts: earlier }) {
  const [end, all] = [job.ended ?? now, []];
  let [waitsSince, nextNumber] = [0, 1];
  // A job that is run again after its end counts as submitted anew.
  const waitUntil = (ended, number, submitted) => {
    const name = number === nextNumber ? "Waiting" : `${counted(number - nextNumber, "earlier attempt")}`;
    all.push({
      name,
      state: number === nextNumber ? "pending" : "cancelled",
      started: Math.max(waitsSince, submitted),
      ended,
    });
  };
  for (const { number, state, cause, nodes, submitted, started, ended } of earlier.filter(
    (attempt) => attempt.started,
  )) {
    waitUntil(started, number, submitted);
    all.push({ name: `Attempt ${number}`, remark: `on ${nodes}: ${cause || state}`, state, started, ended });
    [waitsSince, nextNumber] = [ended, number + 1];
  }
  waitUntil(job.started ?? end, restarts + 1, job.submitted);
  if (job.expected_start > now)
    all.push({ name: "Expected wait", state: "pending.ahead", started: now, ended: job.expected_start });
  if (job.started)
    all.push({
      name: restarts ? `Attempt ${restarts + 1}` : "Running",
      state: job.state,
      started: job.started,
      ended: end,
    });
  if (job.started && job.limit && !job.ended) {
    all.push({
      name: "Time left",
      state: "running.ahead",
      started: now,
      ended: job.started + job.suspended + job.limit,
    });
  }
  return all;
}

function timeline(answer) {
  const { job, now, steps_left_out: leftOut } = answer;
  const steps = answer.steps.map((step) => ({ ...step, ended: step.ended ?? job.ended ?? now }));
  const own = stages(answer);
  const last = Math.max(...[...own, ...steps].map((stage) => stage.ended));
  const share = (ms) => percent(Math.max(ms, 0), last - own[0].started);
  const row = ({ name, remark, state, started, ended }) => [
    make("span.stage", { title: name }, name),
    make(
      "div",
      {},
      make(`span.${state}`, { style: `left: ${share(started - own[0].started)}%; width: ${share(ended - started)}%` }),
    ),
    make("span.quiet", {}, duration(ended - started)),
    remark && make("p.quiet", {}, remark),
  ];
  const rows = steps.map(row);
  if (leftOut > 0)
    rows.splice(
      steps.length / 2,
      0,
      make("p.quiet", {}, `${counted(leftOut, "more step")} between these; sacct lists all.`),
    );
  return make("div.timeline", {}, own.map(row), rows);
}
