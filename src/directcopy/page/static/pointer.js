// Selecting in the grid with a pointer: click, Shift-click, Ctrl-click and drag.

import { byId, element } from "./dom.js";
import { placesWithin, pointOf } from "./grid.js";
import { extendTo, select, selection, toggle } from "./selection.js";

const DRAG_PIXELS = 6;
const grid = byId("grid");

let earlier = []; // the selection before each of the last two clicks

function click(event) {
  earlier = [earlier.at(-1), selection.places];
  const [place] = placesWithin(pointOf(event), pointOf(event));
  const adding = event.ctrlKey || event.metaKey;
  if (place === undefined) select([]);
  else if (event.shiftKey) extendTo(place, adding ? selection.places : []);
  else if (adding || event.target.closest(".check")) toggle(place);
  else select([place], place);
}

function press(down) {
  if (down.button !== 0 || down.clientX - grid.getBoundingClientRect().left >= grid.clientWidth) return;
  const start = pointOf(down);
  const kept = down.shiftKey || down.ctrlKey || down.metaKey ? [...selection.places] : [];
  const band = element("div.band");
  const pressed = new AbortController();
  let latest = down;

  function drag() {
    if (pressed.signal.aborted) return;
    const box = grid.getBoundingClientRect();
    const y = Math.max(box.top, Math.min(box.bottom, latest.clientY));
    grid.scrollTop += (latest.clientY - y) / 3;
    const end = pointOf({ clientX: latest.clientX, clientY: y });
    const from = Math.max(box.top, Math.min(box.bottom, y + start.y - end.y));
    band.style.left = `${box.left + Math.min(start.x, end.x)}px`;
    band.style.width = `${Math.abs(start.x - end.x)}px`;
    band.style.top = `${Math.min(from, y)}px`;
    band.style.height = `${Math.abs(from - y)}px`;
    const places = placesWithin(start, end);
    select([...kept, ...places], places.at(-1));
  }

  const listen = (name, listener) => addEventListener(name, listener, { signal: pressed.signal });
  const scrolling = setInterval(() => band.isConnected && drag(), 30);
  listen("pointermove", (event) => {
    latest = event;
    if (Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) > DRAG_PIXELS) document.body.append(band);
    if (band.isConnected) drag();
  });
  for (const name of ["pointerup", "pointercancel"]) {
    listen(name, () => {
      if (name === "pointerup" && !band.isConnected) click(down);
      pressed.abort();
      clearInterval(scrolling);
      band.remove();
    });
  }
}

export function startPointer(enlarge) {
  grid.onpointerdown = press;
  grid.ondblclick = ({ target }) => {
    if (!target.closest(".tile") || target.closest(".check")) return;
    if (earlier[0]?.size > 1) select(earlier[0]); // as with Space, a look costs no selection
    enlarge();
  };
}
