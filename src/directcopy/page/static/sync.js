// Keeping a page and the server in step: edits go out in order, and changes and answers come back.
//
// page/edits.py describes an edit. It shows at once, marked as unsaved.

import { dequeue, enqueue, openOutbox, outbox } from "./outbox.js";
import { openRecord, record, show } from "./record.js";
import { get, post } from "./server.js";
import { emit, setAnswers, store } from "./store.js";

const POLL_MILLISECONDS = 1500;
const REFUSALS = [400, 413];
const WRONG_TOKEN = 403;

let revision = 0; // of the server's record, as far as the page has it
let answered = null; // the revision that `store.answers`, or the brush's overlay, is of
let wake = () => {};
let whenSaved = [];

/** `kind` is the record that this page shows: "labels", "marks" or "clicks". */
export async function startSync(kind = "labels") {
  openOutbox(store.project.key);
  const [ids, changes] = await Promise.all([kind === "labels" ? get("ids") : [], get("changes", { kind, since: 0 })]);
  openRecord(kind, ids);
  takeIn(changes, true);
  keepInStep();
}

/** Returns the edit's id. */
export function submit(edit) {
  const id = enqueue({ kind: record.kind, ...edit });
  show();
  wake();
  return id;
}

/** Resolves once the server has every edit. */
export const saved = () => (outbox.length ? new Promise((resolve) => whenSaved.push(resolve)) : Promise.resolve());

/** Resolves once the answers are those of the labels on the screen. */
export async function answersAreCurrent() {
  await saved();
  await refit();
  await findingUnknown;
}

export const isAnswered = () => answered === revision;

const position = () => ({ kind: record.kind, since: revision });

function takeIn(changes, outboxChanged) {
  const isNew = outboxChanged || changes.revision !== revision;
  revision = changes.revision;
  if (isNew) show(changes);
  emit("notices", changes);
}

/** An edit that is refused is dropped alone. The later ones need nothing of it. */
async function saveNext() {
  const [edit] = outbox;
  try {
    const changes = await post(`edits?${new URLSearchParams(position())}`, { ...edit, preview: undefined });
    dequeue();
    takeIn(changes, true);
    changes.remarks.forEach((text) => emit("remark", text));
  } catch (failure) {
    if (!REFUSALS.includes(failure.status)) throw failure;
    dequeue();
    emit("refused", edit.id);
    emit("remark", `A change was not made. ${failure.message}`);
    show();
  }
}

async function keepInStep() {
  for (;;) {
    let failure = null;
    try {
      if (outbox.length) await saveNext();
      else takeIn(await get("changes", position()));
      if (record.kind === "labels") refit();
      else if (!outbox.length && answered !== revision) emit("marks", (answered = revision));
    } catch (error) {
      failure = error;
    }
    if (failure?.status === WRONG_TOKEN) return emit("outdated", failure);
    emit("connection", failure);
    if (!outbox.length) {
      whenSaved.forEach((resolve) => resolve());
      whenSaved = [];
    }
    if (failure || !outbox.length) {
      await new Promise((resolve) => setTimeout((wake = resolve), POLL_MILLISECONDS));
    }
  }
}

let [refitting, findingUnknown] = [null, null];

async function fetchUnknown() {
  for (let asked = null; asked !== store.answers?.guesses; ) {
    asked = store.answers?.guesses;
    const images = await get("unknown").catch(() => null); // the banner tells of a failure
    const earlier = store.answers?.unknown;
    if (!images || !earlier || (images.length === earlier.size && images.every((image) => earlier.has(image)))) continue;
    setAnswers({ ...store.answers, unknown: new Set(images) });
  }
}

/** One request at a time, so labels that come during a long refit share the next one. */
function refit() {
  if (answered !== revision) refitting ??= fetchAnswers().finally(() => (refitting = null));
  return refitting;
}

async function fetchAnswers() {
  store.refitting = true;
  emit("refitting");
  while (answered !== revision) {
    const asked = revision;
    try {
      const answers = await get("answers");
      setAnswers(answers && { ...answers, unknown: store.answers?.unknown ?? new Set() });
      findingUnknown ??= fetchUnknown().finally(() => (findingUnknown = null));
    } catch (failure) {
      if (!failure.status) break; // tried again once the server answers
      emit("toast", `There are no new guesses. ${failure.message}`);
    }
    answered = asked;
  }
  store.refitting = false;
  emit("refitting");
}
