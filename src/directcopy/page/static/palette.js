// The list of classes: each with its key, its counts and a few examples, under a box that finds or adds one.

import { give, tagsOf } from "./actions.js";
import { openClassDialog } from "./class-dialog.js";
import { pictureOf } from "./display.js";
import { breakable, byId, counted, element, fill, key, number } from "./dom.js";
import { addClass, classNamed, tidy } from "./edits.js";
import { selection, targets } from "./selection.js";
import { classWithKey, hasTags, hueOf, keyOf, listedClasses, on, store, tally, worded } from "./store.js";
import { addressOf, focusPanel, go, isAudit, isBlind, workspace } from "./workspace.js";

const EXAMPLES = 4;

const [search, list] = ["search", "classes"].map(byId);
const rows = new Map(); // by class
let counts = new Map();
let options = []; // the names that the search offers; the last may be a new class
let active = 0;
let adding = ""; // the number key that opened the box, if it has no class yet

const noun = () => worded("class", "tag");

function choose(name, toSee = false) {
  if (selection.images.length && !toSee) give(name, adding);
  else if (store.classes.includes(name)) go("class", { name });
  else addClass(name, adding);
  leave();
}

/** The cursor is always on some image, so a click labels only where a person has chosen one. */
const clickLabels = () => selection.places.size > 0 || workspace.panel === "viewer" || document.activeElement === search;

function paintAdvice() {
  const count = selection.places.size && workspace.panel === "grid" ? counted(selection.places.size, "image") : "this image";
  const labels = clickLabels() && selection.images.length > 0;
  byId("advice").textContent = !store.classes.length ? "" : labels ? `Choose ${worded("a class", "all tags")} for ${count}` : `Click a ${noun()} to see its images`;
  const given = hasTags() ? targets().map(tagsOf) : [];
  for (const [name, { main }] of hasTags() ? rows : []) {
    const having = given.filter((tags) => tags.includes(name)).length;
    main.ariaPressed = having > 0 && having < given.length ? "mixed" : having > 0;
  }
  byId("advice").classList.toggle("armed", labels);
  list.classList.toggle("armed", labels);
}

function leave() {
  [search.value, adding, active] = ["", "", 0];
  focusPanel();
  paintOptions();
}

function createRow(name) {
  const row = {
    key: key(""),
    examples: element("span.examples"),
    counts: element("a.counts", { title: `See this ${noun()}` }),
  };
  const onclick = () => (clickLabels() ? choose(name) : (location.hash = row.counts.hash));
  row.main = element("button.give", { onclick, title: name }, row.key, breakable(name), row.examples);
  const edit = element("button.icon.edit", {
    "data-icon": "more",
    ariaLabel: `Rename, merge or delete ${name}`,
    title: "Rename, merge or delete",
    onclick: () => openClassDialog(name, focusPanel),
  });
  row.node = element("li.class", {}, row.main, edit, row.counts);
  return row;
}

function paintRow(name, row) {
  const { labelled, guessed, examples } = counts.get(name);
  const said = JSON.stringify([labelled, guessed, keyOf(name), hueOf(name), isAudit()]);
  const isOpen = workspace.view === "class" && workspace.listing.title === name;
  if (isOpen && !row.node.matches(".open")) row.node.scrollIntoView({ block: "nearest" });
  row.node.classList.toggle("open", isOpen);
  const pictures = examples.filter((image) => !isBlind(image)).map((image) => pictureOf(image, 40));
  if (row.shown !== String(pictures)) {
    row.shown = String(pictures);
    fill(row.examples, pictures.map((src) => element("img", { loading: "lazy", alt: "", src })));
  }
  if (row.said === said) return;
  row.said = said;
  row.node.style.setProperty("--hue", hueOf(name));
  row.key.textContent = keyOf(name);
  row.counts.href = addressOf("class", guessed ? { name } : { name, order: "labelled" });
  fill(row.counts, element("span", {}, `${number(labelled)} labelled`), !isAudit() && guessed > 0 && element("i", {}, `${number(guessed)} guessed`));
}

function unusedName() {
  const start = worded("Class", "Tag");
  for (let count = store.classes.length + 1; ; count++) if (!classNamed(`${start} ${count}`)) return `${start} ${count}`;
}

/** Names that have every typed word. The very name leads, then those whose words begin so, the shortest first. */
function matches(typed) {
  if (!typed) return listedClasses();
  const words = typed.toLowerCase().split(" ");
  function rank(name) {
    const own = name.toLowerCase().split(/[\s_-]/);
    if (name === classNamed(typed)) return 0;
    if (name.toLowerCase().startsWith(typed.toLowerCase())) return 1;
    return words.every((word) => own.some((each) => each.startsWith(word))) ? 2 : 3;
  }
  return store.classes
    .filter((name) => words.every((word) => name.toLowerCase().includes(word)))
    .sort((a, b) => rank(a) - rank(b) || a.length - b.length);
}

function newRow(name) {
  const text = [`New ${noun()} `, element("bdi", {}, name)];
  return element("li.class.new", {}, element("button.give", { "data-icon": "plus", onclick: () => choose(name) }, element("span", {}, text)));
}

const welcome = () =>
  element(
    "li.welcome",
    {},
    element("b", {}, `Name your first ${noun()}`),
    element("p", {}, `Select ${worded("images of one kind", "an image, or several")}: click, Shift-click or drag.`),
    element("p", {}, "Press ", key("1"), ", type a name, and press ", key("Enter"), "."),
    element("p", {}, worded("From then on that key labels with it. With two classes, guesses appear.", "From then on that key gives or takes the tag. Give an image all of its tags: it counts as lacking the others.")),
  );

function paintOptions() {
  const typed = tidy(search.value);
  const fresh = typed ? (classNamed(typed) ? [] : [typed]) : adding ? [unusedName()] : [];
  options = adding ? [...fresh, ...matches(typed)] : [...matches(typed), ...fresh];
  const nodes = options.map((name) => rows.get(name)?.node ?? newRow(name));
  const searching = document.activeElement === search;
  nodes.forEach((node, place) => {
    node.id = `class-${place}`;
    node.classList.toggle("active", searching && place === active);
  });
  if (!nodes.length) nodes.push(welcome());
  if (nodes.length !== list.children.length || nodes.some((node, place) => node !== list.children[place])) fill(list, nodes);
  search.placeholder = search.ariaLabel = adding ? `Name the new ${noun()}` : `Find or add a ${noun()}`;
  search.setAttribute("aria-activedescendant", `class-${active}`);
  paintAdvice();
}

function paint() {
  counts = tally(EXAMPLES);
  list.classList.toggle("many", counts.size > 7);
  list.classList.toggle("brief", hasTags() && counts.size > 10); // a tag that is out of sight is forgotten
  for (const name of [...rows.keys()]) if (!counts.has(name)) rows.delete(name);
  for (const name of store.classes) {
    if (!rows.has(name)) rows.set(name, createRow(name));
    paintRow(name, rows.get(name));
  }
  paintOptions();
  let labelled = 0;
  for (const { name } of store.labels.values()) if (name) labelled++;
  const unsure = store.labels.size - labelled;
  byId("totals").textContent = `${number(labelled)} of ${number(store.project.count)} labelled${unsure ? `, ${number(unsure)} not sure` : ""}`;
}

function onKey(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!(step || ["Enter", "Escape"].includes(event.key))) return;
  event.preventDefault();
  if (event.key === "Escape") leave();
  else if (!options.length) return;
  else if (event.key === "Enter") choose(options[active] ?? options[0], event.shiftKey);
  else {
    active = (active + step + options.length) % options.length;
    paintOptions();
    list.children[active].scrollIntoView({ block: "nearest" });
  }
}

export function findClass(digit = "") {
  [adding, active, list.scrollTop] = [digit, 0, 0];
  search.focus();
}

/** A key that has no class yet asks for a new one. */
export function labelByKey(digit) {
  const name = classWithKey(digit);
  if (name) give(name);
  else findClass(String(digit));
}

export function startPalette() {
  search.onkeydown = onKey;
  search.onfocus = paintOptions;
  search.onblur = () => {
    adding = "";
    paintOptions();
  };
  search.oninput = () => {
    active = list.scrollTop = 0;
    paintOptions();
  };
  list.onmousedown = (event) => event.target.closest(".give") && event.preventDefault(); // the list holds still until the click
  on("labels answers view display", paint);
  on("selection", paintAdvice);
}
