// Keeps the page's data fresh, and holds the key that `rota web` put into the link.

const KEY = "rota-key";
const INTERVAL_MS = 2000;
const PATIENCE_MS = 15000;
/** However large the cluster, one page takes at most this share of a core on a controller. */
const LOAD = 0.1;

export const key = () => localStorage.getItem(KEY);
export const forgetKey = () => localStorage.removeItem(KEY);

/** Takes the key out of the address, so that a link that is copied from there signs nobody in. */
export function adoptKey() {
  const given = new URLSearchParams(location.hash.slice(1)).get("key");
  if (!given) return false;
  localStorage.setItem(KEY, given);
  history.replaceState(null, "", location.pathname);
  return true;
}

/** Asks for one topic again and again, while the page is in sight and `query` gives something. */
export class Feed {
  #timer;
  #asking;

  constructor(topic, query, onData, onFailure) {
    Object.assign(this, { topic, query, onData, onFailure });
    document.addEventListener("visibilitychange", () => this.refresh());
  }

  async refresh() {
    clearTimeout(this.#timer);
    this.#asking?.abort();
    const [query, began, asking] = [this.query(), performance.now(), (this.#asking = new AbortController())];
    if (!query || !key() || document.hidden) return;
    const answer = await this.#ask(query, AbortSignal.any([asking.signal, AbortSignal.timeout(PATIENCE_MS)]));
    if (asking.signal.aborted) return;
    const pause = answer.status === 200 ? (performance.now() - began) / LOAD : 0;
    this.#timer = setTimeout(() => this.refresh(), Math.max(INTERVAL_MS, pause));
    if (answer.status === 200) this.onData(answer.body);
    else this.onFailure?.(answer.status, answer.body?.error);
  }

  async #ask(query, signal) {
    try {
      const headers = { authorization: `Bearer ${key()}` };
      const response = await fetch(`data/${this.topic}?${new URLSearchParams(query)}`, { headers, signal });
      return { status: response.status, body: await response.json() };
    } catch {
      return { status: 0 };
    }
  }
}
