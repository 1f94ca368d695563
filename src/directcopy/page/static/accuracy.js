// The Accuracy view: each class's share, the accuracy on new images, and what to do next.

import { byId, counted, element, number, option, percent, range, refill } from "./dom.js";
import { get } from "./server.js";
import { emit, hasTags, on, store, worded } from "./store.js";
import { answersAreCurrent } from "./sync.js";
import { AUDIT } from "./views.js";
import { addressOf, go, workspace } from "./workspace.js";

const MOST_CONFUSIONS = 8;
const ACCURACIES = [80, 90, 95, 97, 99]; // percent, to choose from
const PAUSE_MILLISECONDS = 2000;

let estimate = null; // the latest that came: figures, or {advice} on why there are none
let fetched = {}; // {moreLabels, acceptance}, each once it has come for these answers

/** The interval of the accuracy on new images or, before an audit, of the guesses here. */
export const headline = () => estimate?.new_images ?? estimate?.accuracy;

const acceptKey = () => `accept ${store.project.key}`;
/** The accuracy that guesses must have to be taken unseen. */
export const wantedAccuracy = () => Number(localStorage.getItem(acceptKey()) ?? 95);

const card = (heading, ...children) => element("section.card", {}, element("h2", {}, heading), ...children);
const text = (...words) => element("p", {}, ...words);
const named = (name) => element("bdi", {}, name);
const classLink = (name) => element("a", { href: addressOf("class", { name, order: "doubtful" }) }, named(name));

/** The interval on a scale from 0 to `most` percent. */
function bar([value, low, high], most = 100) {
  const at = (figure) => `${(100 * figure) / most}%`;
  return element("span.interval", { "--low": at(low), "--value": at(value), "--high": at(high), ariaHidden: true });
}

function table(heading, note, rows) {
  const most = Math.max(...rows.map(([, interval]) => (typeof interval === "string" ? 0 : interval[2])));
  const cells = (interval) =>
    typeof interval === "string"
      ? element("td.range", { colSpan: 3 }, interval)
      : [element("td.value", {}, percent(interval[0])), element("td.range", {}, range(interval)), element("td.bar", {}, bar(interval, most))];
  const row = ([title, interval]) => element("tr", {}, element("th", { scope: "row" }, title), cells(interval));
  return card(heading, text(note), element("table", {}, element("tbody", {}, rows.map(row))));
}

const byShare = (shares) => Object.keys(shares).sort((a, b) => shares[b][0] - shares[a][0]);

function sharesCard({ shares }) {
  const rows = byShare(shares).map((name) => [classLink(name), shares[name]]);
  return table("Share of the collection", "Corrected for the mistakes that the audit found.", rows);
}

function byClass(heading, note, intervals) {
  const row = (name) => [classLink(name), range(intervals[name]) === "0–100%" ? "Too few in the audit" : intervals[name]];
  return table(heading, note, byShare(estimate.shares).filter((name) => intervals[name]).map(row));
}

const recallCard = ({ recall }) => byClass("Recall", `How much of each ${worded("class", "tag")} the guesses find.`, recall);
const precisionCard = ({ precision }) => byClass("Precision", "How often a guess of each tag is right.", precision);

function confusionsCard({ confusions }) {
  if (!confusions.length) return card("Confusions", text("Every guess in the audit was right."));
  const soft = (words) => element("span", {}, words);
  const link = (label, guess, count) =>
    element("a", { href: addressOf("confusion", { label, guess }) }, named(label), soft(" taken for "), named(guess), soft(`,\u00a0${number(count)}×`));
  const rows = confusions.slice(0, MOST_CONFUSIONS).map(([label, guess, count, rate]) => [link(label, guess, count), rate]);
  return table("Commonest confusions", "As a share of all guesses. Click one to see its images.", rows);
}

function basis({ source, labels, blank }) {
  const from = { audit: `an audit of ${counted(labels, "image")}`, "first picks": counted(labels, "first pick") };
  const gaps = blank ? ` It is wider for ${counted(blank, "image")} that you skipped, changed or removed.` : "";
  return `From ${from[source] ?? counted(labels, "label")}. The range holds the truth 19 times in 20.${gaps}`;
}

function comparison({ baseline, beats_baseline }) {
  const score = baseline && percent(baseline[0]);
  if (beats_baseline === false) return element("p.warning", {}, `This is not clearly better than always answering the commonest class, which scores ${score}.`);
  return baseline && text(`Always answering the commonest class would score ${score}.`);
}

function headlineCard() {
  const interval = headline();
  if (!interval) {
    const advice = estimate ? `${estimate.advice} An audit will measure it.` : `Label ${worded("images of at least two classes", "some images")} under Next.`;
    return card("No figure yet", text(advice));
  }
  const { new_images, accuracy } = estimate;
  return card(
    new_images ? "Right on new images like these" : "Guesses that are right, in this collection",
    element("p.figure", {}, percent(interval[0]), element("small", {}, range(interval))),
    bar(interval),
    hasTags() && text("A guess is right only if all of its tags are, and none is missing."),
    text(basis(estimate)),
    new_images && accuracy && text(`Of the guesses in this collection, ${percent(accuracy[0])} are right (${range(accuracy)}).`),
    comparison(estimate),
  );
}

function auditCard(isAudited) {
  const skipped = [...store.labels.values()].some(({ name, chosen, drawn_from, position }) => drawn_from && position && (!name || chosen !== "audit"));
  const advice = isAudited
    ? "Four times as many images would halve the ranges."
    : `Label up to ${AUDIT} random images, with the guesses hidden. That measures the accuracy on new images, and each ${worded("class’s share", "tag’s share, precision and recall")}.`;
  return card(
    "Audit",
    text(advice),
    element(
      "div.actions",
      {},
      element(isAudited ? "button" : "button.primary", { onclick: () => go("audit") }, isAudited ? "Audit more" : "Start an audit"),
      skipped && element("button", { onclick: () => go("audit", { skipped: 1 }) }, "Ask the skipped ones again"),
    ),
  );
}

function moreLabelsCard() {
  const { moreLabels } = fetched;
  return !hasTags() && card("Would more labels help?", text(moreLabels === undefined ? "Working it out…" : (moreLabels?.advice ?? "There are too few labels to tell.")));
}

function acceptCard() {
  const wanted = wantedAccuracy();
  function onchange({ target }) {
    localStorage.setItem(acceptKey(), target.value);
    refresh({ moreLabels: fetched.moreLabels });
  }
  const choice = element("select", { onchange }, ACCURACIES.map((each) => option(each, `${each}%`, each === wanted)));
  const { accepted, left, advice = "Working it out…" } = fetched.acceptance ?? {};
  const promise = accepted > 0 && `${counted(accepted, "guess", "guesses")} can be taken unseen. At least ${wanted}% of them are right, 19 times in 20.`;
  const review = promise && left.length > 0 && element("button.primary", { onclick: () => go("review") }, `Check the other ${number(left.length)}`);
  return card(
    "Which guesses need a look?",
    element("div.actions", {}, element("label", {}, "The unseen ones must be ", choice, " right.")),
    text(promise || advice),
    element("div.actions", {}, review),
  );
}

function paint() {
  const isAudited = Boolean(estimate?.shares);
  const ofClasses = () => [[headlineCard(), moreLabelsCard()], [acceptCard()], [auditCard(true)], [confusionsCard(estimate)]];
  const ofTags = () => [[headlineCard(), acceptCard(), auditCard(true)], [precisionCard(estimate)]];
  const stacks = isAudited
    ? [[sharesCard(estimate)], ...worded(ofClasses, ofTags)(), [recallCard(estimate)]]
    : [[headlineCard()], store.answers && [auditCard(false), moreLabelsCard()]].filter(Boolean);
  // Card by card, so that one whose text has just come takes no click from another.
  const panel = byId("accuracy");
  while (panel.children.length > stacks.length) panel.lastChild.remove();
  stacks.forEach((cards, place) => refill(panel.children[place] ?? panel.appendChild(element("div.stack")), cards));
}

function refresh(kept = {}) {
  if (workspace.view !== "accuracy") return;
  const own = (fetched = kept);
  paint();
  async function ask(name, address, query) {
    own[name] ??= await get(address, query).catch(({ message }) => ({ advice: message }));
    if (own === fetched) paint();
  }
  if (estimate?.shares) ask("acceptance", "accept", { percent: wantedAccuracy() });
  if (store.answers && !hasTags()) ask("moreLabels", "more-labels");
}

let [estimated, pausing] = [{ answers: null }, 0];

/** Resolves once the figures are those of the present answers. */
export function estimateIsCurrent() {
  const { answers } = store;
  async function ask() {
    const reply = answers && (await get("estimate").catch(({ message }) => ({ advice: message })));
    if (estimated.answers !== answers) return estimated.coming;
    estimate = reply;
    emit("estimate");
  }
  if (estimated.answers !== answers) (estimated = { answers }).coming = ask();
  return estimated.coming;
}

/** The accuracy at which Export marks the guesses that can be taken unseen, or 0 before an audit. */
export async function exportedAccuracy() {
  await answersAreCurrent();
  await estimateIsCurrent();
  return estimate?.shares ? wantedAccuracy() : 0;
}

export function startAccuracy() {
  on("view estimate", () => workspace.listing.loading || refresh());
  // The figures can take a second fit, so elsewhere they wait until the person pauses.
  on("labels answers", () => {
    clearTimeout(pausing);
    pausing = setTimeout(estimateIsCurrent, workspace.view === "accuracy" ? 0 : PAUSE_MILLISECONDS);
  });
}
