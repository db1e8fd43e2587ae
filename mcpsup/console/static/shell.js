// What is around every page: the tab's title and icon, the connection's state, and the theme.

import { connection, stored } from "./api.js";
import { fill, h, set, write } from "./dom.js";

const COLOURS = { good: "#1f9d55", warn: "#d98a00", bad: "#dc3038", muted: "#8a94a3" };
const CONNECTION = {
  live: { label: "Live", tone: "good" },
  lost: {
    label: "Disconnected",
    tone: "bad",
    advice: () => [
      h("strong", "Disconnected."),
      " What you see is out of date. Trying again. If ",
      h("code", "mcpsup ui"),
      " has ended, run it again and open its new address.",
    ],
  },
  locked: {
    label: "No token",
    tone: "bad",
    advice: () => [
      h("strong", "This page needs the console's token."),
      " Open the address that ",
      h("code", "mcpsup ui"),
      " printed. It is a new one each time.",
    ],
  },
};

const tab = { page: "", tone: "muted", down: 0 };

/** Takes a `page` title, or a verdict, so that a tab in the background still tells of trouble. */
export function showInTab(news) {
  Object.assign(tab, news.tone ? { tone: news.tone, down: news.down ?? 0 } : news);
  const title = `${tab.down ? `(${tab.down}) ` : ""}${tab.page} · mcpsup`;
  if (document.title !== title) document.title = title;
  const pulse = document.querySelector(".brand path").getAttribute("d");
  const icon =
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24"><rect width="24" height="24" rx="6" fill="${COLOURS[tab.tone]}"/>` +
    `<path d="${pulse}" fill="none" stroke="#fff" stroke-width="2.2" stroke-linejoin="round"/></svg>`;
  set(document.querySelector("link[rel=icon]"), "href", `data:image/svg+xml,${encodeURIComponent(icon)}`);
}

function showConnection(state) {
  const { label, tone, advice } = CONNECTION[state];
  const [dot, banner] = ["connection", "banner"].map((id) => document.getElementById(id));
  write(dot, label);
  set(dot, "class", `state ${tone}`);
  fill(banner, advice?.());
  banner.hidden = !advice;
  document.body.classList.toggle("stale", Boolean(advice));
  if (advice) showInTab({ tone: "muted" });
}

/** It follows the system, until it is switched to the other one. */
export function switchTheme() {
  const root = document.documentElement;
  const other = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  root.dataset.theme = root.dataset.theme === other ? "system" : other;
  stored("mcpsup-theme", root.dataset.theme);
}

export function setUpShell() {
  connection.onchange = showConnection;
  document.documentElement.dataset.theme = stored("mcpsup-theme") ?? "system";
  document.getElementById("theme").addEventListener("click", switchTheme);
}
