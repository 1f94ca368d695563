// The views. Each lists its images once, when it opens, so that no refit moves them under the hand.
//
// `list(query)` gives {title, hint, images, empty: [heading, advice], originOf, isOpen, answered, only}, all but the first optional.

import { estimateIsCurrent, wantedAccuracy } from "./accuracy.js";
import { counted } from "./dom.js";
import { get } from "./server.js";
import { confidenceOf, guessOf, runnerUpOf, store } from "./store.js";
import { answersAreCurrent, saved } from "./sync.js";

const [ROUND, SIMILAR] = [50, 200];
export const AUDIT = 100;

const NO_CLASSIFIER = ["No guesses yet", "Label an image of at least two classes under Next, and guesses appear."];

const imagesWhere = (test, count = store.project.count) => Array.from({ length: count }, (_, image) => image).filter(test);
const nameOf = (image) => store.labels.get(image)?.name;
const labelledWhere = (test) => [...store.labels.keys()].filter((image) => test(nameOf(image))).sort((a, b) => a - b);
export const unknownImages = () => imagesWhere((image) => guessOf(image) === null && !store.labels.has(image));

let round = null; // a list of [image, origin]; it outlasts other views, and the browser keeps it through a reload
let seed = 0;
const roundKey = () => `round ${store.project.key} ${store.project.listing}`;

export function endRound() {
  round = null;
  seed++;
  localStorage.removeItem(roundKey());
}

async function nextRound() {
  const kept = JSON.parse(localStorage.getItem(roundKey()));
  if (store.labels.size && kept?.some(([image]) => !store.labels.has(image))) round ??= kept;
  if (!round) {
    await saved();
    round = await get("picks", { count: ROUND, seed });
    localStorage.setItem(roundKey(), JSON.stringify(round));
  }
  const origins = new Map(round);
  const chosen = round[0]?.[1].chosen;
  return {
    title: chosen === "first" ? "First picks" : "Next to label",
    hint:
      chosen === "first"
        ? "They stand for the whole collection, with like images side by side."
        : "These teach the classifier most. Correct the wrong guesses, and accept the rest.",
    images: [...origins.keys()],
    originOf: (image) => origins.get(image),
    empty: ["Every image has been seen", "Export the result, or check the labels under Looks wrong."],
  };
}

async function ofClass({ name = store.classes[0], order = "surest" }) {
  if (!store.classes.includes(name)) return { title: "Classes", empty: NO_CLASSIFIER };
  if (order === "labelled") {
    const images = labelledWhere((each) => each === name);
    const empty = ["No labels of this class", "Select images in any view, and click the class at the right."];
    return { title: name, hint: `${counted(images.length, "label")} that you gave.`, images, empty };
  }
  await answersAreCurrent();
  const sign = order === "surest" ? -1 : 1;
  const images = imagesWhere((image) => guessOf(image) === name && !store.labels.has(image));
  return {
    title: name,
    hint: images.length ? `${counted(images.length, "guess", "guesses")}. Fix the exceptions, then accept.` : "",
    images: images.sort((a, b) => sign * (confidenceOf(a) - confidenceOf(b))),
    only: name,
    empty: store.answers ? ["No guesses of this class", "Press C for the next class."] : NO_CLASSIFIER,
  };
}

async function suspects() {
  await answersAreCurrent();
  return {
    title: "Labels that look wrong",
    hint: "Your other labels disagree. Enter takes the suggestion, R keeps yours.",
    images: store.answers?.suspects.map(([image]) => image),
    empty: store.answers ? ["No label looks wrong", "One that your other labels speak against will show here."] : NO_CLASSIFIER,
  };
}

async function unknown() {
  await answersAreCurrent();
  return {
    title: "None of these",
    hint: "They are unlike every class so far. Label them, or add a class for them.",
    images: unknownImages(),
    empty: store.answers ? ["Every image is like one of your classes", "One that is like none will show here."] : NO_CLASSIFIER,
  };
}

function all({ show = "all" }) {
  const lists = {
    unlabelled: () => imagesWhere((image) => !store.labels.has(image)),
    labelled: () => labelledWhere(Boolean),
    unsure: () => labelledWhere((name) => !name),
  };
  const images = Object.hasOwn(lists, show) ? lists[show]() : imagesWhere(() => true);
  const empty = ["No such images", "Choose All above to see the whole collection."];
  return { title: "All images", hint: `${counted(images.length, "image")}.`, images, empty };
}

async function similar({ image }) {
  const near = await get(`images/${Number(image)}/neighbours`, { count: SIMILAR });
  return { title: "More like this", hint: "The image itself, and then the nearest first.", images: [Number(image), ...near] };
}

/** It may ask about an image that has a label. That stays hidden until the image is among those `answered`. */
async function audit({ skipped = 0 }) {
  await saved();
  const [origins, answered] = [new Map(await get("audit", { count: AUDIT, skipped })), new Set()];
  return {
    title: "Audit",
    hint: "Label these random images. Guesses and earlier labels are hidden.",
    images: [...origins.keys()],
    answered,
    originOf: (image) => origins.get(image),
    isOpen: (image) => origins.has(image) && !(answered.has(image) && store.labels.get(image)?.position === origins.get(image).position),
    empty: ["Nothing is left to audit", "Every image has been in the audit."],
  };
}

async function accuracy() {
  await answersAreCurrent();
  await estimateIsCurrent();
  return { title: "Accuracy", hint: "How far the guesses can be trusted." };
}

async function confusion({ label = "", guess = "" }) {
  await answersAreCurrent();
  const mistaken = await get("confused", { label, guess });
  const isClose = (image) => !store.labels.has(image) && guessOf(image) === guess && runnerUpOf(image) === label;
  const close = imagesWhere(isClose).sort((a, b) => confidenceOf(a) - confidenceOf(b));
  return {
    title: `${label} taken for ${guess}`,
    hint: `The audit’s ${counted(mistaken.length, "mistake")}${close.length ? `, then guesses of ${guess} whose second choice is ${label}` : ""}.`,
    images: [...mistaken, ...close],
    empty: ["These classes are not confused any more", "Go back to see the confusions as they are now."],
  };
}

async function review() {
  await answersAreCurrent();
  const { left } = await get("accept", { percent: wantedAccuracy() });
  return {
    title: "Guesses that need a look",
    hint: `${counted(left.length, "guess", "guesses")} cannot be taken unseen at ${wantedAccuracy()}%. The least sure come first.`,
    images: left,
    empty: ["No guess needs a look", `All can be taken unseen at ${wantedAccuracy()}%.`],
  };
}

// Picks and audits cannot be filtered, since they must stand for the whole collection.
export const views = {
  next: { tab: "Next", list: nextRound },
  class: {
    tab: "Classes",
    list: ofClass,
    filters: true,
    choice: ["order", { surest: "Surest", doubtful: "Least sure", labelled: "Labelled" }],
  },
  suspects: { tab: "Looks wrong", list: suspects, filters: true },
  unknown: { tab: "None of these", list: unknown, filters: true },
  all: {
    tab: "All",
    list: all,
    filters: true,
    choice: ["show", { all: "All", unlabelled: "Unlabelled", labelled: "Labelled", unsure: "Not sure" }],
  },
  accuracy: { tab: "Accuracy", list: accuracy },
  similar: { list: similar },
  audit: { list: audit, under: "accuracy" },
  confusion: { list: confusion, under: "accuracy", filters: true },
  review: { list: review, under: "accuracy", filters: true },
};
