// Clicks: the objects that a person has clicked on the easel, and those that the counter finds from them.
//
// A click has a `label`, or else a `mark`: NONE where there is no object, or AREA for a rectangle in which all are clicked.

import { byId, counted, element, fill, key, number, shape } from "./dom.js";
import { colourOf, easel, showNext } from "./easel.js";
import { changeClicks, setWidth } from "./edits.js";
import { exportCounter } from "./export.js";
import { outbox } from "./outbox.js";
import { get, post } from "./server.js";
import { emit, marks, on, STEADY_MILLISECONDS, store, told } from "./store.js";
import { isAnswered, saved } from "./sync.js";
import { inSight, magnification, pointOf } from "./zoom.js";

const [AREA, NONE, UNNAMED] = ["(area)", "(none)", "object"];
const [DRAG, SMALLEST_RING, CROSS] = [8, 6, 4]; // screen pixels
const DWELL_MILLISECONDS = 1200;
const RING = 0.3; // its radius, in an object's widths

const [canvas, drawing] = ["canvas", "strokes"].map(byId);
let found = []; // each is {points, label, size, since}, where `since` is when it appeared
let [width, isFitted] = [0, false];
let frame = null; // the two corners of a rectangle that is drawn, and not confirmed yet
let pressed = null; // while the pointer is down: where, and what lay there

const own = (mark) => marks.strokes.filter((click) => click.image === easel.view?.image && click.mark === mark);
const distance = ({ points: [[x, y]] }, [otherX, otherY]) => Math.hypot(x - otherX, y - otherY);
const holds = ([[left, top], [right, bottom]], [x, y]) => x >= left && x < right && y >= top && y < bottom;
const isSteady = ({ since }) => !(performance.now() - since < STEADY_MILLISECONDS);

/** A clicked object is taken to be as wide as most that were found of its class. */
function radiusOf({ size, label }) {
  const sizes = size ? [size] : found.filter((object) => object.label === label).map((object) => object.size);
  return Math.max(RING * (sizes.sort((a, b) => a - b)[sizes.length >> 1] ?? width), SMALLEST_RING / magnification());
}

const nearest = (objects, point, reachOf) => objects.filter((object) => distance(object, point) < reachOf(object)).sort((a, b) => distance(a, point) - distance(b, point))[0];

/** The found objects that no click speaks for or against. Within a confirmed area they are only doubts. */
function unanswered() {
  let open = found.filter(({ label }) => store.details.has(label));
  for (const { points } of [...own(), ...own(NONE)]) {
    const meant = nearest(open, points[0], ({ size }) => size / 2);
    open = open.filter((object) => object !== meant);
  }
  const areas = own(AREA);
  return open.map((object) => ({ ...object, kind: areas.some(({ points }) => holds(points, object.points[0])) ? "doubted" : "found" }));
}

/** All that counts as an object now, within two corners. */
const objectsIn = (corners) => [...own(), ...unanswered()].filter(({ kind, points }) => kind !== "doubted" && holds(corners, points[0]));

/** What Enter would confirm: the rectangle, or else all that is in sight. */
function toConfirm() {
  const [left, top, right, bottom] = inSight().map(Math.round);
  return frame ?? [[left, top], [right, bottom]];
}

const covering = ([[left, top], [right, bottom]]) => own(AREA).some(({ points }) => holds(points, [left, top]) && holds(points, [right - 1, bottom - 1]));
const touched = ([[left, top], [right, bottom]]) => own(AREA).filter(({ points: [[x, y], [endX, endY]] }) => x < right && endX > left && y < bottom && endY > top);

function drawn(tag, className, attributes, ...children) {
  const made = shape(tag, ...children);
  for (const [name, value] of Object.entries({ class: className, ...attributes })) made.setAttribute(name, value);
  return made;
}

const rectangle = (className, [[x, y], [right, bottom]]) => drawn("rect", className, { x, y, width: right - x, height: bottom - y });

function ring({ points: [[x, y]], label, id, radius: r, kind = "clicked" }) {
  const circle = () => drawn("circle", "", { cx: x + 0.5, cy: y + 0.5, r });
  const made = drawn("g", `object ${kind}${marks.unsaved.has(id) ? " unsaved" : ""}`, {}, circle(), circle());
  if (id) made.append(drawn("path", "", { d: `M${x + 0.5},${y + 0.5}h.01` }));
  made.style.setProperty("--colour", colourOf(label));
  return made;
}

const gauge = drawn("circle", "gauge", { r: 0 }); // shows the width around the pointer
let rings = new Map(); // of the objects that are drawn

function paintObjects() {
  if (!easel.view) return;
  const arm = CROSS / magnification();
  const cross = ({ points: [[x, y]] }) => drawn("path", "miss", { d: `M${x - arm},${y - arm}l${2 * arm},${2 * arm}m0,${-2 * arm}l${-2 * arm},${2 * arm}` });
  const objects = [...unanswered(), ...own()].map((object) => ({ ...object, radius: radiusOf(object) }));
  rings = new Map(objects.map((object) => [object, ring(object)]));
  fill(drawing, own(AREA).map(({ points }) => rectangle("area", points)), own(NONE).map(cross), [...rings.values()], frame && rectangle("frame", frame), gauge);
}

/** The object whose ring holds a point. */
const objectAt = (point) => nearest([...rings.keys()], point, ({ radius }) => radius);

/** A ring that has only just appeared has not been seen, so a click there still means to add the object. */
function click(point, object) {
  const [{ image }, label] = [easel.view, easel.chosen ?? UNNAMED];
  const near = (clicks, place) => clicks.filter((each) => each.id !== object?.id && distance(each, place) < radiusOf({ label }));
  if (!object || object.kind === "doubted" || !isSteady(object)) {
    return changeClicks("a click", [{ image, label, points: [point] }], near(own(NONE), point).map(({ id }) => id));
  }
  const [{ points }, removed] = [object, object.id ? [object.id] : []];
  if (object.label !== label) changeClicks(`changing an object to ${label}`, [{ image, label, points }], removed);
  else changeClicks("removing an object", object.id && near(own(), points[0]).length ? [] : [{ image, mark: NONE, points }], removed);
}

function pixelOf(event) {
  const [left, top, right, bottom] = inSight();
  const [x, y] = pointOf(event);
  return [Math.floor(Math.max(left, Math.min(x, right - 1))), Math.floor(Math.max(top, Math.min(y, bottom - 1)))];
}

function press(event) {
  if (event.button || !event.isPrimary || !easel.view) return;
  if (canvas.matches(".bare")) return emit("toast", "The objects are hidden. Press H to show them.");
  document.activeElement.blur();
  canvas.setPointerCapture(event.pointerId);
  pressed = { point: pixelOf(event), object: objectAt(pointOf(event)), isDrag: false };
}

function move(event) {
  if (!easel.view || !event.isPrimary) return;
  const point = pixelOf(event);
  if (!pressed) {
    for (const [name, value] of Object.entries({ cx: point[0], cy: point[1], r: width / 2 })) gauge.setAttribute(name, value);
    const aimed = objectAt(pointOf(event));
    return rings.forEach((node, object) => node.classList.toggle("aimed", object === aimed));
  }
  pressed.isDrag ||= point.every((place, axis) => Math.abs(place - pressed.point[axis]) * magnification() > DRAG);
  if (!pressed.isDrag) return;
  frame = [point.map((place, axis) => Math.min(place, pressed.point[axis])), point.map((place, axis) => Math.max(place, pressed.point[axis]) + 1)];
  emit("tool");
}

function release() {
  if (pressed && !pressed.isDrag) click(pressed.point, pressed.object);
  pressed = null;
}

function dropFrame() {
  frame = pressed = null;
  emit("tool");
}

/** The found objects become clicks, and all else within the corners becomes background. */
function confirm() {
  const [corners, { image }] = [toConfirm(), easel.view];
  if (!frame && covering(corners)) return showNext(1);
  const objects = objectsIn(corners).filter(({ id }) => !id);
  if (!objects.every(isSteady)) return emit("toast", "An object appeared just now. Look again before you confirm.");
  frame = null;
  const clicks = objects.map(({ points, label }) => ({ image, label, points, found: true }));
  changeClicks("confirming the objects", [{ image, mark: AREA, points: corners }, ...clicks]);
}

async function labelObjects() {
  await saved();
  location.href = await post("count/label");
}

function start() {
  Object.assign(canvas, { onpointerdown: press, onpointermove: move, onpointerup: release, onpointercancel: dropFrame });
  byId("primary").onclick = ({ detail }) => detail > 1 || confirm();
  byId("reopen").onclick = () => changeClicks("reopening an area", [], touched(toConfirm()).map(({ id }) => id));
  byId("export-button").onclick = exportCounter;
  byId("label-objects").onclick = () => told(labelObjects());
  byId("width").onchange = ({ target }) => target.reportValidity() && (setWidth(target.valueAsNumber || 0), target.blur());
  addEventListener("keydown", ({ key: name }) => name === "Escape" && dropFrame());
  on("leaving", () => ([found, frame, pressed, isFitted] = [[], null, null, false]));
  let dwelling = 0;
  on("view", () => {
    clearTimeout(dwelling);
    dwelling = setTimeout(() => post(`count/views/${easel.view.view}/prepare`).catch(() => {}), DWELL_MILLISECONDS); // a click tells of a failure
  });
  on("sight", () => emit("tool"));
  on("labels view tool", paintObjects);
}

/** See `easel.tool`. */
export const counter = {
  name: "Count",
  kind: "clicks",
  noun: "click",
  start,
  keys: { Enter: "primary" },
  ask: (view) => get(`count/views/${view}`),
  take(reply) {
    const now = performance.now();
    const since = (point, label) => nearest(found, point, (earlier) => (earlier.label === label) * earlier.size / 2)?.since ?? now;
    found = reply.objects.map(([x, y, label, size]) => ({ points: [[x, y]], label, size, since: since([x, y], label) }));
    [width, isFitted] = [reply.width, true];
    if (document.activeElement !== byId("width")) byId("width").value = width || "";
    emit("tool");
  },
  figure(name) {
    const [left, top, across, down] = easel.view?.box ?? [0, 0, 0, 0];
    const count = objectsIn([[left, top], [left + across, top + down]]).filter(({ label }) => label === name).length;
    return element("small", { title: "Clicked or found in this image" }, number(count));
  },
  isNew: () => !marks.strokes.some(({ mark }) => mark === AREA),
  welcome: [
    element("b", {}, "Click a few objects"),
    element("p", {}, "Click the middle of each. Others like them are then found, and get dashed rings."),
    element("p", {}, "A click adds an object, or removes one that has a ring. When all are right, press ", key("Enter"), "."),
    element("p", {}, "If there are many, drag a rectangle, and correct only that."),
    element("p", {}, "The circle around the pointer should be about as wide as most objects. If it is not, type their width below."),
  ],
  hint() {
    if (!marks.strokes.some(({ label }) => label)) return "Click the middle of an object.";
    if (store.refitting && !(isFitted && width)) return "Looking at the image. The first time takes a while; you can go on clicking.";
    const doubts = unanswered().filter(({ kind }) => kind === "doubted").length;
    if (doubts) return `${counted(doubts, "black ring")} may show what you missed. A click adds the object.`;
    if (frame) return "Correct every object in the rectangle, and confirm it. Esc drops the rectangle.";
    if (easel.view && covering(toConfirm())) return "This is confirmed. Check another image, or label or export the objects.";
    return "A click adds or removes an object. Confirm when all are right, or drag a rectangle to confirm a part.";
  },
  paint() {
    byId("export-button").disabled = byId("label-objects").disabled = counter.isNew() || !width;
    if (!easel.view) return;
    const corners = toConfirm();
    const [isDone, count] = [!frame && covering(corners), objectsIn(corners).length];
    const text = isDone ? "Next image" : `Confirm ${count ? counted(count, "object") : "no objects"}${frame ? " in the rectangle" : ""}`;
    if (byId("primary").textContent !== `${text}Enter`) fill(byId("primary"), text, key("Enter"));
    byId("primary").disabled = !isDone && (canvas.matches("[hidden], .bare") || !isFitted || store.refitting || outbox.length > 0 || !isAnswered());
    byId("reopen").hidden = !touched(corners).length;
  },
};
