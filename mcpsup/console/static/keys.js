// The keyboard. Links to step through have `data-item`.

import { h } from "./dom.js";
import { switchTheme } from "./shell.js";
import { dialog } from "./widgets.js";

const HELP = [
  [["/"], "Filter or search. Enter opens the first match"],
  [["j", "k"], "Next and previous in a list. Within it, the arrows do too"],
  [["Enter"], "Open it, or send a form"],
  [["Shift Enter"], "A line break in a form's text"],
  [["Ctrl Enter"], "Send from a JSON editor"],
  [["1", "…", "6"], "A server's tabs"],
  [["o", "t"], "Overview, and all traffic"],
  [["d"], "Light or dark"],
  [["Esc"], "Leave a field, or close what is open"],
  [["?"], "This list"],
];

const shown = (selector) =>
  [...document.querySelectorAll(selector)].filter((one) => one.getClientRects().length);

function showHelp() {
  const rows = HELP.map(([keys, does]) => [
    h(
      "dt",
      keys.map((key) => (key === "…" ? key : h("kbd", key))),
    ),
    h("dd", does),
  ]);
  dialog("Keyboard", h("dl.facts.keys", rows), [["", "Close"]]);
}

function step(by) {
  const items = shown("[data-item]");
  const focused = items.indexOf(document.activeElement);
  const from = focused >= 0 ? focused : items.findIndex((one) => one.hasAttribute("aria-current"));
  items[Math.max(0, Math.min(items.length - 1, from + by))]?.focus();
}

const ACTIONS = new Map([
  ["/", () => shown("input.search")[0]?.select()],
  ["j", () => step(1)],
  ["k", () => step(-1)],
  ["o", () => (location.hash = "#/")],
  ["t", () => (location.hash = "#/traffic")],
  ["d", switchTheme],
  ["?", showHelp],
  ["Escape", () => document.querySelector(".split.open .back")?.click()],
  ...[1, 2, 3, 4, 5, 6].map((digit) => [String(digit), () => shown(".tabs a")[digit - 1]?.click()]),
]);

function actionFor({ key, target }) {
  const isSearch = target.matches("input.search");
  if (isSearch && key === "Enter") return () => shown("[data-item]")[0]?.click();
  if (isSearch && key === "ArrowDown") return () => shown("[data-item]")[0]?.focus();
  if (target.matches("[data-item]") && key === "ArrowDown") return () => step(1);
  if (target.matches("[data-item]") && key === "ArrowUp") return () => step(-1);
  if (!target.matches("input, textarea, select")) return ACTIONS.get(key);
  return key === "Escape" && !(isSearch && target.value) ? () => target.blur() : undefined;
}

export function setUpKeys() {
  document.getElementById("help").addEventListener("click", showHelp);
  document.body.addEventListener("keydown", (event) => {
    if (
      event.ctrlKey ||
      event.metaKey ||
      event.altKey ||
      event.isComposing ||
      document.querySelector("dialog")
    )
      return;
    const action = actionFor(event);
    if (action) {
      event.preventDefault();
      action();
    }
  });
}
