// Holds the key that `rota web` put into the link, and makes the requests that need it.

const PATIENCE_MS = 15_000;

/** Several clusters may be behind one proxy, each under its own path. */
export const stored = (name) => `rota-${name}${location.pathname === "/" ? "" : location.pathname}`;

export const key = () => localStorage.getItem(stored("key"));

export function setKey(value) {
  if (value) localStorage.setItem(stored("key"), value);
  else localStorage.removeItem(stored("key"));
}

/** Gives the status, and the body if a controller has written it. A status of 0 is no answer. */
export async function ask(path, withKey, { method, signal } = {}) {
  const signals = [signal, AbortSignal.timeout(PATIENCE_MS)].filter(Boolean);
  // A mangled link may hold what no header can.
  const headers = { "rota-key": withKey.replace(/[^\w]/g, "?").slice(0, 200) };
  try {
    const response = await fetch(path, { method, headers, signal: AbortSignal.any(signals) });
    const body = await response.json();
    // A proxy's own refusal says nothing about the key.
    return response.ok || body.error ? { status: response.status, body } : { status: 0 };
  } catch {
    return { status: 0 };
  }
}
