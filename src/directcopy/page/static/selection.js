// The images of the view, and which of them a key would act on: the selected ones, or else the one at the cursor.

import { record } from "./record.js";
import { emit, store } from "./store.js";

/** `cursor`, `anchor` and the members of the sets are places in `images`. `held` is what the large view has put aside. */
export const selection = { images: [], cursor: 0, anchor: 0, places: new Set(), held: new Set() };

/** The images whose guesses are passed over when a screenful is accepted. */
export const leftOut = new Set();

// The browser keeps them by their content, for all of its tabs.
const leftOutKey = () => `left out ${store.project.key}`;
const keptOut = () => new Set(JSON.parse(localStorage.getItem(leftOutKey())));

function readLeftOut() {
  const ids = keptOut();
  leftOut.clear();
  if (ids.size) record.ids.forEach((id, image) => ids.has(id) && leftOut.add(image));
}

export function setLeftOut(images, areOut) {
  const ids = keptOut();
  for (const image of images) ids[areOut ? "add" : "delete"](record.ids[image]);
  localStorage.setItem(leftOutKey(), JSON.stringify([...ids]));
  readLeftOut();
}

export function startLeftOut() {
  readLeftOut();
  addEventListener("storage", ({ key }) => key === leftOutKey() && (readLeftOut(), emit("selection")));
}

export function setImages(images) {
  Object.assign(selection, { images, cursor: 0, anchor: 0, places: new Set(), held: new Set() });
  emit("images");
  emit("selection");
}

export const imageAtCursor = () => selection.images[selection.cursor];

export function targetPlaces() {
  if (selection.places.size) return [...selection.places].sort((a, b) => a - b);
  return selection.images.length ? [selection.cursor] : [];
}

export const targets = () => targetPlaces().map((place) => selection.images[place]);

export function select(places, cursor = selection.cursor, anchor = cursor) {
  Object.assign(selection, { places: new Set(places), cursor, anchor });
  emit("selection");
}

export const span = (a, b) => Array.from({ length: Math.abs(a - b) + 1 }, (_, at) => Math.min(a, b) + at);

export const extendTo = (place, kept = []) => select([...kept, ...span(selection.anchor, place)], place, selection.anchor);

export function toggle(place) {
  const places = new Set(selection.places);
  if (!places.delete(place)) places.add(place);
  select(places, place);
}

/** In the large view, keys act on the one image that shows, so the selection waits until the grid is back. */
export function holdSelection() {
  const { places, cursor } = selection;
  selection.held = new Set(places.size === 1 && places.has(cursor) ? [] : places);
  select([]);
}

export function releaseSelection() {
  select(selection.held);
  selection.held = new Set();
}

export const selectAll = () => select(selection.images.keys());
