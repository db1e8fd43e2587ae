// Calls, latency and memory over time: small in a table's row, and large on a server's page.

import { h, set, svg, write } from "./dom.js";
import { age, bytes, duration, NONE, number, sum } from "./format.js";

const HEIGHT = 100;

const scaled = (value, top) => (HEIGHT - (value / top) * (HEIGHT - 6)).toFixed(1);

function bars(values, top) {
  const height = (value) => Math.min(scaled(value, top), HEIGHT - 6); // a single call still shows
  return values
    .map((value, at) => (value ? `M${at + 0.14} ${HEIGHT}V${height(value)}h.72V${HEIGHT}z` : ""))
    .join("");
}

/** A stretch of measures is a line, with the area below it. One by itself is a dash. */
function lines(values, top) {
  let line = "";
  let area = "";
  values.forEach((value, at) => {
    if (value == null) return;
    const y = scaled(value, top);
    const [isFirst, isLast] = [values[at - 1] == null, values[at + 1] == null];
    const step = `L${at + 0.5} ${y}${isLast ? `H${at + 0.9}` : ""}`;
    line += `${isFirst ? `M${at + 0.1} ${y}` : ""}${step}`;
    area += `${isFirst ? `M${at + 0.1} ${HEIGHT}V${y}` : ""}${step}${isLast ? `V${HEIGHT}z` : ""}`;
  });
  return [area, line];
}

/** `measure` is "calls", "latency" or "memory". `update` returns the highest value. */
export function plot(measure) {
  const layers = measure === "calls" ? ["bars", "bars.warn", "bars.bad"] : ["area", "line"];
  const paths = layers.map((kind) => svg(`path.${kind}`));
  const element = svg(`svg.plot.${measure}`, { preserveAspectRatio: "none", "aria-hidden": "true" }, paths);
  function update(series) {
    const values = series?.[measure] ?? [];
    const highest = Math.max(0, ...values);
    let shapes = [];
    if (highest && measure === "calls") {
      const unwell = series.failed_calls.map((failed, at) => failed + series.error_calls[at]);
      shapes = [values, unwell, series.failed_calls].map((some) => bars(some, highest));
    } else if (highest) shapes = lines(values, highest * 1.15);
    set(element, "viewBox", `0 0 ${values.length || 1} ${HEIGHT}`);
    paths.forEach((path, at) => set(path, "d", shapes[at] || null));
    return highest;
  }
  return { element, update };
}

const CHARTS = {
  calls: {
    title: "Calls",
    unit: (value) => number(value ?? 0),
    now: (server) => sum(server.series?.calls ?? []),
  },
  latency: { title: "Latency", unit: duration, now: (server) => server.latency, caption: "recent median" },
  memory: { title: "Memory", unit: bytes, now: (server) => server.memory, caption: "now" },
};

/** A plot with its figure, which becomes that of the moment under the pointer. */
export function chart(measure) {
  const { title, unit, now, caption } = CHARTS[measure];
  const [figure, remark, start, peak] = [h("strong"), h("span.muted"), h("span"), h("span")];
  const drawing = plot(measure);
  const cursor = svg("rect.cursor", { width: 1, height: HEIGHT, visibility: "hidden" });
  drawing.element.append(cursor);
  let server;
  let pointed = null; // a fraction of the width

  function label() {
    const series = server?.series;
    if (!series) return write(figure, NONE);
    const length = series[measure].length;
    const at = pointed === null ? null : Math.max(0, Math.min(length - 1, Math.floor(pointed * length)));
    const within = (name) => (at === null ? sum(series[name]) : series[name][at]);
    const parts = [
      at === null
        ? (caption ?? `in ${age(length * series.step)}`)
        : `${age((length - 1 - at) * series.step)} ago`,
    ];
    if (measure === "calls" && within("error_calls"))
      parts.push(`${number(within("error_calls"))} with errors`);
    if (measure === "calls" && within("failed_calls"))
      parts.push(`${number(within("failed_calls"))} unanswered`);
    write(figure, unit(at === null ? now(server) : series[measure][at]));
    write(remark, parts.join(" · "));
    write(start, `${age(length * series.step)} ago`);
    set(cursor, "visibility", at === null && "hidden");
    set(cursor, "x", at);
  }

  drawing.element.addEventListener("pointermove", (event) => {
    const box = drawing.element.getBoundingClientRect();
    pointed = (event.clientX - box.left) / box.width;
    label();
  });
  drawing.element.addEventListener("pointerleave", () => label((pointed = null)));
  const element = h(
    "figure.card.chart",
    h("figcaption", h("h3", title), peak),
    h("p", figure, remark),
    drawing.element,
    h("footer", start, h("span", "now")),
  );
  function update(latest) {
    server = latest;
    const highest = drawing.update(server?.series || null);
    write(
      peak,
      highest ? `peak ${unit(highest)}${measure === "calls" ? ` in ${age(server.series.step)}` : ""}` : "",
    );
    label();
  }
  return { element, update };
}
