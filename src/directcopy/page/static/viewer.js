// The large view: one image, what is said of it, and images to compare it with. An audit hides all but the first.

import { captionOf, suggestionOf, tag } from "./caption.js";
import { displayed, pictureOf } from "./display.js";
import { byId, element, fill, key, number, refill } from "./dom.js";
import { imageAtCursor, selection } from "./selection.js";
import { get } from "./server.js";
import { hueOf, joinTags, namesIn, on, proposalOf, runnerUpOf, store, tally } from "./store.js";
import { addressOf, isAudit, isBlind, workspace } from "./workspace.js";

const [NEIGHBOURS, EXAMPLES, FULL_SIZE] = [12, 3, 4096];
const MOST_ENLARGED = 6; // times; beyond that a small image is only a blur

const viewer = byId("viewer");
const [stage, facts, compare] = [element("div.stage"), element("div.facts"), element("div.compare")];
const options = { actualSize: false, surroundings: null }; // until it is chosen, only a box is shown in them
let shown = null; // {image, about, neighbours}

const isOn = (name) => options[name] ?? Boolean(shown.about?.is_box);
const hasSurroundings = (about) => about?.is_tile || about?.is_box;

export function toggleOption(name) {
  if (!shown) return;
  options[name] = !isOn(name);
  paintPicture();
  paintFacts();
}

function paintPicture() {
  const { image, about } = shown;
  const around = isOn("surroundings") && hasSurroundings(about);
  const src = around ? displayed(`images/${image}/surroundings`) : pictureOf(image, options.actualSize ? FULL_SIZE : 1024);
  stage.classList.toggle("actual", options.actualSize);
  if (stage.firstChild?.getAttribute("src") === src) return;
  const picture = element("img", { src, alt: "The image", "data-image": image });
  picture.onload = () => {
    const largest = Math.max(256, MOST_ENLARGED * Math.max(picture.naturalWidth, picture.naturalHeight));
    picture.style.setProperty("--largest", `${largest}px`);
  };
  picture.onerror = async () => {
    const { message } = await get(`images/${image}/picture`, { side: 1 }).catch((failure) => failure);
    picture.replaceWith(element("div.message", {}, element("h2", {}, "This image cannot be shown"), element("p", {}, message)));
  };
  fill(stage, picture);
}

function paintFacts() {
  const { image, about } = shown;
  const toggle = (name, text, shortcut) =>
    element("button.quiet", { ariaPressed: isOn(name), onclick: () => (toggleOption(name), viewer.focus()) }, text, key(shortcut));
  const suggestion = !isAudit() && suggestionOf(image);
  const pending = workspace.listing.pending?.get(image);
  refill(
    facts,
    pending ? tag({ kind: "label", text: joinTags(pending), unsaved: true }) : !isBlind(image) && tag(captionOf(image)),
    suggestion && tag(suggestion),
    element("span.path", { title: about?.path ?? "" }, about && element("bdi", {}, about.path)),
    about && element("span", {}, `${number(about.width)} × ${number(about.height)}`),
    hasSurroundings(about) && toggle("surroundings", "Surroundings", "S"),
    toggle("actualSize", "Actual size", "Z"),
  );
}

function strip(heading, images, captioned) {
  const figure = (image) =>
    element(
      "a",
      { href: addressOf("similar", { image }), title: "More like this", tabIndex: -1 },
      element("img", { src: pictureOf(image, 96), alt: "" }),
      captioned && tag(captionOf(image)),
    );
  return images.length > 0 && element("section", {}, element("h3", {}, heading), element("div", {}, images.map(figure)));
}

function paintCompare() {
  const { image, neighbours = [] } = shown;
  compare.hidden = isAudit();
  if (isAudit()) return;
  const label = store.labels.get(image)?.name;
  const likely = new Set([label, proposalOf(image), !label && store.answers && runnerUpOf(image)].flatMap(namesIn));
  const counts = tally(EXAMPLES + 1);
  const examples = (name) =>
    strip(
      ["Your ", tag({ kind: "label", text: name, hue: hueOf(name) })],
      counts.get(name).examples.filter((each) => each !== image).slice(0, EXAMPLES),
    );
  refill(compare, [...likely].filter((name) => counts.has(name)).map(examples), strip("Nearest images", neighbours, true));
}

async function paint() {
  const image = workspace.panel === "viewer" ? imageAtCursor() : undefined;
  if (image === undefined) return void (shown = null);
  const isNew = image !== shown?.image;
  if (isNew) shown = { image };
  [paintPicture, paintFacts, paintCompare].forEach((each) => each());
  if (!isNew) return;
  const own = shown;
  const next = selection.images[selection.cursor + 1];
  if (next !== undefined) new Image().src = pictureOf(next, 1024);
  // A failure here is told by the picture, or by the banner.
  own.about = await get(`images/${image}`).catch(() => undefined);
  if (own === shown) paint();
  if (own !== shown || isAudit()) return;
  own.neighbours = await get(`images/${image}/neighbours`, { count: NEIGHBOURS }).catch(() => []);
  if (own === shown) paintCompare();
}

export function startViewer() {
  fill(viewer, element("div.picture", {}, stage, facts), compare);
  on("view selection labels answers display", paint);
}
