// The live messages, of all servers or of one. Asking for them is what keeps the trace going.

import { poll, post } from "./api.js";
import { h, keyed, named, redraw, set, write } from "./dom.js";
import { exchangeView, STATUSES } from "./exchange.js";
import { bytes, capital, clock, count, duration } from "./format.js";
import { button, empty, loading, notice, searchBox, segments, split } from "./widgets.js";

const MOST_SENT = 200;

export function trafficPage(signal) {
  const tab = trafficTab({});
  tab.enter(signal);
  return {
    title: "Traffic",
    element: h(
      "div",
      h("header.title", h("h1", "Traffic"), h("span.muted", "between every mcpsup and its servers")),
      tab.element,
    ),
  };
}

/** `place` may name an `instance` and a `server`. */
export function trafficTab(place) {
  const query = { ...place, show: "all", text: "", version: -1 };
  const [list, tail, warnings, state] = [
    h("ul.messages"),
    h("div", loading()),
    h("div"),
    h("span.state.muted"),
  ];
  const showRows = keyed(list, (row) => row.id, rowView);
  const panes = split(
    [list, tail],
    empty("Choose a message", "See its request and its answer, and send it again."),
    () => choose(null),
  );
  const search = searchBox("Filter by any text", (text) => change({ text }));
  const kinds = segments(
    "Show",
    [
      ["all", "All"],
      ["calls", "Calls"],
      ["problems", "Problems"],
    ],
    "all",
    (show) => change({ show }),
  );
  const pause = button("Pause", () => {
    isPaused = !isPaused;
    write(pause, isPaused ? "Resume" : "Pause");
    change({});
  });
  const clear = button("Clear", () =>
    post("traffic/clear", place).then(
      () => change({}),
      () => {},
    ),
  );
  const element = h(
    "div.traffic",
    h("div.toolbar", search, kinds, h("div.actions", state, pause, clear)),
    warnings,
    panes.element,
  );
  let [rows, isPaused, isChanged, chosen, refresh] = [[], false, false];

  function change(fields) {
    Object.assign(query, fields, { version: -1 });
    isChanged = true;
    refresh();
  }

  function choose(row) {
    chosen = row && { id: row.id, status: row.status, view: exchangeView(row) };
    if (chosen) panes.open(chosen.view.element);
    showRows(rows);
  }

  function rowView(first) {
    const [status, took, size] = [h("span"), h("span.number"), h("span.number.muted.size")];
    const isOurs = first.direction === "sent";
    const what = [
      first.target
        ? [
            h("code", named(first.target)),
            first.method !== "tools/call" && h("span.muted", named(first.method)),
          ]
        : h("code", first.method ? named(first.method) : "an earlier request"),
    ];
    const link = h(
      "button",
      {
        type: "button",
        "data-item": true,
        onclick: () => {
          if (first.id !== chosen?.id) choose(rows.find((one) => one.id === first.id));
          panes.focus();
        },
      },
      h("time.muted", clock(first.time)),
      h("span.muted", { title: isOurs ? "To the server" : "From the server" }, isOurs ? "→" : "←"),
      h("span.what", !place.server && h("span.server", named(first.server)), what),
      status,
      took,
      size,
    );
    function update(row) {
      const [tone, word] = STATUSES[row.status];
      set(link, "aria-current", row.id === chosen?.id && "true");
      set(status, "class", `state ${tone}`);
      write(status, word);
      write(took, row.duration == null ? "" : duration(row.duration));
      write(size, bytes(row.size));
    }
    return { element: h("li", link), update };
  }

  function show(answer) {
    query.version = answer.version;
    set(state, "class", `state ${answer.is_live && !isPaused ? "good" : "muted"}`);
    write(state, isPaused ? "Paused" : answer.is_live ? "Tracing" : "Not tracing");
    if (isPaused && !isChanged) return;
    isChanged = false;
    showRows((rows = answer.rows));
    const current = rows.find((row) => row.id === chosen?.id);
    if (current && current.status !== chosen.status) {
      chosen.status = current.status;
      chosen.view.load();
    }
    const isFiltered = query.text !== "" || query.show !== "all";
    redraw(tail, [!rows.length, rows.length === MOST_SENT, isFiltered], () => {
      if (rows.length)
        return (
          rows.length === MOST_SENT &&
          h("p.muted.more", `These are the latest ${MOST_SENT}. A filter finds earlier ones.`)
        );
      return isFiltered
        ? empty("No message matches")
        : empty(
            "Waiting for messages",
            "They are traced only while this view is open. Use a tool in your host, and it appears here.",
          );
    });
    redraw(warnings, [answer.problems, answer.dropped], () => [
      answer.problems.map((problem) => notice("warn", capital(problem))),
      answer.dropped &&
        notice("warn", `${count(answer.dropped, "message")} could not be shown, as in a flood`),
    ]);
  }

  function enter(signal) {
    query.version = -1;
    // The console paces this where it can, since a browser slows the timers of a hidden tab.
    refresh = poll(signal, {
      ask: () => post("traffic", query),
      show,
      pause: (answer) => (answer.was_held ? 0 : 500),
    });
  }
  return { element, enter };
}
