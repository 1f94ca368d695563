// The Export buttons of the page and the brush: they have the files written, and show how to use them.

import { counted, dialog, element, fill } from "./dom.js";
import { post } from "./server.js";
import { store, worded } from "./store.js";
import { saved } from "./sync.js";

const PLACEHOLDER = "NEW_IMAGES";

const code = (text) => element("code", {}, text);
const file = (name, text) => [element("dt", {}, code(name)), element("dd", {}, text)];
const where = (folder) => element("p", {}, "These files are in ", element("bdi", {}, code(folder)), ".");

function commandBox(command) {
  const copy = element("button", {}, "Copy");
  copy.onclick = () => navigator.clipboard.writeText(command).then(() => (copy.textContent = "Copied"));
  const advice = element("p", {}, "Put the folder of those images, or their boxes, in place of ", code(PLACEHOLDER), ", and run this in a terminal.");
  const parts = command.split(/(--\w+)/).map((part) => element("span", {}, part));
  return [command.includes(` ${PLACEHOLDER} `) && advice, element("div.command", {}, code(parts), copy)];
}

function classifierFiles({ folder, command }, accept) {
  const accepted = accept ? ` The column “accepted” marks the guesses that can be taken unseen at ${accept}%.` : "";
  return [
    where(folder),
    element(
      "dl",
      {},
      file("classes.csv", `${worded("A class", "The tags")} for each of the ${counted(store.project.count, "image")}. Those with no label, or marked “not sure”, get their guesses.${accepted}`),
      file("classifier.safetensors", "The classifier, with its encoder"),
      file("labels.csv", "Your labels, saved as you work"),
    ),
    element("h3", {}, "To classify new images"),
    ...commandBox(command),
    element("p", {}, "Each run writes a new table in the folder ", code("batches"), "."),
  ];
}

function segmenterFiles({ folder, command }) {
  return [
    where(folder),
    element("dl", {}, file("segmenter.safetensors", "The segmenter, as you see it"), file("marks.csv", "Your strokes, saved as you work")),
    element("h3", {}, "To write a mask for every image, and each class’s area"),
    ...commandBox(command),
  ];
}

function counterFiles({ folder, command }) {
  return [
    where(folder),
    element("dl", {}, file("counter.safetensors", "The counter, as you see it"), file("clicks.csv", "Your clicks, saved as you work")),
    element("h3", {}, "To find and count the objects of every image"),
    ...commandBox(command),
  ];
}

/** `write` has the files written, and describes them. Returns the dialog. */
function run(write) {
  const doing = element("p", {}, "Waiting until your changes are saved…");
  const body = element("div", { role: "status" }, doing, element("progress"));
  const box = dialog("Export", body);
  function finish(heading, content) {
    fill(body, content);
    box.querySelector("h2").textContent = heading;
  }
  saved()
    .then(() => {
      doing.textContent = "Writing the files…";
      return write();
    })
    .then((content) => finish("Exported", content), (failure) => finish("Not exported", element("p", {}, failure.message)));
  return box;
}

/** `accuracy()` gives that at which guesses are marked as fit to take unseen, or 0 for no marks. */
export const exportClassifier = (accuracy) => run(() => accuracy().then(async (accept) => classifierFiles(await post(`export?accept=${accept}`), accept)));
export const exportCounter = () => run(() => post("count/export").then(counterFiles));
export const exportSegmenter = (patch) => run(() => post("brush/export", { patch }).then(segmenterFiles));
