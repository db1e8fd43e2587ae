// The entry point. It shows the page that the address names.

import { get, poll } from "./api.js";
import { fill, set } from "./dom.js";
import { verdict } from "./health.js";
import { setUpKeys } from "./keys.js";
import { overviewPage } from "./overview.js";
import { serverPage } from "./server.js";
import { setUpShell, showInTab } from "./shell.js";
import { trafficPage } from "./traffic.js";

const PAGES = new Map([
  ["#/server", serverPage],
  ["#/traffic", trafficPage],
]);

let current;

function route() {
  const [path, query] = location.hash.split("?");
  const params = new URLSearchParams(query);
  const make = PAGES.get(path) ?? overviewPage;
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
    set(document.getElementById("to-traffic"), "aria-current", make === trafficPage && "page");
    if (make !== overviewPage) {
      poll(leaving.signal, {
        ask: () => get("overview"),
        show: (report) => showInTab(verdict(report)),
        pause: 3000,
      });
    }
  }
  current.page.navigate?.(params);
}

setUpShell();
setUpKeys();
addEventListener("hashchange", route);
route();
