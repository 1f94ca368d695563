// Renaming, merging and deleting a class, and choosing its key. The page and the brush both use it.

import { counted, dialog, element, field, option } from "./dom.js";
import { classNamed, deleteClass, editClass, mergeClass, tidy } from "./edits.js";
import { record } from "./record.js";
import { classWithKey, emit, hasTags, keyOf, KEYS, listedClasses, marks, store, tally } from "./store.js";

function keyOption(digit, name) {
  const holder = classWithKey(digit);
  return option(digit, holder && holder !== name ? `${digit}, in place of ${holder}` : digit, holder === name);
}

/** `returnFocus` is called when a change has been made. */
export function openClassDialog(name, returnFocus = () => document.activeElement.blur()) {
  const { id } = store.details.get(name);
  const strokes = marks.strokes.filter(({ label }) => label === name);
  const work = record.kind === "labels" ? counted(tally(0).get(name).labelled, hasTags() ? "use" : "label") : counted(strokes.length, record.kind === "marks" ? "stroke" : "click");
  const noun = hasTags() ? "tag" : "class";
  const others = listedClasses().filter((other) => other !== name);

  const text = element("input", { value: name, maxLength: 100, required: true, dir: "auto", spellcheck: false });
  const keys = element("select", {}, !keyOf(name) && option("", "None", true), KEYS.map((digit) => keyOption(digit, name)));
  const into = element("select", {}, option("", `No other ${noun}`), others.map((other) => option(other, other)));

  function finish(change, told) {
    made.close();
    returnFocus();
    if (store.details.get(name)?.id !== id || (into.value && !store.details.has(into.value))) return emit("toast", "The classes were changed in another tab.");
    change();
    if (told) emit("toast", `${told} Undo brings it back.`);
  }

  /** Renaming a class to another's name merges the two. */
  function mergedInto() {
    const other = into.value || classNamed(tidy(text.value));
    return other !== name && other;
  }

  function save(event) {
    event.preventDefault();
    const other = mergedInto();
    if (other) finish(() => mergeClass(name, other), `Merged ${name} into ${other}.`);
    else finish(() => editClass(name, tidy(text.value) || name, keys.value));
  }

  const remove = () => finish(() => deleteClass(name), `Deleted ${name} and its ${work}.`);
  const submit = element("button.primary", {}, "Save");
  const made = dialog(
    `Change a ${noun}`,
    element(
      "form",
      { onsubmit: save, oninput: () => (submit.textContent = mergedInto() ? "Merge" : "Save") },
      field("Name", text),
      field("Key", keys),
      others.length > 0 && field("Merge into", into),
      element("div.buttons", {}, element("button.danger", { type: "button", onclick: remove }, `Delete it and its ${work}`), submit),
    ),
  );
  text.select();
}
