// The image that is being painted: its strokes, the pointer, and the overlay that follows them.

import { byId } from "./dom.js";
import { get, post } from "./server.js";
import { emit, on, store } from "./store.js";
import { change, marks, newId } from "./strokes.js";

const SPACING = 5; // screen pixels between a stroke's points
const MOST_POINTS = 2000;

export const easel = { view: null, patch: 0, colours: [], chosen: null, erasing: false, shares: {}, seen: new Set() };
const [canvas, drawing, overlay] = ["canvas", "strokes", "overlay"].map(byId);
let wet = null; // the stroke under the pointer
let wanted = 0; // the view last asked for

/** A class that has no saved stroke yet has the colour that it will get. */
export function colourOf(name) {
  const order = [...new Set([...marks.classes, ...marks.strokes.map(({ label }) => label), ...store.classes])];
  return easel.colours[order.indexOf(name) % easel.colours.length];
}

function shape(tag, ...children) {
  const made = document.createElementNS(drawing.namespaceURI, tag);
  made.append(...children);
  return made;
}

function drawn(stroke) {
  const group = shape("g", shape("polyline"), shape("polyline"));
  const points = [stroke.points[0], ...stroke.points].map(([x, y]) => `${x + 0.5},${y + 0.5}`).join(" ");
  for (const line of group.children) line.setAttribute("points", points);
  group.style.setProperty("--colour", colourOf(stroke.label));
  group.classList.toggle("unsaved", marks.unsaved.has(stroke.id));
  group.dataset.id = stroke.id;
  return group;
}

function paintStrokes() {
  drawing.replaceChildren(...[...marks.strokes, wet].filter((stroke) => stroke && stroke.image === easel.view?.image).map(drawn));
}

/** Add points up to the pointer, evenly, however fast it has moved. */
function extend({ clientX, clientY }) {
  const [frame, [left, top, width, height]] = [canvas.getBoundingClientRect(), easel.view.box];
  const zoom = frame.width / width;
  const end = [left + (clientX - frame.left) / zoom, top + (clientY - frame.top) / zoom];
  const from = wet.points.at(-1) ?? end;
  const steps = wet.points.length ? Math.floor(Math.hypot(end[0] - from[0], end[1] - from[1]) / Math.max(1.5, SPACING / zoom)) : 1;
  for (let count = 1; count <= steps && wet.points.length < MOST_POINTS; count++) {
    const [x, y] = end.map((place, axis) => Math.floor(from[axis] + ((place - from[axis]) * count) / steps));
    if (x >= left && x < left + width && y >= top && y < top + height) wet.points.push([x, y]);
  }
  if (wet.points.length) paintStrokes();
}

function erase({ clientX, clientY }) {
  const id = document.elementFromPoint(clientX, clientY)?.closest("#strokes g")?.dataset.id;
  if (id) change(marks.strokes.filter((stroke) => stroke.id === id), []);
}

function press(event) {
  if (event.button || !event.isPrimary || !easel.view) return;
  if (easel.erasing) return erase(event);
  if (easel.chosen === null) return emit("classless");
  canvas.setPointerCapture(event.pointerId);
  wet = { id: newId(), image: easel.view.image, label: easel.chosen, points: [] };
  extend(event);
}

function release() {
  const done = wet;
  wet = null;
  if (done?.points.length) change([], [done]);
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

export async function show(number) {
  wanted = number;
  const picture = Object.assign(new Image(), { id: "picture", alt: "The image to paint on", draggable: false, src: `brush/views/${number}/picture` });
  const view = await get(`brush/views/${number}`);
  // Strokes must never land on another image than the one that shows.
  await picture.decode().catch(() => emit("toast", `${view.name} cannot be read.`));
  if (wanted !== number) return;
  release();
  byId("picture").replaceWith(picture);
  Object.assign(easel, { view, shares: {} }).seen.add(number);
  overlay.hidden = true;
  canvas.style.setProperty("--aspect", view.box[2] / view.box[3]);
  drawing.setAttribute("viewBox", view.box.join(" "));
  window.history.replaceState(null, "", `#${number + 1}`);
  paintStrokes();
  emit("view");
  refreshOverlay();
}

export const showNext = (direction, count) => show((wanted + direction + count) % count);

export function startEasel() {
  canvas.onpointerdown = press;
  canvas.onpointermove = (event) => event.isPrimary && (wet ? extend(event) : easel.erasing && event.buttons === 1 && erase(event));
  canvas.onpointerup = canvas.onpointercancel = release;
  on("labels", paintStrokes);
  on("marks reconnected", refreshOverlay);
}
