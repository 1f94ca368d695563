// The edits that the server has not saved yet. The browser's storage keeps them through a reload or a restart.
//
// Both pages share it, so whichever is opened next saves the labels and the strokes that are left.

let prefix = "";
export const outbox = [];

/** Take on what earlier tabs left. The server applies an edit once, however many tabs send it. */
export function openOutbox(projectKey) {
  prefix = `unsaved ${projectKey} `;
  const left = Object.keys(localStorage).filter((name) => name.startsWith(prefix));
  outbox.push(...left.sort().map((name) => JSON.parse(localStorage.getItem(name))).filter(Boolean));
  latest = Number.parseInt(outbox.at(-1)?.id) || 0;
}

let latest = 0;

/** Returns the edit's id. Ids sort in the order in which the edits were made. */
export function enqueue(edit) {
  latest = Math.max(latest + 1, Date.now());
  const entry = { ...edit, id: `${latest}-${crypto.getRandomValues(new Uint32Array(1))[0]}` };
  outbox.push(entry);
  try {
    localStorage.setItem(prefix + entry.id, JSON.stringify(entry));
  } catch {
    // The storage is full. The edit still waits in memory, and the tab asks before it closes.
  }
  return entry.id;
}

export function dequeue() {
  localStorage.removeItem(prefix + outbox.shift().id);
}

addEventListener("beforeunload", (event) => outbox.length && event.preventDefault());
