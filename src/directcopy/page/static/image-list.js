// The list of the images: find one by its name, or see which have strokes or clicks.

import { displayed, sideFor } from "./display.js";
import { counted, dialog, element, fill, number } from "./dom.js";
import { allImages, easel, showPoint } from "./easel.js";
import { marks } from "./store.js";

const AT_ONCE = 60;

export async function openImageList() {
  const images = await allImages();
  if (document.querySelector("dialog")) return;
  const strokes = Map.groupBy(marks.strokes.filter(({ label }) => label), ({ image }) => image);
  const search = element("input", { type: "search", placeholder: "Find by name or folder", ariaLabel: "Find an image", dir: "auto", spellcheck: false });
  const painted = element("input", { type: "checkbox" });
  const [list, count] = [element("ul"), element("output")];

  /** A large image opens at its latest stroke, or else in its middle. */
  function entry(image) {
    const own = strokes.get(image.image) ?? [];
    function onclick() {
      box.close();
      showPoint(image, own.at(-1)?.points[0] ?? image.size.map((length) => length / 2));
    }
    const src = displayed(`brush/images/${image.number}/overview`, { side: sideFor(128) });
    const button = element(
      "button",
      { onclick, title: image.name, ariaCurrent: image.number === easel.view?.number },
      element("img", { loading: "lazy", alt: "", src }),
      element("span", {}, element("bdi", {}, image.name)),
      element("small", {}, own.length > 0 && counted(own.length, easel.tool.noun)),
    );
    return element("li", {}, button);
  }

  function append(rest) {
    list.append(...rest.slice(0, AT_ONCE).map(entry));
    if (rest.length <= AT_ONCE) return;
    function onclick() {
      const place = list.children.length - 1;
      more.remove();
      append(rest.slice(AT_ONCE));
      list.children[place].firstChild.focus();
    }
    const more = element("li.more", {}, element("button", { onclick }, "Show more"));
    list.append(more);
  }

  function paint() {
    const typed = search.value.trim().normalize().toLowerCase();
    const matches = images.filter(({ name, image }) => name.normalize().toLowerCase().includes(typed) && (!painted.checked || strokes.has(image)));
    count.value = matches.length < images.length ? `${number(matches.length)} of ${number(images.length)}` : counted(images.length, "image");
    fill(list);
    append(matches);
  }

  search.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    list.querySelector("button")?.click();
  };
  const box = dialog("Images", element("div.finder", { oninput: paint }, search, element("label", {}, painted, `With ${easel.tool.noun}s`), count), list);
  box.classList.add("images");
  box.addEventListener("close", () => document.activeElement.blur());
  paint();
}
