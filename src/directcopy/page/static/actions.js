// What the keys and the buttons do to the images in view.

import { counted } from "./dom.js";
import * as edits from "./edits.js";
import { isClipped, pictureState, reveal, screenful, scrollToTop } from "./grid.js";
import { extendTo, imageAtCursor, leftOut, select, selection, setLeftOut, span, targetPlaces, targets } from "./selection.js";
import { emit, hasTags, isSteady, joinTags, namesIn, NO_TAGS, on, proposalOf, store } from "./store.js";
import { go, isAudit, isBlind, workspace } from "./workspace.js";

const isOpen = (image) => workspace.listing.isOpen?.(image) ?? !(store.labels.has(image) || leftOut.has(image));
const firstOpen = (after = -1) => selection.images.findIndex((image, place) => place > after && isOpen(image));

export const isDone = () => selection.images.length > 0 && firstOpen() < 0;

const originOf = (image) => workspace.listing.originOf?.(image) ?? { chosen: "later" };
// A guess that was only accepted must not vouch for the classifier that made it.
const asAccepted = () => ({ chosen: "accepted" });

/** On to the next image that has no label. After a selection the grid stays still, since the hand is on it. */
function advance() {
  const last = targetPlaces().at(-1);
  selection.held.delete(last); // it has been dealt with alone
  if (isAudit()) return isDone() ? go("accuracy") : select([], firstOpen());
  const open = firstOpen(last);
  const next = open >= 0 ? open : Math.min(last + 1, selection.images.length - 1);
  const [first, end] = screenful();
  if (selection.places.size) return select([], next >= first && next < end ? next : selection.cursor);
  select([], next);
  reveal(next);
}

/** A key must not act on a cursor that has been scrolled out of sight, so the first press only shows it. */
function hasVisibleTarget() {
  if (!selection.images.length) return false;
  const [first, end] = screenful();
  if (workspace.panel !== "grid" || selection.places.size || (selection.cursor >= first && selection.cursor < end)) return true;
  select([], first);
  emit("toast", "Select the images first. The cursor is now on the first one in sight.");
  return false;
}

/** `name` is "" for "not sure". A new class gets `key`, if that is free. */
export function labelAs(name, key = "") {
  if (!hasVisibleTarget()) return;
  const images = targets();
  if (!isAudit() && images.every((image) => isDoubted(image) && store.labels.get(image).name === name)) return confirmTargets();
  for (const image of images) workspace.listing.answered?.add(image);
  workspace.listing.pending?.delete(images[0]);
  const changed = images.filter((image) => (store.labels.get(image)?.name || name) !== name).length;
  if (changed && images.length > 1) emit("toast", `This changed ${counted(changed, "earlier label")}. Undo takes it back.`);
  edits.label(images.map((image) => [image, name]), originOf, key);
  advance();
}

/** The tags that a person has given an image. In an audit, those are `pending` until Enter says that they are all. */
export function tagsOf(image) {
  return workspace.listing.pending?.get(image) ?? (isBlind(image) ? [] : namesIn(store.labels.get(image)?.name));
}

/** Give a tag to the targets, or take it away if all have it. A guess may change under the hand, so it plays no part. */
function toggleTag(name, key) {
  if (name.toLowerCase() === NO_TAGS) return labelAs(NO_TAGS);
  if (!hasVisibleTarget()) return;
  const [images, isNew] = [targets(), !store.details.has(name)];
  const lacking = images.filter((image) => !tagsOf(image).includes(name));
  const earlier = isNew && [...store.labels].filter(([image, label]) => label.name && !images.includes(image)).length;
  if (earlier) emit("toast", `${counted(earlier, "image")} that you labelled before will count as without “${name}”.`);
  if (!isAudit()) return edits.setTag(lacking.length ? lacking : images, name, lacking.length > 0, originOf, key);
  if (isNew) edits.addClass(name, key);
  workspace.listing.pending.set(images[0], lacking.length ? [...tagsOf(images[0]), name] : tagsOf(images[0]).filter((other) => other !== name));
  emit("selection");
}

on("renamed", () => workspace.listing.pending?.clear());

/** What a class's key or row does. */
export const give = (name, key = "") => (hasTags() ? toggleTag(name, key) : labelAs(name, key));

/** A label that the audit hides stays. */
export const clearLabels = () => hasVisibleTarget() && edits.unlabel(targets().filter((image) => !isOpen(image)));

const isDoubted = (image) => store.labels.has(image) && proposalOf(image);
export const doubtedTargets = () => (isAudit() ? [] : targets().filter(isDoubted));

/** "My label is right". */
export function confirmTargets() {
  if (!hasVisibleTarget() || !doubtedTargets().length) return;
  edits.confirm(doubtedTargets());
  advance();
}

/** Returns how many were left out. */
function accept(images) {
  const steady = images.filter(isSteady);
  if (steady.length) edits.label(steady.map((image) => [image, proposalOf(image)]), asAccepted);
  const left = images.length - steady.length;
  if (left) emit("toast", `${counted(left, "guess", "guesses")} changed just now. Look again before you accept.`);
  return left;
}

/** A guess replaces a person's label only in the view that is there for it. */
export function acceptableTargets() {
  if (isAudit()) return [];
  return targets().filter((image) => proposalOf(image) && (!store.labels.has(image) || workspace.view === "suspects"));
}

/** With tags, the cursor stays on a guess that was accepted, so that keys can correct it. The next Enter goes on. */
export function acceptTargets() {
  if (!hasVisibleTarget()) return;
  const [acceptable, image] = [acceptableTargets(), imageAtCursor()];
  if (acceptable.length) return accept(acceptable) || (hasTags() && workspace.view !== "suspects") || advance();
  if (!hasTags()) return;
  if (workspace.listing.pending?.has(image)) labelAs(joinTags(tagsOf(image)));
  else if (isBlind(image)) emit("toast", "Give the image its tags first, or press T if it has none.");
  else advance();
}

/** The targets that have a guess to pass over, or that were left out. */
export const omissibleTargets = () => (isAudit() ? [] : targets().filter((image) => !store.labels.has(image) && (proposalOf(image) || leftOut.has(image))));

/** Leave the targets out of what A accepts, or take them back in. They stay without a label. */
export function toggleLeftOut() {
  const images = hasVisibleTarget() ? omissibleTargets() : [];
  const returning = images.every((image) => leftOut.has(image));
  setLeftOut(images, !returning);
  if (returning) select(selection.places);
  else advance();
}

function placesOnScreen() {
  const [first, end] = screenful();
  return workspace.panel === "grid" && end > first ? span(first, end - 1) : [];
}

/** Those whose picture and whole guess can be seen. In a class's view, only the guesses that are still of that class. */
export function acceptableOnScreen() {
  const { only } = workspace.listing;
  return placesOnScreen()
    .filter((place) => pictureState(place) === "shown" && !isClipped(place))
    .map((place) => selection.images[place])
    .filter((image) => isOpen(image) && proposalOf(image) && (!only || namesIn(proposalOf(image)).includes(only)));
}

export function acceptScreenful() {
  const places = placesOnScreen();
  if (!places.length || accept(acceptableOnScreen()) || !places.every(pictureState)) return;
  const next = places.at(-1) + 1;
  if (next < selection.images.length) scrollToTop(next);
  select([], next < selection.images.length ? next : selection.cursor);
}

export function moveCursor(step, { shiftKey, ctrlKey, metaKey } = {}) {
  if (!selection.images.length) return;
  // Skipping an image would spoil an audit's sample.
  const last = isAudit() && !isDone() ? firstOpen() : selection.images.length - 1;
  const place = Math.max(0, Math.min(last, selection.cursor + step));
  if (shiftKey && workspace.panel === "grid") extendTo(place);
  else select(ctrlKey || metaKey ? selection.places : [], place);
  reveal(place);
}

export function showSimilar() {
  if (!isAudit() && hasVisibleTarget()) go("similar", { image: imageAtCursor() });
}

on("replayed", (image) => {
  const place = selection.images.indexOf(image);
  if (place < 0) return;
  select([], place);
  reveal(place);
});
