// The edits that the server has not saved yet. The browser's storage keeps them through a reload or a restart.
//
// Both pages share it, so whichever is opened next saves the labels and the strokes that are left. The storage
// belongs to one port. A cookie reaches the others, and tells a page there that work is waiting here.

const YEAR = 365 * 24 * 3600;

let prefix = "";
let cookie = "";
export const outbox = [];

/** Take on what earlier tabs left. The server applies an edit once, however many tabs send it. */
export function openOutbox(projectKey) {
  prefix = `unsaved ${projectKey} `;
  cookie = `unsaved-${projectKey}-`;
  outbox.push(...stored().sort().map((name) => JSON.parse(localStorage.getItem(name))).filter(Boolean));
  latest = Number.parseInt(outbox.at(-1)?.id) || 0;
  signal();
}

const stored = () => Object.keys(localStorage).filter((name) => name.startsWith(prefix));

function signal() {
  const count = stored().length;
  document.cookie = `${cookie}${location.port}=${count}; path=/; samesite=strict; max-age=${count && YEAR}`;
}

/** Returns [port, count] for each other port on which this browser keeps unsaved edits of the project. */
export function leftElsewhere() {
  const own = document.cookie.split("; ").filter((each) => cookie && each.startsWith(cookie));
  return own.map((each) => each.slice(cookie.length).split("=").map(Number)).filter(([port]) => port !== Number(location.port));
}

let latest = 0;

/** Returns the edit's id. Ids sort in the order in which the edits were made. */
export function enqueue(edit) {
  latest = Math.max(latest + 1, Date.now());
  const entry = { ...edit, id: `${latest}-${crypto.getRandomValues(new Uint32Array(1))[0]}` };
  outbox.push(entry);
  try {
    localStorage.setItem(prefix + entry.id, JSON.stringify(entry));
    signal();
  } catch {
    // The storage is full. The edit still waits in memory, and the tab asks before it closes.
  }
  return entry.id;
}

export function dequeue() {
  localStorage.removeItem(prefix + outbox.shift().id);
  signal();
}

addEventListener("beforeunload", (event) => outbox.length && event.preventDefault());
