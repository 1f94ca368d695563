// The Accuracy view: the estimates with their intervals, and the way to an audit.

import { byId, counted, element, fill, number, percent, range } from "./dom.js";
import { get } from "./server.js";
import { on, store } from "./store.js";
import { AUDIT } from "./views.js";
import { addressOf, go, workspace } from "./workspace.js";

const MOST_CONFUSIONS = 10;

let painting = null;

const classLink = (name) => element("a", { href: addressOf("class", { name, order: "doubtful" }) }, element("bdi", {}, name));

/** The interval on a scale from 0 to `most` percent. */
function bar([value, low, high], most = 100) {
  const at = (figure) => `${(100 * figure) / most}%`;
  return element("span.interval", { "--low": at(low), "--value": at(value), "--high": at(high), ariaHidden: true });
}

function figure(heading, interval, note) {
  return element(
    "section.card",
    {},
    element("h2", {}, heading),
    element("p.figure", {}, percent(interval[0]), element("small", {}, range(interval))),
    bar(interval),
    element("p", {}, note),
  );
}

function auditCard() {
  const audited = [...store.labels.values()].filter((label) => label.chosen === "audit").length;
  const advice = audited
    ? `You have audited ${counted(audited, "image")}. Four times as many would halve the intervals.`
    : `Label up to ${AUDIT} random images, with the guesses hidden. That measures the accuracy, and each class’s recall and share.`;
  return element(
    "section.card.audit",
    {},
    element("div", {}, element("h2", {}, "Audit"), element("p", {}, advice)),
    element("button.primary", { onclick: () => go("audit") }, audited ? "Audit more" : "Start an audit"),
  );
}

function classTable({ shares, recall }) {
  const most = Math.max(...Object.values(shares).map(([, , high]) => high));
  const cells = (interval, scale) => [
    element("td.value", {}, percent(interval[0])),
    element("td.range", {}, range(interval)),
    element("td.bar", {}, bar(interval, scale)),
  ];
  const unmet = (name) => range(recall[name]) === "0–100%" && element("td.range", { colSpan: 3 }, "None in the audit");
  const row = (name) =>
    element("tr", {}, element("th", { scope: "row" }, classLink(name)), cells(shares[name], most), unmet(name) || cells(recall[name]));
  const heading = (text, title) => element("th", { colSpan: 3, title }, text);
  return element(
    "section.card.wide",
    {},
    element(
      "table",
      {},
      element("thead", {}, element("tr", {}, element("th", {}, "Class"), heading("Share of the collection", ""), heading("Recall", "The share of the class that is guessed right"))),
      element("tbody", {}, Object.keys(shares).sort((a, b) => shares[b][0] - shares[a][0]).map(row)),
    ),
  );
}

function confusions(pairs) {
  const line = ([truth, guess, count]) => element("li", {}, element("b", {}, `${number(count)}×`), classLink(truth), " taken for ", classLink(guess));
  return element(
    "section.card.wide",
    {},
    element("h2", {}, "Confusions in the audit"),
    pairs.length ? element("ul", {}, pairs.slice(0, MOST_CONFUSIONS).map(line)) : element("p", {}, "Every guess was right."),
  );
}

const card = (heading, text) => element("section.card.wide", {}, element("h2", {}, heading), element("p", {}, text));

function gainCard({ labels, better, worse, verdict }) {
  const said = { better: "Adapting helped.", worse: "Adapting did harm.", same: "Adapting made no clear difference." };
  const counts = `${number(better)} are guessed right only with it, and ${number(worse)} only without it`;
  return card("Against the frozen model", `${said[verdict]} Of ${counted(labels, "label")}, each left out in turn, ${counts}.`);
}

function basis({ source, labels }) {
  const from = { audit: `an audit of ${counted(labels, "image")}`, "first picks": counted(labels, "first pick") };
  return `From ${from[source] ?? counted(labels, "label")}. The range holds the truth 19 times in 20.`;
}

async function paint() {
  if (workspace.view !== "accuracy") return;
  const { answers } = store;
  const estimate = answers?.estimate;
  const reason = answers?.no_estimate ?? "Label images of at least two classes under Next.";
  fill(
    byId("accuracy"),
    estimate ? figure("Guesses that are right", estimate.accuracy, basis(estimate)) : card("No figure yet", reason),
    estimate?.baseline && figure("To compare with", estimate.baseline, "What always answering the commonest class would score."),
    answers && auditCard(),
    estimate?.shares && [classTable(estimate), confusions(estimate.confusions)],
  );
  const own = (painting = Symbol());
  const gain = answers && (await get("gain").catch(() => null));
  if (gain && own === painting) byId("accuracy").append(gainCard(gain));
}

export const startAccuracy = () => on("view answers", paint);
