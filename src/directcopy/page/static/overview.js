// The brush's overview: the whole of a large image, with its strokes and the part that is in sight.

import { displayed } from "./display.js";
import { byId, shape } from "./dom.js";
import { colourOf, easel, showPoint } from "./easel.js";
import { marks, on } from "./store.js";
import { inSight, isZoomed } from "./zoom.js";

const SIDE = 512;

const overview = byId("overview");
const drawing = overview.querySelector("svg");
const [dots, sight] = [shape("g"), shape("rect")];

function paintSight() {
  const { view } = easel;
  overview.hidden = !view || (view.lefts.length * view.tops.length === 1 && !isZoomed());
  if (overview.hidden) return;
  const src = displayed(`brush/images/${view.number}/overview`, { side: SIDE });
  const picture = overview.querySelector("img");
  // A new element, since an old one would show the last image until this one has come.
  if (picture.getAttribute("src") !== src) picture.replaceWith(Object.assign(new Image(), { src, alt: "The whole image" }));
  overview.style.setProperty("--aspect", view.size[0] / view.size[1]);
  drawing.setAttribute("viewBox", `0 0 ${view.size.join(" ")}`);
  const [x, y, right, bottom] = inSight();
  for (const [name, value] of Object.entries({ x, y, width: right - x, height: bottom - y })) sight.setAttribute(name, Math.max(0, value));
}

function paintDots() {
  function dot({ label, points }) {
    const made = shape("path");
    made.setAttribute("d", `M${points[points.length >> 1]}h.01`);
    made.style.setProperty("--colour", colourOf(label));
    return made;
  }
  dots.replaceChildren(...marks.strokes.filter(({ image, label }) => label && image === easel.view?.image).map(dot));
}

function follow(event) {
  if (event.buttons !== 1) return;
  if (event.type === "pointerdown") overview.setPointerCapture(event.pointerId);
  const { left, top, width, height } = overview.getBoundingClientRect();
  const shares = [(event.clientX - left) / width, (event.clientY - top) / height];
  showPoint(easel.view, shares.map((share, axis) => Math.max(0, Math.min(1, share)) * (easel.view.size[axis] - 1)));
}

export function startOverview() {
  drawing.append(dots, sight);
  overview.onpointerdown = follow;
  overview.onpointermove = (event) => overview.hasPointerCapture(event.pointerId) && follow(event);
  on("view sight", paintSight);
  on("view labels", paintDots);
}
