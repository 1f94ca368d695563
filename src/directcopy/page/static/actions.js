// What the keys and the buttons do to the images in view.

import { counted } from "./dom.js";
import * as edits from "./edits.js";
import { pictureState, reveal, screenful, scrollToTop } from "./grid.js";
import { extendTo, imageAtCursor, leftOut, select, selection, setLeftOut, span, targetPlaces, targets } from "./selection.js";
import { emit, isSteady, on, proposalOf, store } from "./store.js";
import { go, isAudit, workspace } from "./workspace.js";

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
  const changed = images.filter((image) => (store.labels.get(image)?.name || name) !== name).length;
  if (changed && images.length > 1) emit("toast", `This changed ${counted(changed, "earlier label")}. Undo takes it back.`);
  edits.label(images.map((image) => [image, name]), originOf, key);
  advance();
}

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

export function acceptTargets() {
  if (hasVisibleTarget() && acceptableTargets().length && !accept(acceptableTargets())) advance();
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

/** Those whose picture can be seen. In a class's view, only the guesses that are still of that class. */
export function acceptableOnScreen() {
  const { only } = workspace.listing;
  return placesOnScreen()
    .filter((place) => pictureState(place) === "shown")
    .map((place) => selection.images[place])
    .filter((image) => isOpen(image) && proposalOf(image) && (!only || proposalOf(image) === only));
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
