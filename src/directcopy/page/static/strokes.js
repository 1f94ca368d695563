// The brush: a person's strokes on the easel, and the overlay that follows them.

import { byId, element, fill, key, number, percent, shape } from "./dom.js";
import { colourOf, easel, refresh, show } from "./easel.js";
import { addStroke, removeStrokes } from "./edits.js";
import { exportSegmenter } from "./export.js";
import { outbox } from "./outbox.js";
import { post } from "./server.js";
import { emit, marks, on, store, told } from "./store.js";
import { inSight, magnification, pointOf } from "./zoom.js";

const SPACING = 5; // screen pixels between a stroke's points
const MOST_POINTS = 2000;

const [canvas, drawing, overlay] = ["canvas", "strokes", "overlay"].map(byId);
let wet = null; // the stroke under the pointer
let pen = null; // while the pointer is down: {label, at}, where `at` is the last point that it has passed
let [patch, shares] = [0, {}];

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
  if (easel.chosen === null) return emit("toast", "Name a class first, in the box that says “Add a class”.");
  canvas.setPointerCapture(event.pointerId);
  pen = { label: easel.chosen, at: null };
  extend(event);
}

function release() {
  finishStroke();
  pen = null;
}

let searching = false;

async function showMostInDoubt() {
  if (searching) return;
  searching = true;
  emit("toast", "Comparing images…");
  const { view, among } = await post("brush/doubt", { patch, seen: [...easel.seen] }).finally(() => (searching = false));
  if (view === null) easel.seen = new Set([easel.view.view]);
  else await show(view);
  emit("toast", view === null ? "You have seen them all. Press N to go round again." : `The most in doubt of ${number(among)} that you have not seen.`);
}

const paintedClasses = () => new Set(marks.strokes.map(({ label }) => label)).size;

function start({ scales, patch: usual }) {
  patch = usual;
  fill(byId("scale"), scales.map((each) => element("option", { value: each, selected: each === patch }, `${each} px patches`)));
  byId("scale").onchange = ({ target }) => {
    [patch, overlay.hidden] = [Number(target.value), true];
    target.blur();
    refresh();
  };
  byId("erase").onclick = () => emit("tool", (easel.erasing = !easel.erasing));
  byId("primary").onclick = () => told(showMostInDoubt());
  byId("export-button").onclick = () => exportSegmenter(patch);
  canvas.onpointerdown = press;
  canvas.onpointermove = (event) => event.isPrimary && (pen ? extend(event) : easel.erasing && event.buttons === 1 && erase(event));
  canvas.onpointerup = canvas.onpointercancel = release;
  on("leaving", release);
  on("view", () => ([overlay.hidden, shares] = [true, {}]));
  on("sight", lift);
  on("labels view", paintStrokes);
}

/** See `easel.tool`. */
export const brush = {
  name: "Brush",
  kind: "marks",
  noun: "stroke",
  start,
  keys: { e: "erase", n: "primary" },
  ask: (view) => post(`brush/views/${view}/overlay`, { patch }),
  take(reply) {
    if (reply.picture) overlay.src = reply.picture;
    [overlay.hidden, shares] = [!reply.picture, reply.shares];
  },
  figure: (name) => Object.hasOwn(shares, name) && element("small", { title: "Its share of this image" }, percent(shares[name])),
  isNew: () => !store.classes.length,
  welcome: [
    element("b", {}, "Name your first class"),
    element("p", {}, "Type its name above, and press ", key("Enter"), ". Then draw a line within it."),
    element("p", {}, "Do the same for the background. With two classes, the overlay appears."),
  ],
  hint() {
    if (easel.erasing) return "Click a stroke to remove it.";
    if (store.refitting && overlay.hidden) return "Looking at the images. The first time takes a while; you can paint meanwhile.";
    return paintedClasses() < 2 ? "Draw a short line within each of two classes or more." : "Draw a line wherever the overlay is wrong.";
  },
  paint() {
    byId("erase").ariaPressed = String(canvas.classList.toggle("erasing", easel.erasing));
    byId("primary").disabled = byId("export-button").disabled = paintedClasses() < 2 || outbox.length > 0;
  },
};
