// The grid. Only the rows near the screen exist, so a long list costs no more than a short one.

import { captionOf, suggestionOf, inWords, tag } from "./caption.js";
import { pictureOf } from "./display.js";
import { byId, element, fill } from "./dom.js";
import { selection } from "./selection.js";
import { emit, hasTags, on, store, worded } from "./store.js";

const [GAP, MARGIN, TAG, LINE, LETTER] = [8, 12, 23, 13, 6]; // pixels
const [MOST_LINES, CHIP, LEAST_CHIP_ROWS, MOST_CHIP_ROWS] = [3, 19, 2, 6];
const SAMPLED_CAPTIONS = 200;
const SETTLE_MILLISECONDS = 80;
const TALLEST = 16e6; // pixels; browsers cut off an element that is much taller

const [grid, canvas, slider] = ["grid", "tiles", "size"].map(byId);
const tiles = new Map(); // by place in the list
const layout = { columns: 1, side: 0, across: 1, down: 1, squeeze: 1 };
let [lastTop, settling] = [0, 0];
// What a caption has room for. It is fixed when a view opens, so that a new class moves nothing.
const room = { letters: 0, tags: 1 };

export const columns = () => layout.columns;
const rows = () => Math.ceil(selection.images.length / layout.columns);
const rowTop = (place) => MARGIN + Math.floor(place / layout.columns) * layout.down;

// A list that is taller than TALLEST scrolls `squeeze` times as fast. `top` is in the pixels of the whole list.
const top = () => grid.scrollTop * layout.squeeze;
const scrollTo = (pixels) => (grid.scrollTop = pixels / layout.squeeze);

function measure() {
  if (!grid.clientWidth) return;
  const first = Math.ceil((top() - MARGIN) / layout.down) * layout.columns;
  const width = grid.clientWidth - 2 * MARGIN + GAP;
  const count = Math.max(1, Math.round(width / (slider.valueAsNumber + GAP)));
  const side = Math.floor(width / count - GAP);
  const resized = side !== layout.side || count !== layout.columns;
  const needed = Math.ceil((room.letters * LETTER) / (side - 22));
  const lines = hasTags() ? 1 : Math.max(1, Math.min(MOST_LINES, needed));
  const chips = CHIP * Math.max(LEAST_CHIP_ROWS, Math.min(MOST_CHIP_ROWS, needed));
  const caption = room.tags * (hasTags() ? chips : TAG + (lines - 1) * LINE) + 4;
  canvas.style.setProperty("--chips", `${chips}px`);
  Object.assign(layout, { columns: count, side, across: width / count, down: side + caption + GAP });
  // The spare height at the end lets the last screenful start at the top, like every other.
  const whole = rows() * layout.down + MARGIN;
  const height = whole > grid.clientHeight ? whole + grid.clientHeight - layout.down - MARGIN : whole;
  layout.squeeze = height > TALLEST ? (height - grid.clientHeight) / (TALLEST - grid.clientHeight) : 1;
  canvas.style.height = `${Math.min(height, TALLEST)}px`;
  canvas.style.setProperty("--side", `${side}px`);
  canvas.style.setProperty("--lines", lines);
  canvas.classList.toggle("wrapped", lines > 1);
  canvas.classList.toggle("suspects", room.tags > 1);
  canvas.classList.toggle("small", side < 140);
  canvas.classList.toggle("tiny", side < 96);
  if (resized) {
    clear();
    scrollTo(rowTop(Math.max(0, first)) - MARGIN);
  }
  render();
}

function drop(place) {
  const tile = tiles.get(place);
  tile.picture.removeAttribute("src"); // cancels its request
  tile.node.remove();
  tiles.delete(place);
}

const clear = () => [...tiles.keys()].forEach(drop);

function create(place) {
  const image = selection.images[place];
  const picture = element("img", { alt: "", draggable: false });
  const caption = element("div.caption");
  const node = element(
    "div.tile",
    { id: `place-${place}`, role: "option", "data-image": image },
    element("div.frame", {}, picture, element("span.check", { "data-icon": "tick" })),
    caption,
  );
  picture.onload = picture.onerror = (event) => {
    node.dataset.picture = event.type === "load" ? "shown" : "failed";
    emit("screenful");
  };
  node.style.left = `${MARGIN + (place % layout.columns) * layout.across}px`;
  canvas.append(node);
  tiles.set(place, { node, picture, caption, image, said: "" });
}

function loadPictures() {
  for (const { picture, image } of tiles.values()) {
    const src = pictureOf(image, layout.side);
    if (picture.getAttribute("src") !== src) picture.src = src;
  }
}

function render() {
  if (!grid.clientWidth) return;
  // One screen ahead is kept ready, so that accepting a screenful shows the next at once.
  const first = Math.max(0, Math.floor(top() / layout.down) - 1) * layout.columns;
  const end = Math.min(selection.images.length, Math.ceil((top() + 2 * grid.clientHeight) / layout.down) * layout.columns);
  for (const place of [...tiles.keys()]) if (place < first || place >= end) drop(place);
  for (let place = first; place < end; place++) if (!tiles.has(place)) create(place);
  for (const [place, { node }] of tiles) node.style.top = `${rowTop(place) - top() + grid.scrollTop}px`;
  clearTimeout(settling);
  if (Math.abs(top() - lastTop) > 2 * grid.clientHeight) settling = setTimeout(loadPictures, SETTLE_MILLISECONDS);
  else loadPictures();
  lastTop = top();
  paint();
  emit("screenful");
}

function paint() {
  for (const [place, tile] of tiles) {
    const [caption, suggestion] = [captionOf(tile.image), suggestionOf(tile.image)];
    const said = JSON.stringify([caption, suggestion, store.classes.length]); // a new class may begin as this one does
    if (said !== tile.said) {
      tile.said = said;
      fill(tile.caption, tag(caption), suggestion && element("div.suggestion", {}, tag(suggestion)));
      tile.node.ariaLabel = inWords(caption) + (suggestion ? `, but looks like ${suggestion.text}` : "");
    }
    tile.node.classList.toggle("left-out", caption.kind === "left");
    tile.node.ariaSelected = selection.places.has(place);
    tile.node.classList.toggle("cursor", place === selection.cursor);
  }
  if (hasTags()) {
    const captions = [...tiles.values()].map(({ node, caption }) => [node, caption.firstChild.scrollHeight > caption.firstChild.clientHeight + 1]);
    for (const [node, isCut] of captions) node.classList.toggle("clipped", isCut);
  }
  grid.classList.toggle("selecting", selection.places.size > 0);
  grid.setAttribute("aria-activedescendant", `place-${selection.cursor}`);
}

/** [first, end) of the places whose picture and caption are wholly on the screen. */
export function screenful() {
  const first = Math.max(0, Math.ceil((top() - MARGIN - 1) / layout.down));
  const end = Math.max(first + 1, Math.floor((top() + grid.clientHeight - MARGIN + GAP) / layout.down));
  return [first, end].map((row) => Math.min(selection.images.length, row * layout.columns));
}

/** "shown", "failed", or undefined while it is on its way. */
export const pictureState = (place) => tiles.get(place)?.node.dataset.picture;

/** Whether it has more tags than there is room for. */
export const isClipped = (place) => tiles.get(place).node.matches(".clipped");

export function scrollToTop(place) {
  scrollTo(rowTop(place) - MARGIN);
  render();
}

/** How far the grid is scrolled, in images, so that it holds at another size too. */
export const scrollPosition = () => (lastTop / layout.down) * layout.columns;

export function scrollToPosition(position) {
  if (!grid.clientWidth) return;
  measure();
  scrollTo((position / layout.columns) * layout.down);
  render();
}

export function reveal(place) {
  if (!grid.clientWidth) return;
  scrollTo(Math.min(rowTop(place) - MARGIN, Math.max(top(), rowTop(place) + layout.down - grid.clientHeight)));
  render();
}

/** A pointer's position in the whole list. */
export function pointOf({ clientX, clientY }) {
  const box = grid.getBoundingClientRect();
  return { x: Math.max(0, Math.min(grid.clientWidth, clientX - box.left)), y: clientY - box.top + top() };
}

/** The places that the rectangle between two points touches. */
export function placesWithin(a, b) {
  const touched = (from, to, step, count) => [
    Math.max(0, Math.floor((Math.min(from, to) - MARGIN + GAP) / step)),
    Math.min(count - 1, Math.floor((Math.max(from, to) - MARGIN) / step)),
  ];
  const [left, right] = touched(a.x, b.x, layout.across, layout.columns);
  const [first, last] = touched(a.y, b.y, layout.down, rows());
  const places = [];
  for (let row = first; row <= last; row++) {
    for (let column = left; column <= right; column++) places.push(row * layout.columns + column);
  }
  return places.filter((place) => place < selection.images.length);
}

export function resize(steps) {
  slider.stepUp(steps);
  slider.dispatchEvent(new Event("input"));
}

/** The length that nine in ten of the view's captions stay within. Tags must all show, and a person adds to them. */
function usualLetters() {
  const step = Math.ceil(selection.images.length / SAMPLED_CAPTIONS);
  const captions = selection.images.filter((_, place) => place % step === 0).flatMap((image) => [captionOf(image), suggestionOf(image)]);
  const lengths = captions.filter((each) => each?.text).map(({ text }) => text.length);
  if (hasTags()) return Math.max(60, 1.3 * Math.max(...lengths));
  return lengths.sort((a, b) => a - b)[Math.floor(0.9 * lengths.length)] ?? 0;
}

export function startGrid() {
  const sizeKey = worded("size", "size with tags");
  slider.value = localStorage.getItem(sizeKey) ?? worded(104, 176);
  slider.oninput = () => {
    localStorage.setItem(sizeKey, slider.value);
    measure();
  };
  grid.onscroll = render;
  new ResizeObserver(measure).observe(grid);
  on("labels answers selection", paint);
  on("display", render);
  on("reconnected", () => (clear(), render()));
  on("images", () => {
    room.tags = selection.images.every(suggestionOf) ? 2 : 1;
    room.letters = usualLetters();
    clear();
    grid.scrollTop = lastTop = 0;
    measure();
  });
}
