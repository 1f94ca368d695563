// The tabs, and the heading and controls of the open view.

import { headline } from "./accuracy.js";
import { byId, element, fill, key, number, range } from "./dom.js";
import { isFiltering, openFilter, paintFilter } from "./filter.js";
import { selection } from "./selection.js";
import { isOfObjects } from "./server.js";
import { on, store, worded } from "./store.js";
import { unknownImages, views } from "./views.js";
import { addressOf, focusPanel, go, isAudit, refresh, stepClass, toggleLarge, workspace } from "./workspace.js";

const badges = {};

function paintTabs() {
  const answers = !isAudit() && store.answers; // a figure would tell whether each label agreed with its guess
  const count = (images) => (images?.length ? number(images.length) : "");
  badges.suspects.textContent = count(answers?.suspects);
  badges.unknown.textContent = count(answers && unknownImages());
  badges.accuracy.textContent = answers && headline() ? range(headline()) : "";
  for (const [name, badge] of Object.entries(badges)) {
    badge.parentNode.ariaCurrent = name === (views[workspace.view].under ?? workspace.view) ? "page" : null;
  }
}

function choice([name, options]) {
  const current = workspace.query[name] ?? Object.keys(options)[0];
  const link = ([value, text]) =>
    element("a", { href: addressOf(workspace.view, { ...workspace.query, [name]: value }), ariaCurrent: value === current }, text);
  return element("div.choice", {}, Object.entries(options).map(link));
}

function classStepper() {
  const step = (by, icon, name) =>
    element("button.icon", { "data-icon": icon, ariaLabel: name, title: name, onclick: () => stepClass(by) });
  return element("div.stepper", {}, step(-1, "left", `Previous ${worded("class", "tag")} (Shift+C)`), step(1, "right", `Next ${worded("class", "tag")} (C)`));
}

function controls() {
  const { view, panel } = workspace;
  const button = (text, shortcut, onclick) => element("button", { onclick }, text, shortcut && key(shortcut));
  if (isAudit()) return [element("span.place"), button("Stop and see the result", "Esc", () => go("accuracy"))];
  if (panel === "viewer") return [element("span.place"), button("Back to the grid", "Esc", toggleLarge)];
  if (view === "accuracy" || (view === "class" && !store.classes.length)) return [];
  const back = !views[view].tab && button("Back", "", () => history.back());
  if (view === "similar") return [back];
  return [
    back,
    view === "class" && classStepper(),
    views[view].choice && choice(views[view].choice),
    views[view].filters && !isFiltering() && button("Filter", "F", openFilter),
    button(view === "next" ? "Next round" : "Refresh", "N", () => (refresh(), focusPanel())),
  ];
}

function paintPlace() {
  const place = byId("controls").querySelector(".place");
  if (place) place.textContent = selection.images.length ? `${number(selection.cursor + 1)} of ${number(selection.images.length)}` : "";
}

function paintView() {
  const { title } = workspace.listing;
  const large = selection.held.size ? "Keys act on this image alone. Your selection waits in the grid." : "← and → go to the previous and the next image.";
  const hint = workspace.panel === "viewer" && !isAudit() ? large : (workspace.listing.hint ?? "");
  document.querySelector("main").dataset.view = workspace.view;
  fill(byId("title"), element("bdi", {}, title));
  byId("hint").textContent = byId("hint").title = hint;
  fill(byId("controls"), controls());
  paintFilter(views[workspace.view].filters && workspace.panel !== "viewer", workspace.listing);
  paintPlace();
}

export function startToolbar() {
  byId("project").textContent = isOfObjects ? "Found objects" : store.project.name;
  document.title = `${byId("project").textContent} · directcopy`;
  if (isOfObjects) {
    for (const door of document.querySelectorAll(".door")) door.remove();
    byId("saving").after(element("a.door", { href: "../../count" }, "Back to the clicks"));
  }
  for (const [name, { tab }] of Object.entries(views)) {
    if (tab) byId("tabs").append(element("a", { href: addressOf(name) }, tab, (badges[name] = element("small"))));
  }
  on("view answers estimate", paintTabs);
  on("view filtering", paintView);
  on("selection", paintPlace);
}
