// The brush's page: its classes, buttons and keys.

import { openClassDialog } from "./class-dialog.js";
import { startDisplay, toggleDisplay } from "./display.js";
import { breakable, byId, counted, element, fill, key, number, percent, refill } from "./dom.js";
import { colourOf, easel, refreshOverlay, show, showNext, showRow, startEasel } from "./easel.js";
import { addClass, classNamed, redo, steps, tidy, undo } from "./edits.js";
import { exportSegmenter } from "./export.js";
import { openImageList } from "./image-list.js";
import { explainSign, isInForm, nameOf } from "./keyboard.js";
import { outbox } from "./outbox.js";
import { startOverview } from "./overview.js";
import { get, post } from "./server.js";
import { startStatus } from "./status.js";
import { classWithKey, emit, keyOf, listedClasses, marks, on, store } from "./store.js";
import { startSync } from "./sync.js";
import { waitForProject } from "./waiting.js";
import { startZoom, zoomBy } from "./zoom.js";

const [search, canvas] = ["search", "canvas"].map(byId);
const told = (job) => job.catch((failure) => emit("toast", failure.message));

const welcome = element(
  "li.welcome",
  {},
  element("b", {}, "Name your first class"),
  element("p", {}, "Type its name above, and press ", key("Enter"), ". Then draw a line within it."),
  element("p", {}, "Do the same for the background. With two classes, the overlay appears."),
);

function choose(name) {
  Object.assign(easel, { chosen: name, erasing: false });
  paint();
}

function classRow(name) {
  const share = name in easel.shares && element("small", { title: "Its share of this image" }, percent(easel.shares[name]));
  const pick = element("button.give", { onclick: () => choose(name) }, key(keyOf(name)), breakable(name), share);
  const edit = element("button.icon.edit", { "data-icon": "more", ariaLabel: `Rename, merge or delete ${name}`, onclick: () => openClassDialog(name) });
  return element(`li.class${name === easel.chosen && !easel.erasing ? ".active" : ""}`, { "--colour": colourOf(name) }, pick, edit);
}

function hint(painted) {
  if (easel.erasing) return "Click a stroke to remove it.";
  if (store.refitting && byId("overlay").hidden) return "Looking at the images. The first time takes a while; you can paint meanwhile.";
  return painted < 2 ? "Draw a short line within each of two classes or more." : "Draw a line wherever the overlay is wrong.";
}

function paint() {
  const painted = new Set(marks.strokes.map(({ label }) => label));
  easel.chosen ??= listedClasses()[0] ?? null;
  refill(byId("classes"), store.classes.length ? listedClasses().map(classRow) : welcome);
  const images = new Set(marks.strokes.map(({ image }) => image));
  byId("totals").textContent = `${counted(marks.strokes.length, "stroke")} on ${counted(images.size, "image")}`;
  byId("hint").textContent = hint(painted.size);
  byId("erase").ariaPressed = String(canvas.classList.toggle("erasing", easel.erasing));
  byId("undo").disabled = !steps.done.length;
  byId("redo").disabled = !steps.undone.length;
  byId("primary").disabled = byId("export-button").disabled = painted.size < 2 || outbox.length > 0;
}

let searching = false;

async function showMostInDoubt() {
  if (searching) return;
  searching = true;
  emit("toast", "Comparing images…");
  const { view, among } = await post("brush/doubt", { patch: easel.patch, seen: [...easel.seen] }).finally(() => (searching = false));
  if (view === null) easel.seen = new Set([easel.view.view]);
  else await show(view);
  emit("toast", view === null ? "You have seen them all. Press N to go round again." : `The most in doubt of ${number(among)} that you have not seen.`);
}

let wantedKey = ""; // that was pressed for the class which is being named

function chooseByKey(digit) {
  const name = classWithKey(digit);
  if (name) return choose(name);
  search.focus();
  wantedKey = digit;
}

const press = (id) => byId(id).click();

const KEYS = {
  ...Object.fromEntries([..."1234567890"].map((digit) => [digit, () => chooseByKey(digit)])),
  "/": () => search.focus(),
  e: () => press("erase"),
  h: () => press("bare"),
  n: () => press("primary"),
  i: () => press("list"),
  b: toggleDisplay,
  "+": () => zoomBy(0.5),
  "=": () => zoomBy(0.5),
  "-": () => zoomBy(-0.5),
  ArrowLeft: () => press("previous"),
  ArrowRight: () => press("next"),
  ArrowUp: () => easel.view && told(showRow(-1)),
  ArrowDown: () => easel.view && told(showRow(1)),
  "Ctrl+z": ({ shiftKey }) => press(shiftKey ? "redo" : "undo"),
  "Ctrl+y": () => press("redo"),
};

function onKey(event) {
  const name = nameOf(event);
  if (!Object.hasOwn(KEYS, name) || byId("app").hidden || isInForm(event) || (event.target.matches("input") && name.startsWith("Arrow"))) return;
  event.preventDefault();
  explainSign(event);
  KEYS[name](event);
}

function nameClass(event) {
  if (!["Enter", "Escape"].includes(event.key)) return;
  const name = event.key === "Enter" && tidy(search.value);
  if (name && !classNamed(name)) addClass(name, wantedKey);
  if (name) choose(classNamed(name));
  search.value = "";
  search.blur();
}

async function start() {
  await startSync("marks");
  const { views, scales, patch, colours } = await get("brush/start");
  Object.assign(easel, { patch, colours });
  fill(byId("scale"), scales.map((each) => element("option", { value: each, selected: each === patch }, `${each} px patches`)));
  byId("scale").onchange = ({ target }) => {
    easel.patch = Number(target.value);
    byId("overlay").hidden = true;
    target.blur();
    refreshOverlay();
  };
  const clicks = {
    previous: () => told(showNext(-1, views)),
    next: () => told(showNext(1, views)),
    list: () => told(openImageList()),
    undo,
    redo,
    erase: () => paint((easel.erasing = !easel.erasing)),
    bare: () => (byId("bare").ariaPressed = String(canvas.classList.toggle("bare"))),
    primary: () => told(showMostInDoubt()),
    "export-button": () => exportSegmenter(easel.patch),
  };
  for (const [id, onclick] of Object.entries(clicks)) byId(id).onclick = onclick;
  search.onkeydown = nameClass;
  search.onblur = () => (wantedKey = "");
  on("renamed", ([name, renamed]) => easel.chosen === name && choose(renamed));
  addEventListener("keydown", onKey);
  on("labels refitting view", paint);
  on("classless", () => emit("toast", "Name a class first, in the box that says “Add a class”."));
  on("view", () => {
    const { name, view, first, lefts, tops } = easel.view;
    const parts = lefts.length * tops.length;
    byId("title").textContent = parts > 1 ? `${name}, part ${number(view - first + 1)} of ${number(parts)}` : name;
    byId("place").textContent = `${number(view + 1)} of ${number(views)}`;
  });
  await startDisplay(() => document.activeElement.blur());
  startZoom();
  startEasel();
  startOverview();
  await show(Math.min(views, Math.max(1, Number.parseInt(location.hash.slice(1)) || 1)) - 1);
}

store.project = await waitForProject();
byId("project").textContent = store.project.name;
byId("app").hidden = false;
startStatus();
await start().catch((failure) => emit("connection", failure));
