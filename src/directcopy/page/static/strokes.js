// The brush's strokes: what the server has, with the changes that are still on their way, and undo.
//
// A stroke is {id, image, label, points}. A change is {remove: [id], add: [stroke]}.

import { dequeue, enqueue, openOutbox, outbox } from "./outbox.js";
import { get, post } from "./server.js";
import { emit } from "./store.js";

const POLL_MILLISECONDS = 1500;
const REFUSALS = [400, 413];

export const marks = { revision: null, classes: [], strokes: [], unsaved: new Set() };
export const history = { undo: [], redo: [] };
let stored = [];
let wake = () => {};

export const newId = () => `s${[...crypto.getRandomValues(new Uint32Array(2))].map((each) => each.toString(36)).join("")}`;

function update() {
  const strokes = new Map(stored.map((stroke) => [stroke.id, stroke]));
  for (const { remove, add } of outbox) {
    remove.forEach((id) => strokes.delete(id));
    add.forEach((stroke) => strokes.set(stroke.id, stroke));
  }
  marks.strokes = [...strokes.values()];
  marks.unsaved = new Set(outbox.flatMap(({ add }) => add.map(({ id }) => id)));
  emit("labels");
}

function send(removed, added) {
  enqueue({ remove: removed.map(({ id }) => id), add: added });
  update();
  wake();
}

export function change(removed, added) {
  history.undo.push([removed, added]);
  history.redo = [];
  send(removed, added);
}

/** Take the last step of "undo" or of "redo". */
export function step(from) {
  const last = history[from].pop();
  if (!last) return;
  history[from === "undo" ? "redo" : "undo"].push(last.toReversed());
  send(last[1], last[0]);
}

async function exchange() {
  const sending = outbox.length > 0;
  try {
    const reply = await (sending ? post("brush/marks", outbox[0]) : get("brush/marks", { known: marks.revision }));
    if (sending) dequeue();
    emit("notices", reply.notices);
    if (!reply.strokes) return;
    [marks.revision, marks.classes, stored] = [reply.revision, reply.classes, reply.strokes];
    update();
    if (!outbox.length) emit("marks");
  } catch (failure) {
    if (!sending || !REFUSALS.includes(failure.status)) throw failure;
    dequeue();
    emit("refused", failure.message);
    update();
  }
}

export async function keepStrokesSaved(projectKey) {
  openOutbox(`brush-${projectKey}`);
  for (;;) {
    const failure = await exchange().then(() => null, (error) => error);
    emit("connection", failure);
    if (failure || !outbox.length) await new Promise((resolve) => setTimeout((wake = resolve), POLL_MILLISECONDS));
  }
}
