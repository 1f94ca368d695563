// What a key press means on any keyboard: other layouts, other scripts, and input methods.

import { emit, keyOf, store } from "./store.js";

const SIGNS = ["+", "=", "-", "/", "?"]; // those that are shortcuts
const COMPOSING = 229;

/**
 * A name such as "a", "3", "Enter" or "Ctrl+z", or "" for a press that belongs to the browser.
 * A key goes by what it types. Where that is no shortcut, as with é or ф, it goes by its place on the keyboard.
 */
export function nameOf(event) {
  const { key: typed = "", code, shiftKey, altKey, ctrlKey, metaKey } = event;
  if (event.getModifierState("AltGraph")) return SIGNS.includes(typed) ? typed : "";
  if (altKey) return "";
  const isDigit = /^Digit/.test(code) && !shiftKey && !SIGNS.includes(typed);
  const isLetter = /^Key/.test(code) && /[^ -~]/.test(typed);
  const name = isDigit || isLetter ? code.at(-1) : typed;
  return (ctrlKey || metaKey ? "Ctrl+" : "") + (name.length === 1 ? name.toLowerCase() : name);
}

/** On a French keyboard the 6 key types a minus, and on a Czech one the 1 key types a plus. */
export function explainSign({ key: typed, code, shiftKey }) {
  const name = /^Digit/.test(code) && !shiftKey && store.classes.find((each) => keyOf(each) === code.at(-1));
  if (name && SIGNS.includes(typed)) emit("toast", `That key types ${typed}. For ${name}, hold Shift as you press it.`);
}

/** Whether the focus is where keys type or choose something, so that they are no shortcuts. */
export const isInForm = ({ target }) => Boolean(target.closest("dialog, [popover], #search, #filter, #width, select"));

// The Enter that confirms Japanese or Chinese input is no Enter for the page. Safari sends it after the composition
// has ended, where only its code tells.
addEventListener(
  "keydown",
  (event) => {
    if (!event.isComposing && event.keyCode !== COMPOSING) return;
    event.stopImmediatePropagation();
    if (!event.isComposing && ["Enter", "Escape"].includes(event.key)) event.preventDefault();
  },
  { capture: true },
);
