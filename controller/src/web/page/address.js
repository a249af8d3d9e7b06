// The address holds the view, so that a reload, Back and a copied link all show the same.

import { make } from "./view.js";

const VIEWS = ["own", "jobs", "cluster", "timeline", "accounts"];

export const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** Whatever is not among `allowed` counts as the first of them. */
export const oneOf = (name, allowed) => (allowed.includes(address()[name]) ? address()[name] : allowed[0]);
export const view = () => oneOf("view", VIEWS);
export const skip = () => Math.max(0, Math.min(1e9, parseInt(address().skip) || 0));
export const searchText = () => address().q ?? "";

/** The present address with these changes. An empty value takes its parameter out. */
export function href(changes) {
  const stated = Object.entries({ ...address(), ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(stated)}`;
}

/** It makes no entry in the browser's history that shows the same as the one before. */
export function go(changes, { replaces = false } = {}) {
  const [from, to] = [href({}), href(changes)];
  if (to === from) return;
  setHash(to, replaces);
  dispatchEvent(new HashChangeEvent("hashchange"));
}

export function setHash(hash, replaces = true) {
  history[replaces ? "replaceState" : "pushState"](null, "", location.pathname + (hash === "#" ? "" : hash));
}

/** Several tasks, as in `7_[4-9]`, lead to their array. */
export const jobHref = (label) => href({ job: label.split("_[")[0], node: "" });
export const nodeHref = (name) => href({ node: name, job: "" });
export const jobLink = (label) => make("a", { href: jobHref(label) }, label);
export const nodeLink = (name) => make("a", { href: nodeHref(name) }, name);

// The controls of a view only change the address, and are then set from it.

const TYPING_PAUSE_MS = 150;

export function bindSearch(input) {
  let typing = null;
  const search = () => {
    typing = null;
    // Back undoes a whole search, and not each letter.
    go({ q: input.value, skip: "", far: "" }, { replaces: Boolean(input.value && searchText()) });
  };
  input.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(search, TYPING_PAUSE_MS);
  };
  onAddress(() => {
    if (typing === null) input.value = searchText();
  });
}

/** For radio buttons whose name is a parameter. Gives a function that tells the choice. */
export function bindChoice(fieldset) {
  const buttons = [...fieldset.querySelectorAll("input")];
  const { name, value: usual } = buttons.find((button) => button.defaultChecked);
  const choice = () => oneOf(name, [usual, ...buttons.map((button) => button.value)]);
  fieldset.onchange = ({ target }) => go({ [name]: target.value === usual ? "" : target.value, skip: "" });
  onAddress(() => buttons.forEach((button) => (button.checked = button.value === choice())));
  return choice;
}

function onAddress(listener) {
  addEventListener("hashchange", listener);
  listener();
}

/** The range that a page shows, and links to its neighbours. */
export function pager({ shown, count, page, more }, format) {
  const turn = (text, to, isThere) => make("a.button", { href: isThere && href({ skip: to }) }, text);
  const range = `${format(skip() + 1)}–${format(skip() + shown)} of ${format(count)}${more ? " or more" : ""}`;
  const [hasEarlier, hasLater] = [skip() > 0, skip() + shown < count];
  return [
    make("span.count", {}, shown > 0 && range),
    (hasEarlier || hasLater) && turn("Previous", Math.max(0, Math.min(skip(), count) - page), hasEarlier),
    (hasEarlier || hasLater) && turn("Next", skip() + page, hasLater),
  ];
}
