// What is said of an image. A person's label is a solid tag with a tick, and a guess is slanted and asks.

import { breakable, element, wordsOf } from "./dom.js";
import { leftOut } from "./selection.js";
import { confidenceOf, guessOf, hasTags, hueOf, namesIn, proposalOf, store } from "./store.js";

/** {kind, text, hue, figure, unsaved}, where the kind is label, unsure, guess, left (out), unknown or blank. */
export function captionOf(image) {
  const label = store.labels.get(image);
  if (label) {
    const unsaved = store.unsaved.has(image);
    if (!label.name) return { kind: "unsure", text: "Not sure", unsaved };
    return { kind: "label", text: label.name, hue: hueOf(label.name), unsaved };
  }
  if (leftOut.has(image)) return { kind: "left", text: "Left out" };
  if (guessOf(image) === null) return { kind: "unknown", text: "None of these" };
  const guess = proposalOf(image);
  if (!guess) return { kind: "blank", text: "" };
  return { kind: "guess", text: guess, hue: hueOf(guess), figure: Math.min(99, Math.round(confidenceOf(image))) };
}

/** What a label that looks wrong looks like instead. */
export function suggestionOf(image) {
  const name = store.labels.has(image) && proposalOf(image);
  return name ? { kind: "guess", text: name, hue: hueOf(name), instead: store.labels.get(image).name } : null;
}

const areTags = ({ kind }) => hasTags() && ["label", "guess"].includes(kind);

export function inWords({ kind, text: name, figure, unsaved }) {
  const text = areTags({ kind }) ? namesIn(name).join(", ") || "no tag" : name;
  const words = { label: `Labelled ${text}`, guess: `Guess: ${text}`, blank: "No label" }[kind] ?? text;
  return words + (figure === undefined ? "" : `, ${figure}% sure`) + (unsaved ? ", not saved yet" : "");
}

/** Where a name is cut short, it keeps its last word if another class begins as it does. */
function shownName(name) {
  const words = wordsOf(name);
  const hasTwin = words.length > 1 && store.classes.some((other) => other !== name && other.startsWith(words[0]));
  if (!hasTwin) return breakable(name);
  const last = element("span", {}, words.pop());
  return element("bdi.split", {}, breakable(words.join(""), "span"), last);
}

/** A chip for each tag. A suggestion shows only how it differs from the label that it would stand `instead` of. */
function chips(caption) {
  const { kind, text, unsaved, instead } = caption;
  const chip = (name, sign = "") => element(`span.tag.${kind}${unsaved ? ".unsaved" : ""}`, { "--hue": hueOf(name) }, element("bdi", {}, sign + name));
  const [names, earlier] = [namesIn(text), namesIn(instead)];
  const lacking = (some, others, sign) => some.filter((name) => !others.includes(name)).map((name) => chip(name, sign));
  const made = [...lacking(names, earlier, instead && "+ "), ...lacking(earlier, names, "− ")];
  if (!made.length) made.push(Object.assign(chip("No tag"), { className: `tag ${kind} none${unsaved ? " unsaved" : ""}` }));
  return element("span.tags", { title: inWords(caption) }, made);
}

export function tag(caption) {
  if (areTags(caption)) return chips(caption);
  const { kind, text, hue = 0, figure, unsaved } = caption;
  const icon = unsaved ? { "data-icon": "clock" } : kind === "label" ? { "data-icon": "tick" } : {};
  return element(
    `span.tag.${kind}${unsaved ? ".unsaved" : ""}`,
    { "--hue": hue, title: inWords(caption), ...icon },
    shownName(text),
    figure !== undefined && element("small", {}, `${figure}%`),
  );
}
