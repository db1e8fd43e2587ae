// A server's log: its stderr, and what mcpsup says about it.

import { get, poll } from "./api.js";
import { h, keyed, redraw } from "./dom.js";
import { clock, matcher } from "./format.js";
import { empty, loading, searchBox, segments } from "./widgets.js";

const MAX_LINES = 2000;
const MAX_CHARACTERS = 1e6;
const TONES = { warning: "warn", error: "bad" };
const FILTERS = {
  all: () => true,
  output: (line) => line.event === "server_output",
  problems: (line) => line.level in TONES,
};

export function logsTab(place) {
  const [list, remark] = [h("ol"), h("div", loading())];
  const scroller = h(
    "div.card.log",
    { tabindex: 0, role: "log", "aria-label": "Log", "aria-live": "off" },
    list,
    remark,
  );
  const showLines = keyed(list, (line) => line.number, lineView);
  const search = searchBox("Filter the log", draw);
  const choices = [
    ["all", "All"],
    ["output", "Its output"],
    ["problems", "Problems"],
  ];
  const element = h(
    "div",
    h(
      "div.toolbar",
      search,
      segments("Show", choices, "all", (value) => draw((filter = value))),
    ),
    scroller,
  );
  let [lines, filter, total] = [[], "all", 0];
  let followedTo = 0; // which still counts as the end if the box has shrunk since

  function draw() {
    const isAtEnd = Math.min(followedTo, scroller.scrollHeight - scroller.clientHeight) - scroller.scrollTop < 40;
    const matches = matcher(search.value);
    const shown = lines.filter((line) => FILTERS[filter](line) && matches(line.message));
    showLines(shown);
    redraw(
      remark,
      [!shown.length, !lines.length],
      () => !shown.length && empty(lines.length ? "No line matches" : "Nothing has been logged yet"),
    );
    if (isAtEnd) scroller.scrollTop = scroller.scrollHeight;
    followedTo = isAtEnd ? scroller.scrollTop : Infinity;
  }

  function add(answer) {
    const since = lines.at(-1)?.time ?? 0;
    const fresh = answer.lines
      .filter((line) => line.time > since)
      .map((line) => ({ ...line, number: total++ }));
    let room = MAX_CHARACTERS;
    lines = [...lines, ...fresh]
      .slice(-MAX_LINES)
      .reverse()
      .filter((line) => (room -= line.message.length) > 0)
      .reverse();
    draw();
  }

  function lineView(line) {
    const prefix = `${place.server}: `;
    const message = line.message.startsWith(prefix) ? line.message.slice(prefix.length) : line.message;
    const [, source = "mcpsup", text = message] =
      (line.event === "server_output" && /^(\w+): (.*)/s.exec(message)) || [];
    return {
      element: h(
        `li.${TONES[line.level] ?? ""}`,
        h("time.muted", clock(line.time)),
        h(`span.${source === "mcpsup" ? "calm" : "muted"}`, source),
        h("span", text),
      ),
    };
  }

  function enter(signal) {
    scroller.scrollTop = scroller.scrollHeight;
    poll(signal, { ask: () => get("logs", place), show: add });
  }
  return { element, enter };
}
