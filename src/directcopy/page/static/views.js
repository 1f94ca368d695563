// The views. Each lists its images once, when it opens, so that no refit moves them under the hand.
//
// `list(query)` gives {title, hint, images, empty: [heading, advice], originOf, isOpen, answered, pending, only}, all but the first optional.

import { estimateIsCurrent, wantedAccuracy } from "./accuracy.js";
import { counted } from "./dom.js";
import { get } from "./server.js";
import { confidenceOf, guessOf, hasTags, namesIn, runnerUpOf, store, worded } from "./store.js";
import { answersAreCurrent, saved } from "./sync.js";

const [ROUND, SIMILAR] = [50, 200];
const NEAR = 2000; // of 10,000
export const AUDIT = 100;

const noClassifier = () => ["No guesses yet", `Label ${worded("an image of at least two classes", "two images whose tags differ")} under Next, and guesses appear.`];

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
        ? worded("They stand for the whole collection, with like images side by side.", "They stand for the whole collection. Give each image all of its tags.")
        : `These teach the classifier most. ${worded("Correct the wrong guesses, and accept the rest.", "Enter accepts a guess, and keys then correct it.")}`,
    images: [...origins.keys()],
    originOf: (image) => origins.get(image),
    empty: ["Every image has been seen", "Export the result, or check the labels under Looks wrong."],
  };
}

async function ofClass({ name = store.classes[0], order = "surest" }) {
  if (!store.classes.includes(name)) return { title: views.class.tab, empty: noClassifier() };
  if (order === "labelled") {
    const images = labelledWhere((each) => namesIn(each).includes(name));
    const empty = [`No labels of ${name}`, "Select images in any view, and click that name at the right."];
    return { title: name, hint: `${counted(images.length, "label")} that you gave.`, images, empty };
  }
  await answersAreCurrent();
  const sign = order === "surest" ? -1 : 1;
  const chances = hasTags() && store.answers && (await get("chances", { tag: name }));
  const sureness = chances ? (image) => Math.abs(chances[image] - 5000) : confidenceOf;
  // A tag's doubtful images lie on both sides of the guess.
  const isNear = (image) => chances && order !== "surest" && chances[image] > NEAR;
  const images = imagesWhere((image) => (namesIn(guessOf(image)).includes(name) || isNear(image)) && !store.labels.has(image));
  return {
    title: name,
    hint: images.length ? `${counted(images.length, "guess", "guesses")}. ${worded("Fix the exceptions, then accept.", "Enter accepts one, and keys then correct it.")}` : "",
    images: images.sort((a, b) => sign * (sureness(a) - sureness(b))),
    only: chances && order !== "surest" ? undefined : name,
    empty: store.answers ? [`No guesses of ${name}`, `Press C for the next ${worded("class", "tag")}.`] : noClassifier(),
  };
}

async function suspects() {
  await answersAreCurrent();
  return {
    title: "Labels that look wrong",
    hint: "Your other labels disagree. Enter takes the suggestion, R keeps yours.",
    images: store.answers?.suspects.map(([image]) => image),
    empty: store.answers ? ["No label looks wrong", "One that your other labels speak against will show here."] : noClassifier(),
  };
}

async function unknown() {
  await answersAreCurrent();
  return {
    title: "None of these",
    hint: worded("They are unlike every class so far. Label them, or add a class for them.", "They are unlike every labelled image. Give them their tags."),
    images: unknownImages(),
    empty: store.answers ? ["Every image is like one that you have labelled", "One that is like none will show here."] : noClassifier(),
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
    hint: `${worded("Label these random images.", "Give each random image all of its tags, and press Enter.")} Guesses and earlier labels are hidden.`,
    images: [...origins.keys()],
    answered,
    pending: new Map(),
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
    get tab() {
      return worded("Classes", "Tags");
    },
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
