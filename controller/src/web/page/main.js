// Signs the user in and out, shows the view that the address names, and says when its data is not current.

import "./accounts.js";
import { address, go, href, setHash, view } from "./address.js";
import { showControllers } from "./cluster.js";
import { Feed, allFeeds, news } from "./feed.js";
import "./job.js";
import "./jobs.js";
import { ask, key, setKey, stored } from "./key.js";
import { forgetUse } from "./live.js";
import "./node.js";
import "./timeline.js";
import { clock, duration, find, findAll, make, sentence, show } from "./view.js";

const RETRY_MS = 2000;
const BAD_LINK = "That link has expired, or is not this cluster's.";

let session = null;
/** The last address, to which a link that has nothing but a key returns. */
let lastHash = "#";

const sessionFeed = new Feed({
  topic: "session",
  root: find("header"),
  query: () => ({}),
  draw: showSession,
  forget: () => (session = null),
});

function showSession(answer) {
  session = answer;
  document.title = `${session.name} · rota`;
  show(find("#name"), session.name);
  show(find("#user"), session.user);
  showControllers(session.controllers);
}

function notice(text) {
  show(find("#notice"), text ? make("p", {}, text, make("button", {}, "Dismiss")) : []);
}

/** A panel covers the page on a phone, so it has a banner of its own. */
function showHealth() {
  const troubles = allFeeds()
    .map((feed) => feed.trouble)
    .filter(Boolean);
  const isOld = allFeeds().some((feed) => feed.isOld) || Boolean(session?.stale);
  document.body.classList.toggle("old", isOld);
  findAll(".alarm").forEach((banner) => show(banner, alarm(troubles)));
}

function alarm(troubles) {
  if (troubles.length === 0) {
    const text = "This controller has no quorum, or is behind. It shows its own copy, which may be out of date.";
    return session?.stale ? make("p", {}, text, otherControllers()) : [];
  }
  const error = troubles.find((trouble) => trouble.error)?.error;
  const silence = sessionFeed.trouble ? "This controller does not answer. " : "An answer is late. ";
  const since = Math.min(...troubles.map((trouble) => trouble.since ?? Infinity));
  return make(
    "p",
    {},
    make("b", { role: "alert" }, error ? `${sentence(error)}. ` : silence),
    since < Infinity && `What you see is from ${clock(since)}, ${duration(Date.now() - since)} ago. `,
    "The page keeps trying.",
    otherControllers(),
  );
}

/** Buttons, since a link would hold the key. Behind a proxy, the controllers' own addresses are of no use. */
function otherControllers() {
  const own = session?.controllers.find((controller) => controller.serves);
  if (!own?.address.endsWith(`:${location.port || 443}`) || location.pathname !== "/") return [];
  // Those that this controller cannot reach may well be the ones that work.
  const others = session.controllers.filter(({ serves }) => !serves);
  return others.map(({ name, address }) => make("button", { value: address }, `Open ${name}`));
}

function moveTo(controller) {
  const scheme = /^(127\.|\[::1\])/.test(controller) ? "http" : "https";
  location.assign(`${scheme}://${controller}/${href({ key: key() })}`);
}

/** The key that is there stays until the cluster has accepted the new one. */
async function signIn(offered) {
  const { status } = await ask("data/session", offered);
  if (status === 200) {
    if (offered !== key()) forgetData();
    setKey(offered);
    localStorage.removeItem(stored("wanted"));
    notice(null);
    showView();
  } else if (status === 401) {
    notice(key() ? `${BAD_LINK} You are still signed in.` : BAD_LINK);
  } else {
    notice("This controller cannot check the link now. The page keeps trying.");
    setTimeout(signIn, RETRY_MS, offered);
  }
}

async function signOut() {
  const held = key();
  setKey(null);
  forgetData();
  localStorage.removeItem(stored("wanted"));
  setHash("#");
  dispatchEvent(new HashChangeEvent("hashchange"));
  revoke(held);
}

async function revoke(held) {
  const { status } = await ask("sign-out", held, { method: "POST" });
  if ([200, 401].includes(status)) return notice("You are signed out, and the link no longer works.");
  notice("You are signed out here, but the link still works. Leave this tab open, or run rota token revoke.");
  setTimeout(revoke, RETRY_MS, held);
}

function forgetData() {
  allFeeds().forEach((feed) => feed.reset());
  forgetUse();
  document.title = "rota";
}

/** Takes a key out of the address, so that a link that is copied from there signs nobody in. */
function onAddress() {
  const offered = address().key;
  if (offered !== undefined) {
    const views = [href({ key: "" }), lastHash, localStorage.getItem(stored("wanted"))];
    setHash(views.find((hash) => hash && hash !== "#") ?? "#");
    signIn(offered);
    return dispatchEvent(new HashChangeEvent("hashchange"));
  }
  lastHash = href({});
  // The link from `rota web` may open in another tab, which then goes on to what was asked for here.
  if (!key() && lastHash !== "#") localStorage.setItem(stored("wanted"), lastHash);
  showView();
}

function showView() {
  const [isSignedIn, { job, node }, panel] = [Boolean(key()), address(), find("dialog")];
  find("#sign-in").hidden = isSignedIn;
  findAll("nav, main, #sign-out").forEach((part) => (part.hidden = !isSignedIn));
  show(find("#awaited"), job ? `Job ${job} opens once you have.` : node ? `Node ${node} opens once you have.` : []);
  findAll("nav a").forEach((tab) => (tab.ariaCurrent = tab.dataset.view === view() ? "page" : null));
  findAll("main > *").forEach((part) => (part.hidden = !part.dataset.views.split(" ").includes(view())));
  [find("#job").hidden, find("#node").hidden] = [!job, Boolean(job)];
  if (!isSignedIn || !(job || node)) panel.close();
  else if (!panel.open) panel.showModal();
  allFeeds().forEach((feed) => feed.update());
  showHealth();
}

function closePanel(event) {
  event.preventDefault();
  go({ job: "", node: "" });
}

find("#close").onclick = find("dialog").oncancel = closePanel;
find("dialog").onclick = (event) => {
  if (event.target === event.currentTarget) closePanel(event);
};
find("#sign-out").onclick = signOut;
find("#sign-in form").onsubmit = (event) => {
  event.preventDefault();
  signIn(find("#link").value.trim().split("key=").at(-1));
  event.target.reset();
};
find("#notice").onclick = ({ target }) => {
  if (target.matches("button")) notice(null);
};
for (const banner of findAll(".alarm")) {
  banner.onclick = ({ target }) => {
    if (target.value) moveTo(target.value);
  };
}
// A whole row is a target for a finger.
document.addEventListener("click", ({ target }) => {
  if (getSelection().isCollapsed && !target.closest("a")) target.closest("tr")?.querySelector("a")?.click();
});

news.addEventListener("answer", showHealth);
news.addEventListener("refused", () => {
  setKey(null);
  forgetData();
  notice("Your key has expired, or was revoked.");
  onAddress();
});
// Another tab has signed in or out.
addEventListener("storage", (event) => {
  if (event.key !== stored("key") && event.key !== null) return;
  forgetData();
  notice(null);
  showView();
});
addEventListener("hashchange", onAddress);
setInterval(showHealth, 1000);
onAddress();
