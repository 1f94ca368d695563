// Making elements. Text only ever enters the page as text nodes, so no name can become markup.

export const byId = (id) => document.getElementById(id);

/** `element("p.hint", {title: "…"}, "text", child)`. Children that are false or null are left out. */
export function element(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("--")) made.style.setProperty(name, value);
    else if (name.includes("-")) made.setAttribute(name, value);
    else made[name] = value;
  }
  fill(made, ...children);
  return made;
}

export function fill(parent, ...children) {
  parent.replaceChildren(...children.flat().filter((child) => child || child === 0));
}

/**
 * `fill` for a part that is drawn again at each refit, when a person may be on one of its controls.
 * A child that has not changed stays, so a click on it counts. The focus keeps its place among the controls.
 */
export function refill(parent, ...children) {
  const controls = () => [...parent.querySelectorAll("a, button, select")];
  const focused = controls().indexOf(document.activeElement);
  const fresh = [...element("div", {}, ...children).childNodes];
  const earlier = [...parent.childNodes];
  earlier.slice(fresh.length).forEach((node) => node.remove());
  fresh.forEach((node, place) => {
    if (place >= earlier.length) parent.append(node);
    else if (!node.isEqualNode(earlier[place])) earlier[place].replaceWith(node);
  });
  if (!parent.contains(document.activeElement)) controls()[focused]?.focus({ preventScroll: true });
}

export const field = (text, control) => element("label.field", {}, element("span", {}, text), control);
export const option = (value, text, selected = false) => element("option", { value, selected }, text);

export function shape(tag, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  made.append(...children);
  return made;
}

/** A modal dialog, which is removed when it closes. */
export function dialog(title, ...children) {
  const close = element("button.icon", { "data-icon": "close", "aria-label": "Close", onclick: () => made.close() });
  const made = element(
    "dialog",
    { "aria-label": title, onclose: () => made.remove() },
    element("h2", {}, title),
    ...children,
    close,
  );
  document.body.append(made);
  made.showModal();
  return made;
}

/** A name's words. One ends at a space or an underscore, or before a capital in CamelCase. */
export const wordsOf = (name) => name.split(/(?<=[_ ])|(?<=\p{Ll})(?=\p{Lu})/u);

/** A name that may wrap between its words. */
export const breakable = (name, tag = "bdi") => element(tag, {}, wordsOf(name).flatMap((word) => [word, element("wbr")]));

export const key = (name) => element("kbd", {}, name);
export const number = (count) => count.toLocaleString("en");
export const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
/** Rounding must not make none of a few, or all of most. */
export const percent = (value) => `${value < 1 || value > 99 ? value : Math.round(value)}%`;
/** Of an interval, which is [value, low, high] in percent. */
export const range = ([, low, high]) => `${Math.floor(low)}–${Math.ceil(high)}%`;
