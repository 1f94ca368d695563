// Which view is open, and what fills the middle of the page. The address names the view, so Back and reload work.

import { byId, element, fill } from "./dom.js";
import { reveal } from "./grid.js";
import { select, selection, setImages } from "./selection.js";
import { emit, listedClasses, on, store } from "./store.js";
import { endRound, views } from "./views.js";

const PANELS = ["grid", "viewer", "accuracy", "empty"];

/** `listing` is what the view's `list` gave, and `panel` is one of PANELS. */
export const workspace = { view: "next", query: {}, listing: {}, panel: "empty" };

export const addressOf = (view, query = {}) => `#${new URLSearchParams({ view, ...query })}`;
export const isAudit = () => workspace.view === "audit";

export function go(view, query) {
  if (location.hash !== addressOf(view, query)) history.pushState(null, "", addressOf(view, query));
  open();
}

/** List the view's images anew. Under Next, that is the next round. */
export function refresh() {
  if (workspace.view === "next") endRound();
  open();
}

export const focusPanel = () => byId(workspace.panel).focus({ preventScroll: true });

function show(panel) {
  workspace.panel = panel;
  for (const id of PANELS) byId(id).hidden = id !== panel;
  if (!document.activeElement.matches("select, #search, dialog *")) focusPanel();
}

function say(heading, advice, action) {
  fill(byId("empty"), element("h2", {}, heading), element("p", {}, advice), action);
  show("empty");
}

let opening = 0;

async function open() {
  const { view, ...query } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const own = ++opening;
  Object.assign(workspace, { view: Object.hasOwn(views, view) ? view : "next", query });
  workspace.listing = { title: views[workspace.view].tab ?? "", loading: true };
  setImages([]);
  say("", "Choosing images…", element("progress"));
  byId("empty").ariaBusy = true;
  emit("view");
  let listing;
  try {
    listing = await views[workspace.view].list(query);
  } catch (failure) {
    listing = { title: workspace.listing.title, empty: ["The images cannot be listed", failure.message], failed: true };
  }
  if (own !== opening) return;
  byId("empty").ariaBusy = false;
  workspace.listing = listing;
  if (workspace.view === "accuracy") show("accuracy");
  else if (listing.images?.length) show(isAudit() ? "viewer" : "grid");
  else say(...listing.empty, listing.failed && element("button", { onclick: open }, "Try again"));
  setImages(listing.images ?? []);
  emit("view");
}

export function toggleLarge() {
  if (!selection.images.length || isAudit()) return;
  show(workspace.panel === "viewer" ? "grid" : "viewer");
  select([]);
  reveal(selection.cursor);
  emit("view");
}

export function stepView(step) {
  const names = Object.keys(views).filter((name) => views[name].tab);
  go(names.at((names.indexOf(workspace.view) + step) % names.length));
}

export function stepClass(step) {
  if (workspace.view !== "class" || !store.classes.length) return go("class");
  const names = listedClasses();
  const place = Math.max(0, names.indexOf(workspace.query.name)) + step;
  go("class", { ...workspace.query, name: names.at(place % names.length) });
}

export function startWorkspace() {
  addEventListener("hashchange", open);
  on("renamed", ([name, renamed]) => {
    if (workspace.view !== "class" || workspace.listing.title !== name || renamed === name) return;
    go("class", renamed ? { ...workspace.query, name: renamed } : {});
  });
  return open();
}
