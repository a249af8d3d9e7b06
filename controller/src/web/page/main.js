// Signs the user in, starts the feeds, and says when what the page shows is not current.

import { setUpCharts, showCharts } from "./charts.js";
import { showCluster, showControllers } from "./cluster.js";
import { Feed, adoptKey, forgetKey, key } from "./feed.js";
import { refreshJobs, setUpJobs } from "./jobs.js";
import { find, make, show } from "./view.js";

let others = [];

const feeds = [
  new Feed("cluster", () => ({}), onCluster, onFailure),
  new Feed("samples", () => ({ seconds: find("#range :checked").value }), showCharts),
  new Feed("controllers", () => ({}), (controllers) => {
    others = controllers.filter(({ serves, role }) => !serves && role !== "unreachable");
    showControllers(controllers);
  }),
];

function alarm(...words) {
  find("#alarm").hidden = words.length === 0;
  show(find("#alarm"), words.flat());
}

function onCluster(cluster) {
  find("main").hidden = false;
  find("main").classList.remove("old");
  showCluster(cluster);
  if (cluster.stale) alarm("This controller has no quorum, or is behind. It shows its own copy, which may be out of date.");
  else alarm();
}

function onFailure(status) {
  if (status === 401) {
    signOut();
    return alarm("The link has expired, or is not this cluster's.");
  }
  find("main").classList.add("old");
  const link = ({ name, address }) => {
    const scheme = /^(127\.|\[::1\])/.test(address) ? "http" : "https";
    return make("a", { href: `${scheme}://${address}/#key=${key()}` }, `Open ${name}`);
  };
  alarm(status === 503 ? "This controller has no quorum." : "This controller does not answer.", others.map(link));
}

function signOut() {
  forgetKey();
  find("main").hidden = true;
  ["#name", "#user", "#controllers"].forEach((part) => show(find(part), []));
  history.replaceState(null, "", location.pathname);
  start();
}

function start() {
  adoptKey();
  find("#sign-in").hidden = Boolean(key());
  find("#sign-out").hidden = !key();
  feeds.forEach((feed) => feed.refresh());
  if (key() || find("#job").open) refreshJobs();
}

setUpCharts();
setUpJobs();
find("#range").onchange = () => feeds[1].refresh();
find("#sign-out").onclick = signOut;
addEventListener("hashchange", start);
start();
