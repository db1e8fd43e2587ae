// Making elements. Every string becomes a text node, so nothing from a server is ever markup.

// Controls and direction overrides, which can make text read as other text.
const MISLEADING =
  /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]|\r(?!\n)/g;
// In a name, also whatever cannot be seen or told from a space.
const UNSEEN = /[\p{Cc}\p{Cf}\p{Cs}\p{Default_Ignorable_Code_Point}\u2800]|(?! )\p{Z}|^ | (?= |$)/gu;

/** As JSON would write it. */
export function escaped(text) {
  return text
    .split("")
    .map((one) => `\\u${one.charCodeAt(0).toString(16).padStart(4, "0")}`)
    .join("");
}

export const plain = (text) => String(text).replace(MISLEADING, escaped);

/** A name or URI, as text in which every character shows. */
export function spelled(name) {
  const text = String(name);
  return (text.length > 500 ? `${text.slice(0, 500)}…` : text).replace(UNSEEN, escaped);
}

/** The same as an element, whose direction does not affect the text around it. */
export const named = (name) => h("bdi", { dir: "ltr" }, spelled(name));

/** `h("a.quiet", {href, onclick}, "text", child)`. The attributes are optional. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag), classes, rest);
}

export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

function build(element, classes, rest) {
  element.classList.add(...classes.filter(Boolean));
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else set(element, key, value);
  }
  return fill(element, rest);
}

/** Replace an element's children. Those that are empty, false or missing are left out. */
export function fill(element, ...children) {
  const present = children.flat(Infinity).filter(Boolean);
  element.replaceChildren(...present.map((one) => (one instanceof Node ? one : plain(one))));
  return element;
}

// These change only what differs, so that a live page keeps its focus and its selection.

export function set(element, attribute, value) {
  const text = value === true ? "" : value === false || value == null ? null : String(value);
  if (text === null) element.removeAttribute(attribute);
  else if (element.getAttribute(attribute) !== text) element.setAttribute(attribute, text);
}

export function write(element, text) {
  const shown = plain(text);
  if (element.textContent !== shown) element.textContent = shown;
}

const drawnFrom = new WeakMap();

/** Fill an element with what `draw` gives, unless its `facts` are the same as last time. */
export function redraw(element, facts, draw) {
  const now = JSON.stringify(facts);
  if (drawnFrom.get(element) !== now) fill(element, draw());
  drawnFrom.set(element, now);
}

/** Gives a function that makes a parent's children show a list. `make` gives `{element, update}`. */
export function keyed(parent, keyOf, make) {
  let views = new Map();
  return (items, ...context) => {
    const before = views;
    views = new Map(items.map((item) => [keyOf(item), before.get(keyOf(item)) ?? make(item)]));
    for (const [key, view] of before) if (!views.has(key)) view.element.remove();
    let place = parent.firstChild;
    for (const item of items) {
      const view = views.get(keyOf(item));
      view.update?.(item, ...context);
      if (view.element === place) place = place.nextSibling;
      else parent.insertBefore(view.element, place);
    }
  };
}
