// Which view is open, and what fills the middle of the page. The address names the view, so Back and reload work.

import { byId, element, fill } from "./dom.js";
import { filtered, filterKey, removeFilter } from "./filter.js";
import { reveal, scrollPosition, scrollToPosition } from "./grid.js";
import { holdSelection, releaseSelection, select, selection, setImages } from "./selection.js";
import { emit, listedClasses, on, store } from "./store.js";
import { endRound, views } from "./views.js";

const PANELS = ["grid", "viewer", "accuracy", "empty"];
const MOST_VISITS = 20;

/** `listing` is what the view's `list` gave, and `panel` is one of PANELS. */
export const workspace = { view: "next", query: {}, listing: {}, panel: "empty" };

export const addressOf = (view, query = {}) => `#${new URLSearchParams({ view, ...query })}`;
export const isAudit = () => workspace.view === "audit";
/** Whether the audit has yet to ask about an image, so that nothing may show its class. */
export const isBlind = (image) => isAudit() && (workspace.listing.isOpen?.(image) ?? true);

export function go(view, query) {
  if (location.hash === addressOf(view, query)) return open();
  history.pushState(null, "", addressOf(view, query));
  return arrive();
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
  if (!document.activeElement.matches("select, #search, #filter:not([hidden]) *, dialog *, [popover] *")) focusPanel();
}

function say(heading, advice, action) {
  fill(byId("empty"), element("h2", {}, heading), element("p", {}, advice), action);
  show("empty");
}

// Each entry of the browser's history is a visit. Back and Forward find one as it was left.
const visits = new Map();
let [visit, hash] = [null, null];

function arrive() {
  const { listing, panel } = workspace;
  visits.delete(visit);
  if (listing.images?.length && !isAudit()) {
    visits.set(visit, { listing, panel, selection: { ...selection }, position: scrollPosition(), filter: filterKey() });
  }
  if (visits.size > MOST_VISITS) visits.delete(visits.keys().next().value);
  [visit, hash] = [history.state ?? Math.random(), location.hash];
  history.replaceState(visit, "");
  const earlier = visits.get(visit);
  return earlier?.filter === filterKey() ? resume(earlier) : open();
}

let opening = 0;

function readAddress() {
  const { view, ...query } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  Object.assign(workspace, { view: Object.hasOwn(views, view) ? view : "next", query });
  return ++opening;
}

function resume({ listing, panel, position, selection: { places, cursor, anchor, held } }) {
  readAddress();
  byId("empty").ariaBusy = false;
  workspace.listing = listing;
  show("grid");
  setImages(listing.images);
  emit("view"); // the toolbar decides how tall the grid is
  scrollToPosition(position);
  show(panel);
  selection.held = held;
  select(places, cursor, anchor);
  emit("view");
}

async function list(view, query) {
  const listing = await view.list(query);
  if (!view.filters || !listing.images?.length) return listing;
  const empty = ["No image passes the filter", "Change it above, or remove it.", element("button", { onclick: removeFilter }, "Remove the filter")];
  return { ...listing, images: await filtered(listing.images), unfiltered: listing.images.length, empty };
}

async function open() {
  const own = readAddress();
  workspace.listing = { title: views[workspace.view].tab ?? "", loading: true };
  setImages([]);
  say("", "Choosing images…", element("progress"));
  byId("empty").ariaBusy = true;
  emit("view");
  let listing;
  try {
    listing = await list(views[workspace.view], workspace.query);
  } catch (failure) {
    const again = element("button", { onclick: open }, "Try again");
    listing = { title: workspace.listing.title, empty: ["The images cannot be listed", failure.message, again] };
  }
  if (own !== opening) return;
  byId("empty").ariaBusy = false;
  workspace.listing = listing;
  if (workspace.view === "accuracy") show("accuracy");
  else if (listing.images?.length) show(isAudit() ? "viewer" : "grid");
  else say(...listing.empty);
  setImages(listing.images ?? []);
  emit("view");
}

export function toggleLarge() {
  if (!selection.images.length || isAudit()) return;
  const [position, enlarges] = [scrollPosition(), workspace.panel === "grid"];
  show(enlarges ? "viewer" : "grid");
  if (enlarges) holdSelection();
  else releaseSelection();
  emit("view");
  scrollToPosition(position);
  reveal(selection.cursor);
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
  addEventListener("hashchange", arrive);
  // A click on a link to the open view replaces its entry, and no hashchange follows.
  addEventListener("popstate", () => history.state === null && location.hash === hash && history.replaceState(visit, ""));
  on("filter", open);
  on("renamed", ([name, renamed]) => {
    visits.clear();
    if (workspace.view !== "class" || workspace.listing.title !== name || renamed === name) return;
    workspace.listing = {}; // Back must not find it under its old name
    go("class", renamed ? { ...workspace.query, name: renamed } : {});
  });
  return arrive();
}
