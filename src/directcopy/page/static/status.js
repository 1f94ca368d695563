// Telling how things stand: saved or not, the server's notices, and short confirmations.

import { byId, counted, element, fill } from "./dom.js";
import { outbox } from "./outbox.js";
import { emit, on, store } from "./store.js";

const TOAST_MILLISECONDS = 4000;

let failure = null;
let notices = [];
const refusals = [];
const dismissed = new Set(JSON.parse(sessionStorage.getItem(location.pathname)));
let said = "";

function failureText() {
  const waiting = outbox.length ? `${counted(outbox.length, "change")} not saved. ` : "";
  const kept = outbox.length ? " This browser keeps the changes, and saves them when it can." : "";
  return [element("b", {}, waiting), failure.message + kept];
}

function dismiss(text) {
  dismissed.add(text);
  sessionStorage.setItem(location.pathname, JSON.stringify([...dismissed]));
  paint();
}

function paint() {
  const [icon, text] = outbox.length ? (failure ? ["warning", "Not saved"] : ["clock", "Saving"]) : ["tick", "Saved"];
  const saving = byId("saving");
  saving.dataset.icon = icon;
  if (saving.textContent !== text) saving.textContent = text;
  document.body.classList.toggle("refitting", store.refitting);

  const shown = [...notices, ...refusals].filter((each) => !dismissed.has(each));
  const saying = JSON.stringify([shown, failure && [failure.message, outbox.length]]);
  if (saying === said) return;
  said = saying;
  const notice = (each) =>
    element("div.banner", {}, element("p", {}, each), element("button.icon", { "data-icon": "close", ariaLabel: "Dismiss", onclick: () => dismiss(each) }));
  fill(byId("banners"), failure && element("div.banner.failure", { "data-icon": "warning" }, element("p", {}, failureText())), shown.map(notice));
}

export function startStatus() {
  on("labels refitting", paint);
  on("notices", (given) => (notices = given));
  on("refused", (message) => {
    const text = `A change was not made. ${message}`;
    if (!dismissed.delete(text) && !refusals.includes(text)) refusals.push(text);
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
