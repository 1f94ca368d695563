// The image that is being painted: its strokes, the pointer, and the overlay that follows them.

import { displayed } from "./display.js";
import { byId, element, fill, shape } from "./dom.js";
import { addStroke, removeStrokes } from "./edits.js";
import { get, post } from "./server.js";
import { emit, marks, on, store, valueOf } from "./store.js";
import { bring, FIRST_SIDE, inSight, magnification, pointOf, zoomOn } from "./zoom.js";

const SPACING = 5; // screen pixels between a stroke's points
const MOST_POINTS = 2000;

export const easel = { view: null, patch: 0, colours: [], chosen: null, erasing: false, shares: {}, seen: new Set() };
const [canvas, drawing, overlay] = ["canvas", "strokes", "overlay"].map(byId);
let wet = null; // the stroke under the pointer
let pen = null; // while the pointer is down: {label, at}, where `at` is the last point that it has passed
let wanted = 0; // the view last asked for

export const colourOf = (name) => easel.colours[valueOf(name) % easel.colours.length];

function drawn(stroke) {
  const group = shape("g", shape("polyline"), shape("polyline"));
  const points = [stroke.points[0], ...stroke.points].map(([x, y]) => `${x + 0.5},${y + 0.5}`).join(" ");
  for (const line of group.children) line.setAttribute("points", points);
  group.style.setProperty("--colour", colourOf(stroke.label));
  group.classList.toggle("unsaved", marks.unsaved.has(stroke.id));
  if (stroke.id) group.dataset.id = stroke.id;
  return group;
}

function paintStrokes() {
  drawing.replaceChildren(...[...marks.strokes, wet].filter((stroke) => stroke && stroke.image === easel.view?.image).map(drawn));
}

/** Add points up to the pointer, evenly, however fast it has moved. A stroke ends where it leaves what can be seen. */
function extend(event) {
  const [end, [left, top, right, bottom]] = [pointOf(event), inSight()];
  const from = pen.at ?? end;
  const spacing = Math.max(1.5, SPACING / magnification());
  const steps = pen.at ? Math.floor(Math.hypot(end[0] - from[0], end[1] - from[1]) / spacing) : 1;
  for (let count = 1; count <= steps; count++) {
    const [x, y] = (pen.at = end.map((place, axis) => from[axis] + ((place - from[axis]) * count) / steps));
    const isSeen = x >= left && x < right && y >= top && y < bottom;
    if (!isSeen || wet?.points.length === MOST_POINTS) finishStroke();
    if (!isSeen) continue;
    wet ??= { image: easel.view.image, label: pen.label, points: [] };
    wet.points.push([Math.floor(x), Math.floor(y)]);
  }
  paintStrokes();
}

function finishStroke() {
  const done = wet;
  wet = null;
  if (done) addStroke(done);
}

/** When the image moves under a pointer that is down, no line joins its two places. */
function lift() {
  finishStroke();
  if (pen) pen.at = null;
}

function erase({ clientX, clientY }) {
  const id = document.elementFromPoint(clientX, clientY)?.closest("#strokes g")?.dataset.id;
  if (id) removeStrokes([id]);
}

function press(event) {
  if (event.button || !event.isPrimary || !easel.view) return;
  if (easel.erasing) return erase(event);
  if (easel.chosen === null) return emit("classless");
  canvas.setPointerCapture(event.pointerId);
  pen = { label: easel.chosen, at: null };
  extend(event);
}

function release() {
  finishStroke();
  pen = null;
}

let stale = false;

/** One request at a time, so strokes that come during a fit share the next one. */
export async function refreshOverlay() {
  stale = true;
  if (store.refitting || !easel.view) return;
  store.refitting = true;
  emit("refitting");
  while (stale) {
    stale = false;
    const { view } = easel;
    if (canvas.hidden) break;
    try {
      const { picture, shares } = await post(`brush/views/${view.view}/overlay`, { patch: easel.patch });
      if (view !== easel.view) continue;
      if (picture) overlay.src = picture;
      [overlay.hidden, easel.shares] = [!picture, shares];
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
  const picture = element("img", { id: "picture", alt: "The image to paint on", draggable: false, src: displayed(address, { box, side: FIRST_SIDE }) });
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
  release();
  if (picture) byId("picture").replaceWith(picture);
  [canvas.hidden, byId("unreadable").hidden] = [!picture, Boolean(picture)];
  fill(byId("unreadable"), element("h2", {}, "This image cannot be shown"), element("p", {}, reason));
  Object.assign(easel, { view, shares: {} }).seen.add(number);
  overlay.hidden = true;
  zoomOn(view);
  drawing.setAttribute("viewBox", view.box.join(" "));
  window.history.replaceState(null, "", `#${number + 1}`);
  paintStrokes();
  emit("view");
  refreshOverlay();
}

export const showNext = (direction, count) => show((wanted + direction + count) % count);

let listed = null;
/** Each is {image, number, name, size, first, lefts, tops}: its views start at `first`, and go row by row. */
export const allImages = async () => (listed ??= await get("brush/images"));

let wantedPoint = null;

/** Show the part of an image that holds a point, and bring that into the middle. */
export async function showPoint({ first, lefts, tops }, point) {
  const [column, row] = [lefts, tops].map((edges, axis) => Math.max(0, edges.findLastIndex((edge) => edge <= point[axis])));
  const number = first + row * lefts.length + column;
  wantedPoint = point;
  if (number !== wanted) await show(number).catch((failure) => emit("toast", failure.message));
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
  canvas.onpointerdown = press;
  canvas.onpointermove = (event) => event.isPrimary && (pen ? extend(event) : easel.erasing && event.buttons === 1 && erase(event));
  canvas.onpointerup = canvas.onpointercancel = release;
  on("sight", lift);
  on("labels", paintStrokes);
  on("replayed", (place) => showReplayed(place ?? {}));
  on("display", redraw);
  on("marks reconnected", refreshOverlay);
}
