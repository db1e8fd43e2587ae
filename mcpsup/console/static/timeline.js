// A server's starts, crashes and hangs, each with its evidence.

import { h, named } from "./dom.js";
import { capital, clock, count, duration } from "./format.js";
import { stateName, stateTone } from "./health.js";
import { empty, folded } from "./widgets.js";

const STDERR_SHOWN = 8; // lines. Earlier ones are folded
const TOGETHER = 0.1; // seconds, within which a change of state is part of a failure
const STATES = { idle: "Idle until it is called", failed: "Given up" };

/** The stderr, the calls in flight and the remedy of a failure. */
export function evidence(failure, linesShown = STDERR_SHOWN) {
  const [earlier, last] = [failure.stderr.slice(0, -linesShown), failure.stderr.slice(-linesShown)];
  const calls = (failure.calls ?? []).map((call) => h("li", h("code", named(call.tool ?? call.method)), h("span.muted", ` for ${duration(call.age)}`)));
  const part = (title, ...body) => h("div.evidence", h("h4", title), h("div", body));
  return [
    calls.length && part("In flight", h("ul", calls)),
    last.length && part("stderr", earlier.length && folded(count(earlier.length, "earlier line"), h("pre", earlier.join("\n"))), h("pre", last.join("\n"))),
    failure.stray_stdout.length && part("stdout", h("pre", failure.stray_stdout.join("\n"))),
    failure.remedy && part("Remedy", h("p", failure.remedy)),
  ];
}

/** `events` has the latest first. */
export function timeline(events) {
  const processes = new Map(); // by role: what each was last doing, and since when
  const ends = events.filter((one) => one.failure);
  const entries = [];
  let hasHung = false;
  for (const event of events.toReversed()) {
    const before = processes.get(event.role);
    if (event.event === "server_hung") hasHung = true;
    else if (event.failure) {
      entries.push(entry(event, "bad", hasHung ? "Hung" : endName(event, before), plan(event), [h("p", capital(event.failure.cause)), evidence(event.failure)]));
      processes.set(event.role, { state: "ended", time: event.time });
      hasHung = false;
    } else if (!event.state) {
      entries.push(entry(event, event.level === "info" ? "muted" : "warn", null, null, h("p", capital(event.message))));
    } else if (event.state === "ready" || !ends.some((end) => end.role === event.role && Math.abs(end.time - event.time) < TOGETHER && event.state !== "starting")) {
      const wait = event.state === "ready" && before && `after ${duration(event.time - before.time)}`;
      const remark = [event.state === "ready" && event.pid && `pid ${event.pid}`, wait].filter(Boolean).join(", ");
      const tone = ["starting", "stopping", "restarting"].includes(event.state) ? "muted" : stateTone(event.state);
      entries.push(entry(event, tone, STATES[event.state] ?? stateName(event.state), remark));
      processes.set(event.role, event);
    }
  }
  return entries.length ? h("ol.timeline", entries.reverse()) : empty("Nothing has happened yet");
}

function endName({ failure }, before) {
  if (before?.state !== "ready") return before ? "Failed to start" : "Ended";
  if (failure.exit_status === 0) return "Exited";
  return failure.signal || failure.exit_status ? "Crashed" : "Ended";
}

function plan({ retry_in: wait, gave_up: hasGivenUp }) {
  if (wait == null) return "not restarted";
  return `${hasGivenUp ? "given up, with another try" : "restarted"} ${wait ? `after ${duration(wait)}` : "at once"}`;
}

function entry(event, tone, title, remark, body) {
  const head = title && h("p", h("strong", title), event.role && h("span.badge.muted", event.role), remark && h("span.muted", remark));
  return h(`li.${tone}`, h("time.muted", clock(event.time)), h("div", head, body));
}
