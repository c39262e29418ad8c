// Requests to the server, and the few helpers that every part of the page uses.

const token = new URLSearchParams(location.hash.slice(1)).get("token");

export const $ = (id) => document.getElementById(id);

/** Make an element. Children that are strings stay text. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Call the API, posting `body` if there is one. Throws the server's message on failure. */
export async function request(path, parameters = {}, body = undefined) {
  const query = new URLSearchParams();
  for (const [key, values] of Object.entries(parameters)) {
    for (const value of [values].flat()) {
      if (value !== null && value !== undefined && value !== "") query.append(key, value);
    }
  }
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(`api/${path}?${query}`, { method: body ? "POST" : "GET", headers, body })
    .catch(() => { throw new Error("The viewer does not answer. Is cbir serve still running?"); });
  if (!response.ok) {
    throw new Error((await response.json().catch(() => ({}))).error ?? response.statusText);
  }
  return response;
}

export const json = async (...given) => (await request(...given)).json();

/** Wrap an async function so that it runs one call at a time, and of those waiting only the last. */
export function latest(work) {
  let running = false;
  let next = null;
  return async (...given) => {
    next = given;
    if (running) return;
    running = true;
    try {
      while (next) {
        const now = next;
        next = null;
        await work(...now);
      }
    } finally {
      running = false;
    }
  };
}

export function showError(error) {
  $("error").textContent = error?.message ?? "";
  $("error").hidden = !error;
}
