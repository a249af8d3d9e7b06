// Building blocks of the page. Text only ever becomes text nodes, never markup.

const SVG_TAGS = new Set(["g", "path", "line", "text", "circle"]);

export const find = (selector) => document.querySelector(selector);
export const findAll = (selector) => [...document.querySelectorAll(selector)];

/** Makes an element from "tag.class", its attributes and its children. What is null or false is left out. */
export function make(description, attributes = {}, ...children) {
  const [tag, ...classes] = description.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes.map((name) => name.replaceAll(" ", "-")));
  for (const [name, value] of Object.entries(attributes)) setAttribute(element, name, value);
  element.append(...children.flat(Infinity).filter(isPresent));
  return element;
}

const isPresent = (value) => value !== null && value !== undefined && value !== false;

function setAttribute(element, name, value) {
  // The page's security policy refuses style attributes, but not this way to the same end.
  if (name === "style") element.style.cssText = value;
  else if (isPresent(value)) element.setAttribute(name, value);
}

/** Gives `parent` these children. It changes only what differs, so focus, hover and selections stay. */
export function show(parent, children) {
  const [present, wanted] = [[...parent.childNodes], [children].flat(Infinity).filter(isPresent)];
  present.slice(wanted.length).forEach((node) => node.remove());
  wanted.forEach((child, position) => {
    const [old, node] = [present[position], child instanceof Node ? child : document.createTextNode(child)];
    if (!old) return parent.append(node);
    if (old.isEqualNode(node)) return;
    if (old.nodeName !== node.nodeName || node.nodeType === Node.TEXT_NODE) return old.replaceWith(node);
    old
      .getAttributeNames()
      .filter((name) => !node.hasAttribute(name))
      .forEach((name) => old.removeAttribute(name));
    for (const { name, value } of node.attributes) setAttribute(old, name, value);
    show(old, [...node.childNodes]);
  });
}

export const percent = (part, whole) => (whole ? Math.min(100, (100 * part) / whole) : 0);
export const meter = (part, whole) =>
  make("span.meter", {}, make("span", { style: `width: ${percent(part, whole)}%` }));
export const badge = (state) => make(`span.badge.${state}`, {}, state);
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const count = new Intl.NumberFormat("en").format;
export const counted = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;

export const figure = (tone, title, value, remark, bar) =>
  make(
    `div.card.${tone}`,
    {},
    make("h2", {}, title),
    make("p", {}, make("strong", {}, value), make("span", {}, remark)),
    bar,
  );

/** A list of names and values, without those that have none. */
export function facts(values) {
  const stated = Object.entries(values).filter(([, value]) => value);
  return make(
    "dl",
    {},
    stated.map(([name, value]) => [make("dt", {}, name), make("dd", {}, value)]),
  );
}

export function bytes(amount) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(amount, 1)) / 10));
  return `${Number((amount / 1024 ** power).toFixed(1))}${"BKMGTP"[power]}`;
}

/** The two largest units, as in "2h 5m". */
export function duration(ms) {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  const fields = [
    [seconds / 86400, "d"],
    [(seconds / 3600) % 24, "h"],
    [(seconds / 60) % 60, "m"],
    [seconds % 60, "s"],
  ];
  const first = fields.findIndex(([amount]) => amount >= 1);
  if (first < 0) return ms >= 1 ? `${Math.round(ms)}ms` : "0s";
  const stated = fields.slice(first, first + 2).filter(([amount]) => amount >= 1);
  return stated.map(([amount, unit]) => Math.floor(amount) + unit).join(" ");
}

// Times are put together by hand, since each locale writes them differently and the page is in English.
const MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
const MINUTES_PER_TICK = [0.25, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880];
const twoDigits = (number) => String(number).padStart(2, "0");
const dayOf = (time) => `${time.getDate()} ${MONTHS[time.getMonth()]}`;

/** With the date, unless it is today, and with the year, unless it is this one. */
export function clock(ms, { seconds = true } = {}) {
  const [time, today] = [new Date(ms), new Date()];
  const fields = [time.getHours(), time.getMinutes(), time.getSeconds()].slice(0, seconds ? 3 : 2);
  const year = time.getFullYear() === today.getFullYear() ? "" : ` ${time.getFullYear()}`;
  const date = time.toDateString() === today.toDateString() ? "" : `${dayOf(time)}${year}, `;
  return date + fields.map(twoDigits).join(":");
}

/** Round local times for an axis, at most about `most` of them, each with its label. Midnight shows its date. */
export function ticks(start, end, most) {
  const step = 60_000 * (MINUTES_PER_TICK.find((minutes) => end - start <= minutes * 60_000 * most) ?? 10_080);
  const [zone, found] = [new Date(end).getTimezoneOffset() * 60_000, []];
  for (let ms = Math.ceil((start - zone) / step) * step + zone; ms <= end; ms += step) {
    const text = clock(ms, { seconds: step < 60_000 })
      .split(", ")
      .at(-1);
    found.push([ms, text === "00:00" ? dayOf(new Date(ms)) : text]);
  }
  return found;
}
