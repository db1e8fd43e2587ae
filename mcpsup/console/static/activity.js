// A server's first tab: its charts, its timeline, and what it says of itself.

import { chart } from "./charts.js";
import { h, named, redraw } from "./dom.js";
import { age, duration, number } from "./format.js";
import { timeline } from "./timeline.js";
import { facts, folded, spanChooser } from "./widgets.js";

export function activityTab(place, refresh) {
  const charts = ["calls", "latency", "memory"].map(chart);
  const [events, about, instructions] = [timeline(), h("div"), h("div")];
  const element = h(
    "div",
    h("div.spans", spanChooser(refresh)),
    h(
      "div.charts",
      charts.map((one) => one.element),
    ),
    h(
      "div.columns",
      h("section.card", h("h2", "Timeline"), events.element),
      h("section.card", h("h2", "Details"), about, instructions),
    ),
  );
  const [uptime, calls] = [h("span"), h("span")];

  function update({ server, instance }) {
    charts.forEach((one) => one.update(instance.servers[0]));
    events.update(server.timeline);
    const pids = [...new Set([server.pid, ...server.replica_pids, ...server.client_pids])].filter(Boolean);
    const texts = [
      ["Server", `${server.identity.name} ${server.identity.version}`.trim()],
      ["Address", server.origin],
      ["Transport", server.transport],
      ["Protocol", server.revision],
      [pids.length > 1 ? "Processes" : "Process", pids.join(", ")],
      ["Standby", server.standby_pid],
      ["Left running", server.detached_pids.join(", ")],
      ["Packages as of", server.fallback],
      ["Start took", server.start_duration != null && duration(server.start_duration)],
      ["Restarts", number(server.restarts)],
      ["Config", instance.config],
      ["Folder", instance.folder],
    ];
    const tally = [
      ["ended", server.calls],
      ["unanswered", server.failed_calls],
      ["running", server.running],
      ["waiting", server.waiting],
    ];
    redraw(
      calls,
      tally,
      () =>
        tally.flatMap(([label, many]) => (many ? `${number(many)} ${label}` : [])).join(", ") || "None yet",
    );
    redraw(uptime, server.uptime, () => (server.uptime == null ? "Not running" : age(server.uptime)));
    redraw(about, texts, () =>
      facts([["Up", uptime], ["Calls", calls], ...texts.map(([term, text]) => [term, text && named(text)])]),
    );
    redraw(
      instructions,
      server.instructions,
      () =>
        server.instructions && folded("Its instructions to the model", h("pre.long", server.instructions)),
    );
  }
  return { element, update };
}
