// The tree of accounts, each with its shares, its use, and how much of its limits and budgets is taken.

import { address, bindSearch, href, searchText, view } from "./address.js";
import { Feed } from "./feed.js";
import { bytes, count, counted, duration, find, make, meter, percent, show } from "./view.js";

const EXTENTS = {
  per_job: "for each job",
  per_node: "of a node, for each job",
  least_per_job: "at least, for each job",
  minutes_per_job: "for each job",
  running: "running",
  running_per_user: "running, for each user",
  queued: "queued",
  queued_per_user: "queued, for each user",
  running_minutes: "left to run",
};
const NOUNS = { jobs: "job", cpus: "CPU", gpus: "GPU", nodes: "node", billing: "billing unit" };
/** From this part on, a limit is about to stop jobs. */
const NEARLY_FULL = 90;

bindSearch(find("#account-search"));

new Feed({
  topic: "accounts",
  root: find("#accounts"),
  query: () => view() === "accounts" && { search: searchText(), open: address().open ?? "" },
  draw: showAccounts,
  interval: 5000,
});

function showAccounts({ rows, left_out: leftOut, own_limits: ownLimits }) {
  const own = make(
    "section.card",
    {},
    make("div.heading", {}, make("h2", {}, "Your limits, in whichever account")),
    limits(ownLimits),
  );
  show(find("#own-limits"), ownLimits.length > 0 && own);
  find("#accounts table").hidden = rows.length === 0;
  show(find("#accounts tbody"), rows.map(row));
  const none = searchText()
    ? `No account or user matches “${searchText()}”.`
    : "There are no accounts to show, and nobody waits for their turn.";
  show(find("#no-accounts"), rows.length > 0 ? [] : none);
  show(find("#accounts .remarks"), [
    leftOut > 0 && `${count(leftOut)} more are left out; search for them. `,
    rows.length > 0 && "Share and use are each a part of the total under the same parent. Past use fades with time.",
  ]);
}

function row(standing) {
  const { account, user, depth, own, shares, running, pending, cpus, gpus } = standing;
  const isOpen = address().open === account;
  const name =
    user ?? make("a", { href: href({ open: isOpen ? "" : account }), "aria-expanded": String(isOpen) }, account);
  const indent = searchText() ? 0 : depth + Number(Boolean(user && account));
  const held = [cpus > 0 && counted(cpus, "CPU"), gpus > 0 && counted(gpus, "GPU")].filter(Boolean).join(", ");
  return make(
    `tr.${user ? "member" : "account"}`,
    {},
    make(
      "td.holder",
      { style: `--depth: ${indent}` },
      name,
      user && account && searchText() !== "" && make("span.quiet", {}, ` in ${account}`),
      own && make("span.badge", {}, user ? "you" : "yours"),
    ),
    make("td.number", {}, shares ?? "–", make("span.unit", {}, shares === 1 ? " share" : " shares")),
    make("td.standing", {}, (user || account !== "root") && shareAndUse(standing)),
    make("td.number", {}, count(Math.round(standing.usage / 360) / 10), make("span.unit", {}, " billed hours")),
    make(
      "td.activity",
      {},
      running + pending > 0 && [`${count(running)} running, ${count(pending)} pending`, make("p.quiet", {}, held)],
    ),
    make("td.bounds", {}, limits(standing.limits)),
  );
}

function shareAndUse({ part_of_shares: shares, part_of_usage: usage }) {
  const gauge = (tone, title, part) => [
    make("span.quiet", {}, title),
    make(`div.${tone}`, {}, meter(part, 1)),
    make("span", {}, `${Math.round(100 * part)}%`),
  ];
  return make(
    "div.gauges",
    {},
    gauge("cpus", "Share", shares),
    gauge(usage > shares + 0.005 ? "poor" : "good", "Use", usage),
  );
}

const limits = (all) => all.length > 0 && make("ul.limits", {}, all.map(limit));

function limit({ extent, resource, limit: most, used, booked }) {
  const inMinutes = ["minutes_per_job", "running_minutes", "budget"].includes(extent);
  const number = (amount) => (resource === "memory" ? bytes(amount * 2 ** 20) : count(Math.round(amount)));
  const noun = NOUNS[resource] ?? resource;
  const plural = resource in NOUNS && most !== 1 ? `${noun}s` : noun;
  const unit = inMinutes ? `${resource === "billing" ? "billed" : noun} minutes` : plural;
  const whole = resource === "time" ? duration(most * 1000) : `${number(most)} ${unit}`;
  if (used === null) return make("li", {}, `${whole} ${EXTENTS[extent] ?? extent}`);

  const words =
    extent === "budget"
      ? `Budget: ${number(used)} of ${whole} spent`
      : `${number(used)} of ${whole} ${EXTENTS[extent]}`;
  const tone = most === 0 || percent(used + booked, most) >= NEARLY_FULL ? "poor" : "cpus";
  const bar = meter(used, most);
  bar.append(make("span.booked", { style: `width: ${percent(booked, most)}%` }));
  return make(`li.${tone}`, {}, words, booked > 0 && `, ${number(booked)} booked`, bar);
}
