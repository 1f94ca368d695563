// The screen that shows while the command adapts a model and embeds the images.

import { byId, element, fill } from "./dom.js";
import { get } from "./server.js";

const POLL_MILLISECONDS = 200;
const screen = byId("waiting");
const part = (selector) => screen.querySelector(selector);

function paint({ heading, advice, task, notes = [], failure }) {
  screen.hidden = false;
  part("h1").textContent = failure ? "It has stopped" : heading;
  part(".advice").textContent = failure ?? advice;
  part("progress").hidden = Boolean(failure);
  if (task?.share) part("progress").value = task.share;
  else part("progress").removeAttribute("value");
  part(".task").textContent = (!failure && task?.text) || "";
  fill(part("ul"), notes.map((note) => element("li", {}, note)));
}

/** Resolves to the facts of the project once it is ready, and never if the command fails. */
export async function waitForProject() {
  for (;;) {
    const start = await get("start").catch((failure) => ({ failure: failure.message, passing: !failure.status }));
    if (start.project) {
      screen.hidden = true;
      return start.project;
    }
    paint(start);
    await new Promise((resolve) => (start.failure && !start.passing) || setTimeout(resolve, POLL_MILLISECONDS));
  }
}
