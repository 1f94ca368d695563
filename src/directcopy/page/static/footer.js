// The bar of actions. Its main button offers the likeliest next step.

import * as actions from "./actions.js";
import { byId, counted, element, fill, key, number } from "./dom.js";
import { redo, steps, undo } from "./edits.js";
import { cellsOf } from "./filter.js";
import { screenful } from "./grid.js";
import { labelByKey } from "./palette.js";
import { imageAtCursor, leftOut, selection } from "./selection.js";
import { get } from "./server.js";
import { freeKey, hasTags, NO_TAGS, on, store, worded } from "./store.js";
import { focusPanel, isAudit, refresh, toggleLarge, workspace } from "./workspace.js";

const guesses = (count) => counted(count, "guess", "guesses");

/** [text, key, action], or null. */
function mainStep() {
  if (!selection.images.length) return null;
  if (isAudit()) return hasTags() && actions.tagsOf(imageAtCursor()).length ? ["These are all its tags", "Enter", actions.acceptTargets] : null;
  if (store.classes.length < worded(2, 1)) {
    const digit = freeKey();
    return [!store.classes.length ? `Name the first ${worded("class", "tag")}` : "Name a second class", digit, () => labelByKey(digit)];
  }
  const chosen = actions.acceptableTargets().length;
  if (chosen && (selection.places.size > 1 || workspace.panel === "viewer" || workspace.view === "suspects")) {
    return [`Accept ${guesses(chosen)}`, "Enter", actions.acceptTargets];
  }
  if (hasTags() && (workspace.panel === "viewer" || !store.answers)) return ["Next image", "Enter", actions.acceptTargets];
  const onScreen = actions.acceptableOnScreen().length;
  if (onScreen) return [`Accept ${number(onScreen)} on screen`, "A", actions.acceptScreenful];
  if (workspace.view === "next" && actions.isDone()) return ["Next round", "N", refresh];
  const more = workspace.panel === "grid" && screenful()[1] < selection.images.length;
  return more ? ["Next screenful", "A", actions.acceptScreenful] : null;
}

let [named, naming] = [null, 0];

function paintTarget() {
  const image = selection.places.size > 1 || workspace.panel !== "grid" ? undefined : imageAtCursor();
  if (image !== undefined && image === named) return;
  named = image;
  clearTimeout(naming);
  fill(byId("target"), selection.places.size > 1 && element("b", {}, `${number(selection.places.size)} selected`));
  if (image === undefined) return;
  naming = setTimeout(async () => {
    const { path } = await get(`images/${image}`).catch(() => ({}));
    const text = [path, ...cellsOf(image)].join("  ·  ");
    if (path && image === named) fill(byId("target"), element("bdi", { title: text }, text));
  }, 100);
}

function paint() {
  const step = mainStep();
  const [text, shortcut] = step ?? (workspace.panel === "viewer" ? [isAudit() ? "These are all its tags" : "Accept the guess", "Enter"] : ["Accept on screen", "A"]);
  const primary = byId("primary");
  if (primary.textContent !== text + shortcut) fill(primary, text, key(shortcut));
  primary.disabled = !step;
  for (const id of ["tagless", "unsure", "unlabel", "similar", "enlarge"]) byId(id).disabled = !selection.images.length;
  for (const id of ["similar", "enlarge"]) byId(id).hidden = isAudit();
  primary.hidden = isAudit() && !hasTags();
  byId("tagless").hidden = !hasTags();
  byId("confirm").hidden = !actions.doubtedTargets().length;
  const omissible = actions.omissibleTargets();
  byId("omit").hidden = !omissible.length;
  byId("omit").ariaPressed = omissible.every((image) => leftOut.has(image));
  byId("size").disabled = workspace.panel !== "grid";
  for (const [id, verb, list] of [["undo", "Undo", steps.done], ["redo", "Redo", steps.undone]]) {
    byId(id).disabled = !list.length;
    byId(id).title = `${verb} ${list.at(-1)?.description ?? ""}`;
  }
  paintTarget();
}

export function startFooter() {
  const buttons = {
    undo,
    redo,
    confirm: actions.confirmTargets,
    omit: actions.toggleLeftOut,
    tagless: () => actions.labelAs(NO_TAGS),
    unsure: () => actions.labelAs(""),
    unlabel: actions.clearLabels,
    similar: actions.showSimilar,
    enlarge: toggleLarge,
    primary: ({ detail }) => detail > 1 || mainStep()?.[2](), // a double click must not accept an unseen screenful
  };
  for (const [id, action] of Object.entries(buttons)) byId(id).onclick = (event) => (focusPanel(), action(event));
  byId("size").onpointerup = focusPanel;
  on("filter", () => (named = null));
  let frame = 0;
  on("view labels answers selection screenful", () => {
    frame ||= requestAnimationFrame(() => {
      frame = 0;
      paint();
    });
  });
}
