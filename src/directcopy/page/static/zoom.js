// The brush's zoom. What is in sight is fetched again at the screen's own sharpness, up to every pixel of the file.

import { displayed } from "./display.js";
import { byId } from "./dom.js";
import { emit, on } from "./store.js";

export const FIRST_SIDE = 1024; // of the picture that a view opens with
const MOST_ENLARGED = 6; // screen pixels to a pixel of the image
const SETTLE_MILLISECONDS = 120;

const [frame, canvas, slider] = ["easel", "canvas", "size"].map(byId);
let view = null;
let [settling, wanted] = [0, ""];

export const isZoomed = () => slider.valueAsNumber > 0;

/** Screen pixels to a pixel of the image. */
export const magnification = () => canvas.getBoundingClientRect().width / view.box[2];

/** Where a pointer is, in the pixels of the whole image. */
export function pointOf({ clientX, clientY }) {
  const { left, top } = canvas.getBoundingClientRect();
  return [view.box[0] + (clientX - left) / magnification(), view.box[1] + (clientY - top) / magnification()];
}

/** [left, top, right, bottom] of what can be seen, in the pixels of the whole image. */
export function inSight() {
  const [{ left: clientX, top: clientY }, [left, top, width, height]] = [frame.getBoundingClientRect(), view.box];
  const first = pointOf({ clientX, clientY });
  const last = pointOf({ clientX: clientX + frame.clientWidth, clientY: clientY + frame.clientHeight });
  return [Math.max(left, first[0]), Math.max(top, first[1]), Math.min(left + width, last[0]), Math.min(top + height, last[1])];
}

function middle() {
  const { left, top } = frame.getBoundingClientRect();
  return { clientX: left + frame.clientWidth / 2, clientY: top + frame.clientHeight / 2 };
}

/** Scroll until a point of the image is at a place on the screen. */
export function bring([x, y], place = middle()) {
  const there = pointOf(place);
  frame.scrollBy((x - there[0]) * magnification(), (y - there[1]) * magnification());
}

/** What is at `place` stays there. */
export function zoomBy(doublings, place = middle()) {
  if (!view) return;
  const point = pointOf(place);
  slider.value = slider.valueAsNumber + doublings;
  canvas.style.setProperty("--zoom", 2 ** slider.valueAsNumber);
  bring(point, place);
  moved();
}

async function sharpen() {
  const [left, top, right, bottom] = inSight().map((edge, at) => (at < 2 ? Math.floor(edge) : Math.ceil(edge)));
  const [box, shown] = [[left, top, right - left, bottom - top], view.box];
  const sharpness = Math.min(1, magnification() * devicePixelRatio);
  const side = Math.min(4096, Math.ceil(sharpness * Math.max(box[2], box[3])));
  const adds = side > 0 && sharpness * Math.max(shown[2], shown[3]) > FIRST_SIDE;
  const src = adds ? displayed(`brush/images/${view.number}/picture`, { box, side }) : "";
  if (src === wanted) return;
  wanted = src;
  if (!src) return void (byId("detail").hidden = true);
  const detail = Object.assign(new Image(), { id: "detail", alt: "", draggable: false, src });
  const isDecoded = await detail.decode().then(() => true, () => false);
  if (!isDecoded || src !== wanted) return;
  const shares = [left - shown[0], top - shown[1], box[2], box[3]].map((length, at) => `${(100 * length) / shown[2 + (at % 2)]}%`);
  [detail.style.left, detail.style.top, detail.style.width, detail.style.height] = shares;
  byId("detail").replaceWith(detail);
}

function moved() {
  if (!view) return;
  emit("sight");
  clearTimeout(settling);
  settling = setTimeout(sharpen, SETTLE_MILLISECONDS);
}

function fit() {
  if (!view) return;
  const fitted = Math.min(frame.offsetWidth / view.box[2], frame.offsetHeight / view.box[3]);
  slider.max = Math.max(2, Math.ceil(Math.log2(MOST_ENLARGED / fitted)));
  zoomBy(0);
}

/** Call it as the picture is replaced, so that no detail of the last one lies over it. */
export function zoomOn(shown) {
  [view, wanted, byId("detail").hidden] = [shown, "", true];
  canvas.style.setProperty("--aspect", view.box[2] / view.box[3]);
  fit();
}

export function startZoom() {
  slider.oninput = () => zoomBy(0);
  slider.onpointerup = () => slider.blur();
  frame.onscroll = moved;
  // A pinch on a touchpad comes as a wheel with Ctrl.
  frame.addEventListener(
    "wheel",
    (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      zoomBy(Math.max(-0.5, Math.min(0.5, -event.deltaY / 60)), event);
    },
    { passive: false },
  );
  new ResizeObserver(fit).observe(frame, { box: "border-box" });
  on("display", moved);
}
