// Telling how things stand: saved or not, the server's notices, and short confirmations.

import { byId, counted, element, fill } from "./dom.js";
import { leftElsewhere, outbox } from "./outbox.js";
import { emit, on, store } from "./store.js";
import { submit } from "./sync.js";

const TOAST_MILLISECONDS = 4000;
const MOST_REPORTS = 2; // at once, the latest

let failure = null;
let latest = { notices: [], problems: [], reports: [] }; // from the server
const remarks = []; // on this tab's edits
const dismissed = new Set(JSON.parse(sessionStorage.getItem(location.pathname)));
let shownBefore = "";

function failureText() {
  const waiting = outbox.length ? `${counted(outbox.length, "change")} not saved. ` : "";
  const kept = outbox.length ? " This browser keeps the changes, and saves them when it can." : "";
  return [element("b", {}, waiting), failure.message + kept];
}

const leftText = ([port, count]) =>
  `This browser keeps ${counted(count, "unsaved change")} from when the page was on port ${port}. To save that work, stop the command and run it with --port ${port}.`;

function dismiss(text) {
  dismissed.add(text);
  sessionStorage.setItem(location.pathname, JSON.stringify([...dismissed]));
  paint();
}

const closer = (onclick) => element("button.icon", { "data-icon": "close", ariaLabel: "Dismiss", onclick });
const notice = (text) => element("div.banner", {}, element("p", {}, text), closer(() => dismiss(text)));
const warning = (text) => element("div.banner.failure", { "data-icon": "warning" }, element("p", {}, text));

/** What an edit of a table changed. It shows, in every tab and at every start, until a person has dealt with it. */
function report({ id, kind, text, examples }) {
  const listed = examples.length > 0 && element("small", {}, examples.map((example) => [" ", element("bdi", {}, `${example}.`)]).flat());
  const takeBack = element("button", { onclick: () => submit({ kind, undoes: id }) }, "Take it back");
  return element("div.banner.report", {}, element("p", {}, text, listed), takeBack, closer(() => submit({ kind, dismisses: id })));
}

function paint() {
  const [icon, text] = outbox.length ? (failure ? ["warning", "Not saved"] : ["clock", "Saving"]) : ["tick", "Saved"];
  const saving = byId("saving");
  saving.dataset.icon = icon;
  if (saving.textContent !== text) saving.textContent = text;
  document.body.classList.toggle("refitting", store.refitting);

  const shown = [...leftElsewhere().map(leftText), ...latest.notices, ...remarks].filter((text) => !dismissed.has(text));
  const reports = latest.reports.filter(({ id }) => !outbox.some(({ undoes, dismisses }) => id === (undoes ?? dismisses)));
  const showing = JSON.stringify([shown, reports, latest.problems, failure && [failure.message, outbox.length]]);
  if (showing === shownBefore) return;
  shownBefore = showing;
  fill(byId("banners"), failure && warning(failureText()), latest.problems.map(warning), reports.slice(-MOST_REPORTS).map(report), shown.map(notice));
}

export function startStatus() {
  on("labels refitting", paint);
  on("notices", ({ notices, problems, reports }) => (latest = { notices, problems, reports }));
  on("remark", (text) => {
    dismissed.delete(text);
    if (!remarks.includes(text)) remarks.push(text);
  });
  on("connection", (now) => {
    if (failure?.status === 0 && !now) emit("reconnected");
    failure = now;
    paint();
  });
  let hiding = 0;
  on("toast", (text) => {
    fill(byId("toast"), element("p", {}, text));
    clearTimeout(hiding);
    hiding = setTimeout(() => fill(byId("toast")), TOAST_MILLISECONDS);
  });
}
