// A server's starts, crashes and hangs, each with its evidence.

import { h, keyed, named, redraw } from "./dom.js";
import { capital, clock, count, duration } from "./format.js";
import { stateName, stateTone } from "./health.js";
import { empty, folded } from "./widgets.js";

const STDERR_SHOWN = 8; // lines. Earlier ones are folded
const TOGETHER = 0.1; // seconds, within which a change of state is part of a failure
const STATES = { idle: "Idle until it is called", failed: "Given up" };

/** The stderr, the calls in flight and the remedy of a failure. */
export function evidence(failure, linesShown = STDERR_SHOWN) {
  const [earlier, last] = [failure.stderr.slice(0, -linesShown), failure.stderr.slice(-linesShown)];
  const calls = (failure.calls ?? []).map((call) =>
    h("li", h("code", named(call.tool ?? call.method)), h("span.muted", ` for ${duration(call.age)}`)),
  );
  const part = (title, ...body) => h("div.evidence", h("h4", title), h("div", body));
  return [
    calls.length && part("In flight", h("ul", calls)),
    last.length &&
      part(
        "stderr",
        earlier.length && folded(count(earlier.length, "earlier line"), h("pre", earlier.join("\n"))),
        h("pre", last.join("\n")),
      ),
    failure.stray_stdout.length && part("stdout", h("pre", failure.stray_stdout.join("\n"))),
    failure.remedy && part("Remedy", h("p", failure.remedy)),
  ];
}

/** An entry that has not changed is left alone, so what is unfolded or selected in it stays so. */
export function timeline() {
  const [list, remark] = [h("ol.timeline"), h("div")];
  const showEntries = keyed(
    list,
    (one) => one.key,
    (one) => one,
  );
  let drawn;
  function update(events) {
    const latest = JSON.stringify([events.length, events[0]]);
    if (latest !== drawn) showEntries(entriesOf(events));
    drawn = latest;
    redraw(remark, !events.length, () => !events.length && empty("Nothing has happened yet"));
  }
  return { element: h("div", list, remark), update };
}

/** `events` has the latest first, and so has the result. */
function entriesOf(events) {
  const processes = new Map(); // by role: what each was last doing, and since when
  const ends = events.filter((one) => one.failure);
  const entries = [];
  let hasHung = false;
  for (const event of events.toReversed()) {
    const before = processes.get(event.role);
    if (event.event === "server_hung") {
      hasHung = true;
    } else if (event.failure) {
      entries.push(endEntry(event, hasHung ? "Hung" : endName(event, before), ends[ends.indexOf(event) - 1]));
      processes.set(event.role, { state: "ended", time: event.time });
      hasHung = false;
    } else if (!event.state) {
      entries.push(
        entry(event, event.level === "info" ? "muted" : "warn", null, null, h("p", capital(event.message))),
      );
    } else if (!ends.some((end) => isPartOf(event, end))) {
      entries.push(stateEntry(event, before));
      processes.set(event.role, event);
    }
  }
  return entries.reverse();
}

function isPartOf(change, end) {
  const isConsequence = ["restarting", "failed", "stopped"].includes(change.state);
  return isConsequence && end.role === change.role && Math.abs(end.time - change.time) < TOGETHER;
}

function stateEntry(event, before) {
  const remarks =
    event.state === "ready"
      ? [event.pid && `pid ${event.pid}`, before && `after ${duration(event.time - before.time)}`]
      : [];
  const tone = ["starting", "stopping", "restarting"].includes(event.state)
    ? "muted"
    : stateTone(event.state);
  return entry(
    event,
    tone,
    STATES[event.state] ?? stateName(event.state),
    remarks.filter(Boolean).join(", "),
  );
}

/** In a run of equal failures, only the latest shows its evidence. */
function endEntry(event, title, next) {
  const isRepeated = JSON.stringify(event.failure) === JSON.stringify(next?.failure);
  const body = isRepeated
    ? h("p.muted", "The same as above.")
    : [h("p", capital(event.failure.cause)), evidence(event.failure)];
  return entry(event, "bad", title, plan(event), body);
}

function endName({ failure }, before) {
  if (before?.state !== "ready") return before ? "Failed to start" : "Ended";
  if (failure.exit_status === 0) return "Exited";
  return failure.signal || failure.exit_status ? "Crashed" : "Ended";
}

function plan({ retry_in: wait, gave_up: hasGivenUp }) {
  if (wait == null) return "not restarted";
  return `${hasGivenUp ? "too many failures; " : ""}${wait ? `next start after ${duration(wait)}` : "restarted at once"}`;
}

function entry(event, tone, title, remark, body) {
  const head =
    title &&
    h(
      "p",
      h("strong", title),
      event.role && h("span.badge.muted", event.role),
      remark && h("span.muted", remark),
    );
  const element = h(`li.${tone}`, h("time.muted", clock(event.time)), h("div", head, body));
  return { key: `${event.time} ${element.textContent}`, element };
}
