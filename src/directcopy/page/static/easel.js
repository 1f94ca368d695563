// The image that is being painted or clicked, and the requests by which a fit follows that work.

import { displayed } from "./display.js";
import { byId, element, fill } from "./dom.js";
import { get } from "./server.js";
import { emit, on, store, told, valueOf } from "./store.js";
import { bring, FIRST_SIDE, inSight, zoomOn } from "./zoom.js";

/**
 * `tool` is that of strokes.js or of objects.js. It has `start` to listen to the pointer, `ask` and `take` for what
 * the fit says of a view, and `keys`, `figure`, `hint`, `paint` and a `welcome` while it `isNew`, for the page around it.
 */
export const easel = { tool: null, view: null, views: 0, colours: [], chosen: null, erasing: false, seen: new Set() };
const canvas = byId("canvas");
let wanted = 0; // the view last asked for

export const colourOf = (name) => easel.colours[valueOf(name) % easel.colours.length];

let stale = false;

/** One request at a time, so changes that come during a fit share the next one. */
export async function refresh() {
  stale = true;
  if (store.refitting || !easel.view) return;
  store.refitting = true;
  emit("refitting");
  while (stale) {
    stale = false;
    const { view } = easel;
    if (canvas.hidden) break;
    try {
      const reply = await easel.tool.ask(view.view);
      if (view === easel.view) easel.tool.take(reply);
    } catch (failure) {
      if (failure.status) emit("toast", `There is no new overlay. ${failure.message}`);
    }
  }
  store.refitting = false;
  emit("refitting");
}

/** The picture of a view, or else the reason why there is none. */
async function load({ number, box }) {
  const address = `brush/images/${number}/picture`;
  const picture = element("img", { id: "picture", alt: "The image", draggable: false, src: displayed(address, { box, side: FIRST_SIDE }) });
  return picture.decode().then(
    () => ({ picture }),
    () => get(address, { box, side: 1 }).catch(({ message }) => ({ reason: message })),
  );
}

export async function show(number) {
  wanted = number;
  const view = await get(`brush/views/${number}`);
  if (wanted !== number) return;
  // Strokes must never land on another image than the one that shows.
  const { picture, reason } = await load(view);
  if (wanted !== number) return;
  emit("leaving");
  if (picture) byId("picture").replaceWith(picture);
  [canvas.hidden, byId("unreadable").hidden] = [!picture, Boolean(picture)];
  fill(byId("unreadable"), element("h2", {}, "This image cannot be shown"), element("p", {}, reason));
  Object.assign(easel, { view }).seen.add(number);
  zoomOn(view);
  byId("strokes").setAttribute("viewBox", view.box.join(" "));
  window.history.replaceState(null, "", `#${number + 1}`);
  emit("view");
  refresh();
}

export const showNext = (direction) => told(show((wanted + direction + easel.views) % easel.views));

let listed = null;
/** Each is {image, number, name, size, first, lefts, tops}: its views start at `first`, and go row by row. */
export const allImages = async () => (listed ??= await get("brush/images"));

let wantedPoint = null;

/** Show the part of an image that holds a point, and bring that into the middle. */
export async function showPoint({ first, lefts, tops }, point) {
  const [column, row] = [lefts, tops].map((edges, axis) => Math.max(0, edges.findLastIndex((edge) => edge <= point[axis])));
  const number = first + row * lefts.length + column;
  wantedPoint = point;
  if (number !== wanted) await told(show(number));
  if (number === easel.view?.view) bring(wantedPoint);
}

/** Go to the part above or below, in a large image. */
export function showRow(direction) {
  const { first, lefts, tops } = easel.view;
  const number = wanted + direction * lefts.length;
  return number >= first && number < first + lefts.length * tops.length ? show(number) : Promise.resolve();
}

/** Undo and redo bring their place into sight. */
async function showReplayed({ image, point }) {
  if (!point || !easel.view) return;
  const [left, top, right, bottom] = inSight();
  const isSeen = point[0] + 1 > left && point[0] < right && point[1] + 1 > top && point[1] < bottom;
  if (image === easel.view.image && isSeen) return;
  const images = image === easel.view.image ? [easel.view] : await allImages().catch(() => []);
  const holder = images.find((each) => each.image === image);
  if (holder) showPoint(holder, point);
}

async function redraw() {
  const { view } = easel;
  const { picture } = view ? await load(view) : {};
  if (picture && view === easel.view) byId("picture").replaceWith(picture);
}

export function startEasel() {
  on("replayed", (place) => showReplayed(place ?? {}));
  on("display", redraw);
  on("marks reconnected", refresh);
}
