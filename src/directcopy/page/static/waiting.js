// The screen that shows in place of the page: while the command gets the images ready, or once it has stopped.

import { byId, counted, element, fill } from "./dom.js";
import { outbox } from "./outbox.js";
import { get, isOfObjects } from "./server.js";
import { on } from "./store.js";

const POLL_MILLISECONDS = 200;
const screen = byId("waiting");
const part = (selector) => screen.querySelector(selector);

function paint({ heading, advice, task, notes = [], failure }) {
  screen.hidden = false;
  part("h1").textContent = heading ?? "The command has stopped";
  part(".advice").textContent = failure ?? advice;
  part("progress").hidden = Boolean(failure);
  if (task?.share) part("progress").value = task.share;
  else part("progress").removeAttribute("value");
  part(".task").textContent = (!failure && task?.text) || "";
  fill(part("ul"), notes.map((note) => element("li", {}, note)));
}

// A label given in this tab could not be saved now, and would later replace a newer one.
on("outdated", ({ message }) => {
  const waiting = outbox.length ? ` That page saves the ${counted(outbox.length, "change")} that this one could not.` : "";
  byId("app").hidden = true;
  document.querySelector("dialog")?.close();
  paint({ heading: "This tab is out of date", failure: (isOfObjects ? message : "The command was started again. Open the new address that it printed.") + waiting });
});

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
