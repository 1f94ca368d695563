// What a person can change, on the page and with the brush, and the undo and redo of both.

import { counted } from "./dom.js";
import { classesOf, itemAt, itemKeys, record } from "./record.js";
import { classWithKey, emit, freeKeys, hasTags, keyOf, namesIn, on, store } from "./store.js";
import { submit } from "./sync.js";

const MOST_UNDONE = 500;

/** A step's `id` is that of its latest edit, and its `place` is where it happened: an image, or a stroke's {image, point}. */
export const steps = { done: [], undone: [] };

on("refused", (id) => {
  for (const list of ["done", "undone"]) steps[list] = steps[list].filter((step) => step.id !== id);
});

const newId = (start) => start + [...crypto.getRandomValues(new Uint32Array(2))].map((part) => part.toString(36)).join("");
const idOf = (name) => store.details.get(name).id;

/** From a list of [key, item] to one of [item, keys]. */
function grouped(items) {
  const groups = Map.groupBy(items, ([, item]) => JSON.stringify(item));
  return [...groups.values()].map((group) => [group[0][1], group.map(([key]) => key)]);
}

/**
 * `items` is a list of [key, item or null]. `results` is the same as they will be, if they are sent as differences.
 * `also` holds the keys of the items that the change of `classes` takes along.
 */
function change(description, { uses = {}, classes = {}, items = [], results, also = [], place, ...settings }) {
  const made = Object.keys(uses).filter((id) => !record.classes.has(id));
  const asBefore = (id) => [id, { deleted: false, into: "", ...record.classes.get(id) }];
  const back = {
    classes: Object.fromEntries([...Object.keys(classes).map(asBefore), ...made.map((id) => [id, { deleted: true }])]),
    items: grouped([...items.map(([key]) => key), ...also].map((key) => [key, itemAt(key)])),
  };
  const edit = { uses, classes, items: grouped(items), ...settings };
  const forward = { ...edit, items: results ? grouped(results) : edit.items, classes: { ...classes, ...Object.fromEntries(made.map((id) => [id, { deleted: false }])) } };
  const step = { description, place, forward, back };
  steps.done = [...steps.done.slice(1 - MOST_UNDONE), step];
  steps.undone = [];
  step.id = submit({ ...edit, preview: results && forward });
}

/** The server takes back only what nobody has changed since. Until it has, the page shows a `preview`. */
function replay(from, to, direction, verb) {
  const step = from.pop();
  if (!step) return;
  to.push(step);
  step.id = submit({ undoes: step.id, preview: step[direction] });
  emit("replayed", step.place);
  emit("toast", `${verb}: ${step.description}`);
}

export const undo = () => replay(steps.done, steps.undone, "back", "Undone");
export const redo = () => replay(steps.undone, steps.done, "forward", "Redone");

/** Describe the classes that an edit uses, by their ids. A new one gets `wantedKey`, or else a free key. */
function used(names, wantedKey) {
  const keys = [...new Set([wantedKey, ...freeKeys()])].filter((key) => key && !classWithKey(key));
  const ids = new Map([...new Set(names)].filter(Boolean).map((name) => [name, store.details.get(name)?.id ?? newId("c")]));
  const describe = ([name, id]) => [id, { name, key: store.details.has(name) ? keyOf(name) : (keys.shift() ?? "") }];
  const classOf = (name) => (name ? namesIn(name).map((each) => ids.get(each)).join(";") || ";" : "");
  return { uses: Object.fromEntries([...ids].map(describe)), classOf };
}

/** `names` is a list of [image, class], and `originOf(image)` says how the image came to be shown. */
export function label(names, originOf, key = "", description = `labelling ${counted(names.length, "image")}`) {
  const { uses, classOf } = used(names.flatMap(([, name]) => namesIn(name)), String(key));
  const items = names.map(([image, name]) => [record.ids[image], { ...originOf(image), name: undefined, class: classOf(name) }]);
  change(description, { uses, items, place: names[0]?.[0] });
}

/** Add a tag to images, or remove it. Their other tags stay, also those that another tab has just given. */
export function setTag(images, name, adds, originOf, key = "") {
  const { uses, classOf } = used([name], String(key));
  const items = images.map((image) => [record.ids[image], { ...originOf(image), class: classOf(name), change: adds ? "add" : "remove" }]);
  const results = items.map(([id, item]) => {
    const others = classesOf(itemAt(id)).filter((other) => other !== name).map(idOf);
    return [id, { ...item, class: `${others.join(";")};${adds ? item.class : ""}` }];
  });
  change(`${adds ? "adding" : "removing"} ${name} on ${counted(images.length, "image")}`, { uses, items, results, place: images[0] });
}

/** "My label is right": it no longer counts as one that looks wrong. */
export function confirm(images) {
  const names = images.map((image) => [image, store.labels.get(image)?.name]).filter(([, name]) => name);
  if (names.length) label(names, () => ({ confirmed: true }), "", `confirming ${counted(names.length, "label")}`);
}

export function unlabel(images) {
  const labelled = images.filter((image) => store.labels.has(image));
  const items = labelled.map((image) => [record.ids[image], null]);
  if (items.length) change(`clearing ${counted(items.length, "label")}`, { items, place: labelled[0] });
}

const placeOf = ({ image, points }) => ({ image, point: points[0] });

export function addStroke({ image, label, points }) {
  const { uses, classOf } = used([label]);
  change("a stroke", { uses, items: [[newId("s"), { class: classOf(label), image, points }]], place: placeOf({ image, points }) });
}

/** `clicks` is a list of {image, points, label, mark, found}, and `removed` holds the ids of those that they replace. */
export function changeClicks(description, clicks, removed = []) {
  const { uses, classOf } = used(clicks.map(({ label }) => label));
  const added = clicks.map(({ label, ...click }) => [newId("s"), { ...click, class: classOf(label) }]);
  change(description, { uses, items: [...added, ...removed.map((id) => [id, null])], place: placeOf(clicks[0] ?? itemAt(removed[0])) });
}

/** A width of 0 is guessed again. */
export const setWidth = (width) => change("the objects’ width", { width });

export function removeStrokes(ids) {
  const items = ids.filter(itemAt).map((id) => [id, null]);
  if (items.length) change(`erasing ${counted(items.length, "stroke")}`, { items, place: placeOf(itemAt(items[0][0])) });
}

const members = (name) => itemKeys().filter((key) => classesOf(itemAt(key)).includes(name));

export const addClass = (name, key = "") => change(`adding ${name}`, { uses: used([name], String(key)).uses });

/** The class that has `key` now takes this one's in exchange. */
export function editClass(name, renamed, key) {
  const classes = { [idOf(name)]: { ...(renamed !== name && { name: renamed }), ...(key !== keyOf(name) && { key }) } };
  const holder = key && key !== keyOf(name) && classWithKey(key);
  if (holder) classes[idOf(holder)] = { key: keyOf(name) };
  if (renamed !== name || key !== keyOf(name)) change(`changing ${name}`, { classes });
}

export function mergeClass(name, into) {
  change(`merging ${name} into ${into}`, { classes: { [idOf(name)]: { deleted: true, into: idOf(into) } }, also: members(name) });
}

export const deleteClass = (name) => change(`deleting ${name}`, { classes: { [idOf(name)]: { deleted: true } }, also: members(name) });

/** In a table, the signs ; , and | would part a tag. */
export const tidy = (text) => text.normalize("NFC").replace(hasTags() ? /[\s;,|]+/g : /\s+/g, " ").trim();

/** The class of that name. `Cat` and `cat` are one class, but the letters `A` and `a` are two. */
export function classNamed(name) {
  if (store.details.has(name)) return name;
  return store.classes.find((other) => name.length > 1 && other.toLowerCase() === name.toLowerCase());
}
