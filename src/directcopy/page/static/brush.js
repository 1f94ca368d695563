// The page around the brush and the clicks: its classes, buttons and keys.

import { openClassDialog } from "./class-dialog.js";
import { startDisplay, toggleDisplay } from "./display.js";
import { breakable, byId, counted, element, key, number, refill } from "./dom.js";
import { colourOf, easel, show, showNext, showRow, startEasel } from "./easel.js";
import { addClass, classNamed, redo, steps, tidy, undo } from "./edits.js";
import { openImageList } from "./image-list.js";
import { explainSign, isInForm, nameOf } from "./keyboard.js";
import { counter } from "./objects.js";
import { startOverview } from "./overview.js";
import { get } from "./server.js";
import { startStatus } from "./status.js";
import { classWithKey, emit, keyOf, listedClasses, marks, on, store, told } from "./store.js";
import { brush } from "./strokes.js";
import { startSync } from "./sync.js";
import { waitForProject } from "./waiting.js";
import { startZoom, zoomBy } from "./zoom.js";

const [search, canvas] = ["search", "canvas"].map(byId);
const tool = (easel.tool = location.pathname.endsWith("/count") ? counter : brush);
const welcome = element("li.welcome", {}, tool.welcome);

function choose(name) {
  Object.assign(easel, { chosen: name, erasing: false });
  paint();
}

function classRow(name) {
  const pick = element("button.give", { onclick: () => choose(name) }, key(keyOf(name)), breakable(name), tool.figure(name));
  const edit = element("button.icon.edit", { "data-icon": "more", ariaLabel: `Rename, merge or delete ${name}`, onclick: () => openClassDialog(name) });
  return element(`li.class${name === easel.chosen && !easel.erasing ? ".active" : ""}`, { "--colour": colourOf(name) }, pick, edit);
}

function paint() {
  easel.chosen ??= listedClasses()[0] ?? null;
  refill(byId("classes"), listedClasses().map(classRow), tool.isNew() && welcome.cloneNode(true));
  const own = marks.strokes.filter(({ label }) => label);
  byId("totals").textContent = `${counted(own.length, tool.noun)} on ${counted(new Set(own.map(({ image }) => image)).size, "image")}`;
  byId("hint").textContent = byId("hint").title = tool.hint();
  byId("undo").disabled = !steps.done.length;
  byId("redo").disabled = !steps.undone.length;
  tool.paint();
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
  ...Object.fromEntries(Object.entries(tool.keys).map(([name, id]) => [name, () => press(id)])),
  h: () => press("bare"),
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
  if (name === "Enter" && (event.repeat || event.target.closest("a, button"))) return;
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
  await startSync(tool.kind);
  const { views, colours, ...others } = await get("brush/start");
  Object.assign(easel, { views, colours });
  tool.start(others);
  const clicks = {
    previous: () => showNext(-1),
    next: () => showNext(1),
    list: () => told(openImageList()),
    undo,
    redo,
    bare: () => emit("tool", (byId("bare").ariaPressed = String(canvas.classList.toggle("bare")))),
  };
  for (const [id, onclick] of Object.entries(clicks)) byId(id).onclick = onclick;
  search.onkeydown = nameClass;
  search.onblur = () => (wantedKey = "");
  on("renamed", ([name, renamed]) => easel.chosen === name && choose(renamed));
  addEventListener("keydown", onKey);
  on("labels refitting view tool", paint);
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

document.title = `${tool.name} · directcopy`;
document.querySelector(`#tabs [href="${tool.name.toLowerCase()}"]`).ariaCurrent = "page";
for (const part of document.querySelectorAll(`[data-tool]:not([data-tool="${tool.name}"])`)) part.remove();
store.project = { ...(await waitForProject()), task: "class" }; // a stroke or a click has one class
byId("project").textContent = store.project.name;
byId("app").hidden = false;
startStatus();
await start().catch((failure) => emit("connection", failure));
