// How the images are shown: brightness, contrast and bands. The browser remembers them for each project.

import { byId, element, field, fill, option } from "./dom.js";
import { get } from "./server.js";
import { emit, store } from "./store.js";

const SETTLE_MILLISECONDS = 150;
const USUAL = { brightness: 0, contrast: 0, bands: [] }; // the first two in doublings

let display = USUAL;
let offered = null; // {names, usual, rgb, deep}
let query = "";
let settling = 0;

const storageKey = () => `display ${store.project.key}`;

/** The address of a picture, as the person chose to see it. */
export const displayed = (address, more = {}) => `${address}?${new URLSearchParams(more)}${query}`;

/** A side that is sharp at `pixels`. It is rounded up, so that the browser can reuse a picture. */
export const sideFor = (pixels) => Math.min(4096, 2 ** Math.ceil(Math.log2(Math.max(128, pixels * devicePixelRatio))));

export const pictureOf = (image, pixels) => displayed(`images/${image}/picture`, { side: sideFor(pixels) });

/** The browser adjusts 8-bit pictures at once. Deeper ones are drawn anew, since they hold more than it was sent. */
function apply() {
  const [brightness, contrast] = [2 ** display.brightness, 2 ** display.contrast];
  const isAdjusted = brightness !== 1 || contrast !== 1;
  document.body.style.setProperty("--display", isAdjusted && !offered.deep ? `brightness(${brightness}) contrast(${contrast})` : "none");
  const range = isAdjusted && offered.deep ? `&black=${(0.5 - 0.5 / contrast) / brightness}&span=${1 / contrast / brightness}` : "";
  const earlier = query;
  query = range + display.bands.map((band) => `&band=${band}`).join("");
  byId("display-button").classList.toggle("on", isAdjusted || display.bands.length > 0);
  if (query === earlier) return;
  clearTimeout(settling);
  settling = setTimeout(() => emit("display"), SETTLE_MILLISECONDS);
}

function change(settings) {
  display = { ...display, ...settings };
  apply();
  localStorage.setItem(storageKey(), JSON.stringify(display));
}

function slider(text, name, most) {
  const oninput = ({ target }) => change({ [name]: target.valueAsNumber });
  return field(text, element("input", { type: "range", min: -most, max: most, step: 0.1, value: display[name], oninput }));
}

function bandFields() {
  const { names, usual, rgb } = offered;
  if (names.length === 1) return [];
  const bands = display.bands.length ? display.bands : usual;
  const mixer = ["Red", "Green", "Blue"].map((colour, at) => {
    const onchange = ({ target }) => change({ bands: mixed().with(at, Number(target.value)) });
    return field(colour, element("select", { onchange }, names.map((name, band) => option(band, name, band === (bands[1] === undefined ? usual : bands)[at]))));
  });
  const mixed = () => mixer.map((each) => Number(each.lastChild.value));
  const mixing = element("div", { hidden: rgb || bands.length === 1 }, mixer);
  function onchange({ target }) {
    mixing.hidden = rgb || target.value !== "";
    change({ bands: target.value ? [Number(target.value)] : rgb ? [] : mixed() });
  }
  const alone = names.map((name, band) => option(band, `${name} alone`, String(band) === String(bands)));
  return [field("Show", element("select", { onchange }, option("", "Colour"), alone)), mixing];
}

function paint() {
  function reset() {
    change(USUAL);
    paint();
    byId("display").querySelector("input").focus();
  }
  fill(
    byId("display"),
    slider("Brightness", "brightness", 3),
    slider("Contrast", "contrast", 3),
    bandFields(),
    element("div.buttons", {}, element("p", {}, "This changes only what you see."), element("button", { onclick: reset }, "Reset")),
  );
}

export const toggleDisplay = () => byId("display").togglePopover();

/** `closed` takes the focus back to the images. */
export async function startDisplay(closed) {
  offered = await get("bands").catch(() => ({ names: [""] })); // the banner tells of a failure
  display = { ...USUAL, ...JSON.parse(localStorage.getItem(storageKey())) };
  if (display.bands.some((band) => band >= offered.names.length)) display.bands = [];
  apply();
  clearTimeout(settling);
  paint();
  byId("display").ontoggle = ({ newState, target }) => {
    if (newState === "open") target.querySelector("input").focus();
    else if (document.activeElement.matches("body, #display *, #display-button")) closed();
  };
}
