// Building blocks of the page. Text only ever becomes text nodes, never markup.

const SVG_TAGS = new Set(["g", "path", "line", "text", "circle"]);

export const find = (selector) => document.querySelector(selector);

/** Makes an element from "tag.class", its attributes and its children. What is null or false is left out. */
export function make(description, attributes = {}, ...children) {
  const [tag, ...classes] = description.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes.map((name) => name.replaceAll(" ", "-")));
  for (const [name, value] of Object.entries(attributes)) setAttribute(element, name, value);
  element.append(...children.flat().filter(isPresent));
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
  const [present, wanted] = [[...parent.childNodes], [children].flat().filter(isPresent)];
  present.slice(wanted.length).forEach((node) => node.remove());
  wanted.forEach((child, position) => {
    const [old, node] = [present[position], child instanceof Node ? child : document.createTextNode(child)];
    if (!old) return parent.append(node);
    if (old.isEqualNode(node)) return;
    if (old.nodeName !== node.nodeName || node.nodeType === Node.TEXT_NODE) return old.replaceWith(node);
    old.getAttributeNames().filter((name) => !node.hasAttribute(name)).forEach((name) => old.removeAttribute(name));
    for (const { name, value } of node.attributes) setAttribute(old, name, value);
    show(old, [...node.childNodes]);
  });
}

export const percent = (part, whole) => (whole ? Math.min(100, (100 * part) / whole) : 0);
export const meter = (part, whole) => make("span.meter", {}, make("span", { style: `width: ${percent(part, whole)}%` }));
export const jobLink = (label) => make("a", { href: `#job=${encodeURIComponent(label)}` }, label);
export const count = new Intl.NumberFormat("en").format;

export function bytes(amount) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(amount, 1)) / 10));
  return `${Number((amount / 1024 ** power).toFixed(1))}${"BKMGTP"[power]}`;
}

/** The two largest units, as in "2h 5m". */
export function duration(ms) {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  const fields = [[seconds / 86400, "d"], [(seconds / 3600) % 24, "h"], [(seconds / 60) % 60, "m"], [seconds % 60, "s"]];
  const first = fields.findIndex(([amount]) => amount >= 1);
  if (first < 0) return ms >= 1 ? `${Math.round(ms)}ms` : "0s";
  const stated = fields.slice(first, first + 2).filter(([amount]) => amount >= 1);
  return stated.map(([amount, unit]) => Math.floor(amount) + unit).join(" ");
}

/** With the date, unless it is today. */
export function clock(ms, timeStyle = "medium") {
  const time = new Date(ms);
  const dateStyle = time.toDateString() === new Date().toDateString() ? undefined : "medium";
  return time.toLocaleString(undefined, { dateStyle, timeStyle, hourCycle: "h23" });
}
