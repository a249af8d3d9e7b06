// Keeps the page's data fresh, and knows when it is not. All that the page has of the cluster is in a feed.

import { ask, key } from "./key.js";
import { show } from "./view.js";

const INTERVAL_MS = 2000;
/** Where answers are slow, a page leaves its controller alone for so many times as long. */
const REST = 10;
const LONGEST_PAUSE_MS = 10_000;
/** An answer that takes longer than this is late. */
const LATE_MS = 4000;

/** Tells of each "answer", and of a key that was "refused". */
export const news = new EventTarget();
const feeds = [];

/** Asks for one topic again and again, while the page is in sight and `query` gives something. */
export class Feed {
  #timer;
  #asking = null;
  #parameters = null;
  #lastTook = 0;
  #pause = INTERVAL_MS;
  #data = null;
  #receivedAt = null;
  #failure = null;

  /** `draw` fills the elements below `root` that are marked `data-live`. `forget` drops whatever else it has kept. */
  constructor({ topic, root, query, draw, forget, onMissing, interval = INTERVAL_MS }) {
    Object.assign(this, { topic, root, query, draw, forget, onMissing, interval });
    feeds.push(this);
  }

  /** After the address or the key has changed. */
  update() {
    const query = key() && this.query();
    const parameters = query ? String(new URLSearchParams(query)) : null;
    if (parameters === null) return this.reset();
    if (parameters === this.#parameters) return this.#data && this.draw(this.#data);
    this.#parameters = parameters;
    this.#refresh();
  }

  reset() {
    this.#stop();
    this.#parameters = null;
    this.#empty();
  }

  wake() {
    if (this.#parameters !== null) this.#refresh();
  }

  /** `null` while all is well. */
  get trouble() {
    const isLate = this.#asking !== null && Date.now() - this.#asking.began > LATE_MS;
    return this.#failure || isLate ? { error: this.#failure?.body?.error, since: this.#receivedAt } : null;
  }

  /** Also for a moment after the tab or the phone wakes up. */
  get isOld() {
    return this.trouble !== null || (this.#data !== null && Date.now() - this.#receivedAt > this.#pause + LATE_MS);
  }

  #stop() {
    clearTimeout(this.#timer);
    this.#asking?.controller.abort();
    this.#asking = null;
  }

  #empty() {
    this.#data = this.#receivedAt = this.#failure = null;
    this.root.querySelectorAll("[data-live]").forEach((part) => show(part, []));
    this.forget?.();
  }

  async #refresh() {
    this.#stop();
    if (document.hidden || !key()) return;
    const [controller, began, usedKey] = [new AbortController(), Date.now(), key()];
    this.#asking = { controller, began };
    const answer = await ask(`data/${this.topic}?${this.#parameters}`, usedKey, { signal: controller.signal });
    if (controller.signal.aborted) return;
    this.#asking = null;

    // One slow answer is an accident. Two in a row are a large cluster.
    const took = answer.status === 200 ? Date.now() - began : 0;
    this.#pause = Math.min(LONGEST_PAUSE_MS, Math.max(this.interval, REST * Math.min(took, this.#lastTook)));
    this.#lastTook = took;
    this.#timer = setTimeout(() => this.#refresh(), this.#pause);
    this.#take(answer, usedKey);
    news.dispatchEvent(new Event("answer"));
  }

  #take(answer, usedKey) {
    if (answer.status === 200) {
      [this.#data, this.#receivedAt, this.#failure] = [answer.body, Date.now(), null];
      this.draw(answer.body);
    } else if (answer.status === 401) {
      if (usedKey === key()) news.dispatchEvent(new Event("refused"));
    } else if (answer.status === 404 && this.onMissing) {
      this.#empty();
      this.onMissing(answer.body.error);
    } else {
      this.#failure = answer;
    }
  }
}

export const allFeeds = () => feeds;

document.addEventListener("visibilitychange", () => feeds.forEach((feed) => feed.wake()));
addEventListener("online", () => feeds.forEach((feed) => feed.wake()));
