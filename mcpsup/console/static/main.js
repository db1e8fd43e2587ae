// The entry point. It shows the page that the address names.

import { get, poll } from "./api.js";
import { fill, set } from "./dom.js";
import { verdict } from "./health.js";
import { setUpKeys } from "./keys.js";
import { overviewPage } from "./overview.js";
import { setUpShell, showInTab } from "./shell.js";
import { empty } from "./widgets.js";

// The overview does not wait for the other pages' scripts.
const PAGES = new Map([
  ["#/server", async () => (await import("./server.js")).serverPage],
  ["#/traffic", async () => (await import("./traffic.js")).trafficPage],
]);
const PREFETCH_AFTER = 1500;

const missingPage = () => ({
  title: "Not loaded",
  element: empty("This page did not load", "Reload once the console is back."),
});

let current;

async function route() {
  const address = location.hash;
  const [path, query] = address.split("?");
  const params = new URLSearchParams(query);
  const make = (await PAGES.get(path)?.().catch(() => missingPage)) ?? overviewPage;
  if (address !== location.hash) return;
  const key = JSON.stringify([path, params.get("instance"), params.get("name")]);
  if (key !== current?.key) {
    current?.leaving.abort();
    const leaving = new AbortController();
    current = { key, leaving, page: make(leaving.signal, params) };
    const main = fill(document.querySelector("main"), current.page.element);
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
    showInTab({ page: current.page.title });
    set(document.getElementById("to-overview"), "aria-current", make === overviewPage && "page");
    set(document.getElementById("to-traffic"), "aria-current", path === "#/traffic" && "page");
    if (make !== overviewPage) {
      poll(leaving.signal, {
        ask: () => get("overview"),
        show: (report) => showInTab(verdict(report)),
        pause: () => 3000,
      });
    }
  }
  current.page.navigate?.(params);
}

setUpShell();
setUpKeys();
addEventListener("hashchange", route);
route();
setTimeout(() => PAGES.forEach((load) => load().catch(() => {})), PREFETCH_AFTER);
