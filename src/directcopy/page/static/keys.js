// The keyboard. One table gives both the keys' actions and the help that lists them.

import * as actions from "./actions.js";
import { toggleDisplay } from "./display.js";
import { byId, dialog, element, key } from "./dom.js";
import { redo, undo } from "./edits.js";
import { openFilter } from "./filter.js";
import { columns, resize, screenful } from "./grid.js";
import { explainSign, isInForm, nameOf } from "./keyboard.js";
import { findClass, labelByKey } from "./palette.js";
import { select, selectAll, selection, toggle } from "./selection.js";
import { hasTags, NO_TAGS, worded } from "./store.js";
import { toggleOption } from "./viewer.js";
import { views } from "./views.js";
import { focusPanel, go, isAudit, refresh, stepClass, stepView, toggleLarge, workspace } from "./workspace.js";

const inGrid = () => workspace.panel === "grid";
const direction = (event) => (event.shiftKey ? -1 : 1);

function move(name, event) {
  const [first, end] = screenful();
  const [row, page] = inGrid() ? [columns(), end - first] : [1, 1];
  const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -row, ArrowDown: row, PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity };
  actions.moveCursor(steps[name], event);
}

function escape() {
  if (isAudit()) go("accuracy");
  else if (workspace.panel === "viewer") toggleLarge();
  else select([]);
}

async function filter() {
  if (isAudit()) return;
  if (workspace.panel === "viewer") toggleLarge();
  if (!views[workspace.view].filters) await go("all");
  openFilter();
}

const MOVES = ["ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown", "PageUp", "PageDown", "Home", "End"];

// [as shown, what it does (or that for classes and for tags), names, action]
const KEYS = {
  Label: [
    ["1 … 9 0", ["Give the class with that key, or add one", "Give or take the tag with that key, or add one"], [..."1234567890"], (name) => labelByKey(Number(name))],
    ["/", ["Find or add a class", "Find or add a tag"], ["/", "l"], () => findClass()],
    ["Enter", ["Accept the selected guesses", "Accept the selected guesses, or go on"], ["Enter"], actions.acceptTargets],
    ["T", ["", "It has no tag"], ["t"], () => hasTags() && actions.labelAs(NO_TAGS)],
    ["A", "Accept the screenful, and show the next", ["a"], actions.acceptScreenful],
    ["O", "Leave out of what A accepts", ["o"], actions.toggleLeftOut],
    ["R", "My label is right, though it looks wrong", ["r"], actions.confirmTargets],
    ["U", "Not sure", ["u"], () => actions.labelAs("")],
    ["Del", "Clear the label", ["Delete", "Backspace"], actions.clearLabels],
    ["Ctrl Z", "Undo; with Shift, redo", ["Ctrl+z", "Ctrl+y"], (name, event) => (event.shiftKey || name === "Ctrl+y" ? redo() : undo())],
  ],
  Select: [
    ["← ↑ ↓ →", "Move; with Shift, select; with Ctrl, keep the selection", [...MOVES, ...MOVES.map((name) => `Ctrl+${name}`)], (name, event) => move(name.replace("Ctrl+", ""), event)],
    ["X", "Add to the selection, or take out", ["x"], () => inGrid() && toggle(selection.cursor)],
    ["Ctrl A", "Select all", ["Ctrl+a"], () => inGrid() && selectAll()],
    ["Esc", "Select none, or go back", ["Escape"], escape],
  ],
  Look: [
    ["Space", "Large view", [" "], toggleLarge],
    ["Z", "In it, actual size", ["z"], () => toggleOption("actualSize")],
    ["S", "In it, the surroundings of a tile or box", ["s"], () => toggleOption("surroundings")],
    ["M", "More like this", ["m"], actions.showSimilar],
    ["+ −", "Larger or smaller images", ["+", "=", "-"], (name) => resize(name === "-" ? -2 : 2)],
    ["B", "Brightness, contrast and bands", ["b"], toggleDisplay],
    ["F", "Filter and sort", ["f"], filter],
  ],
  Go: [
    ["N", "Next round, or list the view anew", ["n"], () => isAudit() || refresh()],
    ["C", ["Next class; with Shift, previous", "Next tag; with Shift, previous"], ["c"], (_, event) => stepClass(direction(event))],
    ["Shift Enter", "In the search, see its images", []],
    ["V", "Next view; with Shift, previous", ["v"], (_, event) => stepView(direction(event))],
    ["?", "These keys", ["?"], showHelp],
  ],
};
const ACTIONS = new Map(Object.values(KEYS).flat().flatMap(([, , names, action]) => names.map((name) => [name, action])));

function showHelp() {
  function line([shown, texts]) {
    const text = Array.isArray(texts) ? worded(...texts) : texts;
    return text ? [element("dt", {}, shown.split(" ").map((each) => (each === "…" ? each : key(each)))), element("dd", {}, text)] : [];
  }
  const group = ([heading, lines]) => element("section", {}, element("h3", {}, heading), element("dl", {}, lines.flatMap(line)));
  const keys = element("div.keys", {}, Object.entries(KEYS).map(group));
  dialog("Keys", keys, element("p", {}, "On a Mac, ⌘ stands for Ctrl. Where a number key types + or −, hold Shift for its number.")).addEventListener("close", focusPanel);
}

function onKey(event) {
  const name = nameOf(event);
  const moves = MOVES.includes(event.key);
  const { target } = event;
  if (!ACTIONS.has(name) || event.defaultPrevented || isInForm(event)) return;
  if (byId("app").hidden) return;
  if (target.closest("a, button") && ["Enter", " "].includes(name)) return;
  if ((moves || name === " ") && (target.matches("input") || !selection.images.length)) return;
  event.preventDefault();
  explainSign(event);
  // A key that is held down must not label images that nobody has seen.
  if (!event.repeat || moves) ACTIONS.get(name)(name, event);
}

export function startKeys() {
  addEventListener("keydown", onKey);
  byId("help-button").onclick = showHelp;
}
