// The small parts that several pages use.

import { stored } from "./api.js";
import { fill, h, set } from "./dom.js";

export function serverLink(instance, name, more = {}) {
  return `#/server?${new URLSearchParams({ instance, name, ...more })}`;
}

export const empty = (title, ...rest) =>
  h(
    "div.empty",
    h("strong", title),
    rest.map((one) => one && h("p", one)),
  );

export const loading = () =>
  h("div.loading", { role: "status", "aria-label": "Loading" }, h("i"), h("i"), h("i"));

export const notice = (tone, title, ...rest) =>
  h(`div.notice.${tone}`, { role: tone === "bad" ? "alert" : "status" }, h("strong", title), rest);

export const button = (label, onclick, kind = "") => h(`button.${kind}`, { type: "button", onclick }, label);

/** One that ignores the rest of a double click, which was meant for what was there before. */
export const carefulButton = (label, act, kind) => button(label, (event) => event.detail < 2 && act(), kind);

export function searchBox(label, onChange) {
  const attributes = { type: "search", placeholder: label, "aria-label": label, spellcheck: "false" };
  const input = h("input.search", { ...attributes, oninput: () => onChange(input.value) });
  return input;
}

/** Buttons of which one is pressed. `onChange` may return false to refuse the change. */
export function segments(label, choices, chosen, onChange) {
  const buttons = choices.map(([value, text]) =>
    button(text, () => onChange(value) !== false && press(value)),
  );
  const press = (value) =>
    buttons.forEach((one, at) => set(one, "aria-pressed", String(choices[at][0] === value)));
  press(chosen);
  return h("div.segments", { role: "group", "aria-label": label }, buttons);
}

/** How far back the charts go, in seconds. */
export const span = { seconds: Number(stored("mcpsup-span")) || 300 };

export function spanChooser(onChange) {
  return segments(
    "Time span",
    [
      [300, "5 min"],
      [3600, "1 hour"],
    ],
    span.seconds,
    (seconds) => {
      stored("mcpsup-span", (span.seconds = seconds));
      onChange();
    },
  );
}

/** A list beside the item that is chosen in it. A narrow window shows one at a time. */
export function split(list, placeholder, onClose = () => {}) {
  const content = h("div", placeholder);
  const detail = h(
    "section.detail",
    { tabindex: -1, "aria-label": "Details" },
    button("← Back", close, "back.quiet"),
    content,
  );
  const element = h("div.split", h("div.master", list), detail);
  function close() {
    const chosen = element.querySelector(".master [aria-current]");
    element.classList.remove("open");
    chosen?.focus();
    fill(content, placeholder);
    onClose();
  }
  function open(...children) {
    element.classList.add("open");
    fill(content, children);
  }
  return { element, open, focus: () => detail.focus({ preventScroll: true }) };
}

/** A modal dialog. Gives the value of the button that closed it, or "" for Escape. */
export function dialog(title, body, choices) {
  const buttons = choices.map(([value, label, kind]) => carefulButton(label, () => element.close(value), kind));
  const element = h(
    "dialog",
    { "aria-labelledby": "dialog-title" },
    h("h2", { id: "dialog-title" }, title),
    body,
    h("footer", buttons),
  );
  document.body.append(element);
  element.showModal();
  buttons[0].focus();
  return new Promise((resolve) => {
    element.addEventListener("close", () => {
      element.remove();
      resolve(element.returnValue);
    });
  });
}

export const folded = (title, ...body) => h("details", h("summary", title), body);

/** A definition list of those pairs that have a value. */
export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs.map(([term, value]) => value && [h("dt", term), h("dd", value)]),
  );
