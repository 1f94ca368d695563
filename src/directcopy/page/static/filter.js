// Narrowing and ordering a view by folder, file name or a column of the person's table. It lasts from view to view.
//
// A column is {values, codes, numbers}: its distinct values in order, each image's place among them, and the values
// as numbers if all are.

import { byId, element, fill, number, option } from "./dom.js";
import { get } from "./server.js";
import { emit, guessOf, hasTags, listedClasses, namesIn, on, store, told } from "./store.js";
import { answersAreCurrent } from "./sync.js";

const MOST_LISTED = 300;
const TYPING_MILLISECONDS = 250;
const FOLDER = "Folder";
const TAGS = "Tags, given or guessed"; // no column, since they change with every label
const TESTS = ["is", "is not", "contains", "is at least", "is at most"];
const collator = new Intl.Collator(undefined, { numeric: true, sensitivity: "accent" });

const bar = byId("filter");
let filter = null; // {column, test, value, sort, direction}, where a value of null lets every image through
let titles = [];
const columns = new Map(); // by title, once fetched
let typing = 0;

const storageKey = () => `filter ${store.project.key}`;
export const isFiltering = () => filter !== null;
/** Text that changes whenever the filter does. */
export const filterKey = () => JSON.stringify(filter);

async function columnOf(title) {
  if (title === TAGS) return { values: [] };
  if (!columns.has(title)) columns.set(title, await get("columns", { title }));
  return columns.get(title);
}

/** For each of the column's values, whether it passes. */
function passing({ column, test, value }, { values, numbers }) {
  const plain = (text) => text.normalize().toLowerCase();
  const asNumber = numbers && value.trim() ? Number(value.replace(",", ".")) : NaN;
  const isListed = values.includes(value);
  const order = (each, at) => (each === "" ? NaN : numbers ? numbers[at] - asNumber : collator.compare(each, value));
  const is = (each, at) =>
    each === value || (column === FOLDER && each.startsWith(`${value}/`)) || (!isListed && order(each, at) === 0);
  const tests = {
    is,
    "is not": (each, at) => !is(each, at),
    contains: (each) => plain(each).includes(plain(value)),
    "is at least": (each, at) => order(each, at) >= 0,
    "is at most": (each, at) => order(each, at) <= 0,
  };
  return values.map(tests[test]);
}

/** Those of `images` that pass, in the chosen order. Blanks come last, and equal ones stay in the view's order. */
export async function filtered(images) {
  const chosen = filter;
  let kept = images;
  if (chosen?.column === TAGS && chosen.value !== null) {
    await answersAreCurrent();
    const has = (image) => namesIn(store.labels.get(image)?.name ?? guessOf(image)).includes(chosen.value);
    kept = kept.filter((image) => has(image) === (chosen.test === "is"));
  } else if (chosen && chosen.value !== null) {
    const column = await columnOf(chosen.column);
    const passes = passing(chosen, column);
    kept = kept.filter((image) => passes[column.codes[image]]);
  }
  if (chosen?.sort) {
    const { values, codes } = await columnOf(chosen.sort);
    const ranks = values.map((value, at) => (value === "" ? values.length : chosen.direction === "descending" ? -at : at));
    kept = kept.toSorted((a, b) => ranks[codes[a]] - ranks[codes[b]]);
  }
  return kept;
}

/** What the columns in use say of an image, such as "age 34". Its path already tells the folder and the name. */
export function cellsOf(image) {
  const used = [...new Set([filter?.column, filter?.sort])].filter((title) => columns.has(title) && ![FOLDER, "File name"].includes(title));
  const cell = ({ values, codes }) => values[codes[image]] || "blank";
  return used.map((title) => `${title}: ${cell(columns.get(title))}`);
}

function set(changed) {
  clearTimeout(typing);
  filter = changed;
  sessionStorage.setItem(storageKey(), filterKey());
  emit("filter");
}

/** A folder stands for the folders within it too, so those that hold no image themselves are offered as well. */
function offered(title) {
  if (title === TAGS) return listedClasses();
  const { values } = columns.get(title);
  if (title !== FOLDER || values.length > MOST_LISTED) return values;
  return [...new Set(values.flatMap((folder) => folder.split("/").map((_, at, parts) => parts.slice(0, at + 1).join("/"))))];
}

function valueControl() {
  const values = offered(filter.column);
  if (filter.test.startsWith("is at") || filter.test === "contains" || values.length > MOST_LISTED) {
    function oninput({ target }) {
      clearTimeout(typing);
      typing = setTimeout(() => set({ ...filter, value: target.value.trim() || null }), TYPING_MILLISECONDS);
    }
    return element("input", { ariaLabel: "Value", value: filter.value ?? "", dir: "auto", spellcheck: false, oninput });
  }
  const onchange = ({ target }) => set({ ...filter, value: values[target.value] ?? null });
  const listed = values.map((value, at) => option(at, value || "(blank)", value === filter.value));
  return element("select", { ariaLabel: "Value", onchange }, option(-1, "anything"), listed);
}

async function onColumn(column) {
  const { values, numbers } = await columnOf(column);
  const isFew = values.length <= MOST_LISTED && column !== "File name";
  return { column, test: numbers && values.length > 12 ? "is at least" : isFew ? "is" : "contains", value: null };
}

function paint() {
  const focused = bar.contains(document.activeElement) && document.activeElement.ariaLabel;
  const changed = (settings) => (set({ ...filter, ...settings }), paint());
  const menu = (ariaLabel, options, chosen, choose) =>
    element("select", { ariaLabel, onchange: ({ target }) => choose(target.value) }, options.map(([value, text = value]) => option(value, text, value === chosen)));
  const listed = titles.map((title) => [title]);
  const keptValue = (test) => (test.startsWith("is") && !test.startsWith("is at") && !offered(filter.column).includes(filter.value) ? null : filter.value);
  fill(
    bar,
    element(
      "div",
      {},
      menu("Filter by", listed, filter.column, (title) => told(onColumn(title).then(changed))),
      menu("Condition", filter.column === TAGS ? [["is", "include"], ["is not", "lack"]] : TESTS.map((test) => [test]), filter.test, (test) => changed({ test, value: keptValue(test) })),
      valueControl(),
    ),
    element(
      "div",
      {},
      menu("Sort by", [["", "Usual order"], ...titles.filter((title) => title !== TAGS).map((title) => [title, `Sort by ${title}`])], filter.sort, (sort) => changed({ sort })),
      filter.sort && menu("Direction", [["ascending"], ["descending"]], filter.direction, (direction) => changed({ direction })),
    ),
    element("output"),
    element("button.icon", { "data-icon": "close", ariaLabel: "Remove the filter", title: "Remove the filter", onclick: removeFilter }),
  );
  if (focused) bar.querySelector(`[aria-label="${focused}"]`)?.focus();
}

/** Show the bar if the view can be filtered, with how many of its images pass. */
export function paintFilter(applies, { images, unfiltered }) {
  bar.hidden = !(filter && applies);
  if (filter) bar.querySelector("output").value = unfiltered > images?.length ? `${number(images.length)} of ${number(unfiltered)}` : "";
}

export function removeFilter() {
  bar.hidden = true;
  set(null);
}

async function load(kept) {
  columns.clear(); // the table may have been edited
  titles = [...(hasTags() ? [TAGS] : []), ...(await get("columns"))];
  const isValid = kept && titles.includes(kept.column) && (!kept.sort || titles.includes(kept.sort));
  const fresh = { ...(await onColumn(isValid ? kept.column : titles[0])), sort: "", direction: "ascending" };
  filter = isValid ? kept : fresh;
  paint();
}

export async function openFilter() {
  if (!filter) await told(load());
  else paint();
  if (!filter) return;
  emit("filtering");
  bar.querySelector('[aria-label="Value"]').focus();
}

/** `leave` takes the focus back to the images. */
export async function startFilter(leave) {
  bar.onkeydown = (event) => {
    if (event.key !== "Escape" && !(event.key === "Enter" && event.target.matches("input"))) return;
    if (event.target.matches("input")) set({ ...filter, value: event.target.value.trim() || null });
    leave();
  };
  on("renamed", ([name, renamed]) => filter?.column === TAGS && filter.value === name && set({ ...filter, value: renamed }));
  on("labels", () => filter?.column === TAGS && !bar.contains(document.activeElement) && paint());
  const kept = JSON.parse(sessionStorage.getItem(storageKey()));
  if (kept) await told(load(kept));
}
