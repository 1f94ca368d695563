// This page's copy of the project's record: what the server has saved, with the outbox's edits laid over it.
//
// The record knows a class by an id, and an image by its content. The rest of the page uses names and image
// numbers, which `show` puts in the store. An item is a label under its image's id, or a stroke or click under its own.

import { outbox } from "./outbox.js";
import { emit, hasTags, joinTags, marks, store } from "./store.js";

const saved = { classes: new Map(), items: new Map() };
let unsaved = new Map(); // items

/** `kind` is "labels", "marks" or "clicks". `ids` holds the id of each image, by its number. */
export const record = { kind: "labels", ids: [], classes: new Map() };
const numbers = new Map(); // of the copies that share an id

export function openRecord(kind, ids) {
  Object.assign(record, { kind, ids });
  ids.forEach((id, number) => (numbers.has(id) ? numbers.get(id).push(number) : numbers.set(id, [number])));
}

export const itemAt = (key) => (unsaved.has(key) ? unsaved.get(key) : saved.items.get(key)) ?? null;
export const itemKeys = () => [...new Set([...saved.items.keys(), ...unsaved.keys()])];

/** The class that an id stands for after any merges, or undefined if it was deleted. */
export function liveClass(id, classes = record.classes) {
  let details = classes.get(id);
  for (let hops = 0; details?.into && hops < classes.size; hops++) details = classes.get(details.into);
  return details?.deleted ? undefined : details;
}

/** The names of an item's live classes. It has several only if they are tags. */
export const classesOf = (item) => (item?.class ?? "").split(";").flatMap((id) => liveClass(id)?.name ?? []);

const nextValue = (classes) => [...classes.values()].reduce((most, { value }) => Math.max(most, value + 1), 0);

function setItems(items, groups = []) {
  for (const [item, keys] of groups) for (const key of keys) items.set(key, item);
}

/** Take in the server's changes, if there are any, and the outbox as it is now. */
export function show({ classes = {}, items = [] } = {}) {
  for (const [id, details] of Object.entries(classes)) saved.classes.set(id, { id, ...details });
  setItems(saved.items, items);
  const [earlierClasses, earlierUnsaved] = [record.classes, unsaved];
  [record.classes, unsaved] = [new Map(saved.classes), new Map()];
  for (const edit of outbox.filter(({ kind }) => kind === record.kind)) layOver(edit.preview ?? edit);

  const nameIn = (classes, id) => liveClass(id, classes)?.name ?? null;
  const changed = [...earlierClasses.values()].filter(({ id }) => nameIn(earlierClasses, id) !== nameIn(record.classes, id));
  const live = [...record.classes.values()].filter(({ deleted }) => !deleted);
  store.details = new Map(live.map((details) => [details.name, details]));
  store.classes = [...store.details.keys()];
  if (record.kind !== "labels") showStrokes();
  else if (changed.length) showLabels(new Set([...itemKeys(), ...earlierUnsaved.keys()]));
  else showLabels(new Set([...items.flatMap(([, keys]) => keys), ...earlierUnsaved.keys(), ...unsaved.keys()]));
  emit("labels");
  for (const { id, name, deleted } of changed) if (!deleted) emit("renamed", [name, nameIn(record.classes, id)]);
}

function layOver({ uses = {}, classes = {}, items }) {
  for (const [id, details] of Object.entries(uses)) {
    if (!record.classes.has(id)) record.classes.set(id, { id, ...details, value: nextValue(record.classes) });
  }
  for (const [id, change] of Object.entries(classes)) {
    if (record.classes.has(id)) record.classes.set(id, { ...record.classes.get(id), ...change });
  }
  setItems(unsaved, items);
}

function showLabels(ids) {
  for (const id of ids) {
    const item = itemAt(id);
    const name = item && (item.class && (hasTags() ? joinTags(classesOf(item)) : classesOf(item)[0]));
    for (const number of numbers.get(id) ?? []) {
      if (typeof name === "string") store.labels.set(number, { ...item, name });
      else store.labels.delete(number);
    }
  }
  store.unsaved = new Set([...unsaved.keys()].flatMap((id) => numbers.get(id) ?? []));
}

function showStrokes() {
  const strokes = itemKeys().map((id) => ({ ...itemAt(id), id, label: liveClass(itemAt(id)?.class)?.name }));
  marks.strokes = strokes.filter(({ label, mark }) => label || mark);
  marks.unsaved = new Set(unsaved.keys());
}
