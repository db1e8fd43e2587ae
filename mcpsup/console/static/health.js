// Judging whether anything is wrong, and naming states and instances.

import { spelled } from "./dom.js";
import { age, capital, count, sum } from "./format.js";

const LATELY = 300; // seconds

const TONES = {
  ready: "good",
  idle: "calm",
  failed: "bad",
  needs_auth: "bad",
  stopped: "muted",
  disabled: "muted",
};

export const stateTone = (state) => TONES[state] ?? "warn";
export const stateName = (state) => (state === "needs_auth" ? "Needs login" : capital(state));

/** What is wrong with a server, as `{tone, text}`: "bad" if it is down, or else "warn". Or null. */
export function trouble(server, now) {
  const { state, cause, series } = server;
  const hasJustEnded = server.last_end > now - LATELY;
  if (state === "failed") return { tone: "bad", text: capital(cause ?? "it has failed") };
  if (state === "needs_auth") return { tone: "bad", text: "It needs a login" };
  if (state === "restarting" && hasJustEnded)
    return { tone: "bad", text: `${capital(cause ?? "it ended")}. Restarting` };
  if (state === "untrusted") return { tone: "warn", text: "Its config is not trusted. Run: mcpsup trust" };
  if (server.is_withholding)
    return { tone: "warn", text: "The lock file withholds some of its definitions" };
  if (server.is_outdated) return { tone: "warn", text: "Its replacement failed, so the old process serves" };
  if (server.fallback) return { tone: "warn", text: "Its newest release fails, so an older one runs" };
  if (hasJustEnded && cause && state !== "stopped") {
    return { tone: "warn", text: `${capital(cause)}, ${age(now - server.last_end)} ago`, isOver: true };
  }
  const failed = series ? sum(series.failed_calls.slice(-Math.ceil(LATELY / series.step))) : 0;
  return failed
    ? { tone: "warn", text: `${count(failed, "call")} got no answer lately`, isOver: true }
    : null;
}

/** The answer to "is anything wrong?", with the `problems` behind it, the worst first. */
export function verdict({ instances, now }) {
  const problems = [];
  for (const instance of instances) {
    if (instance.is_silent)
      problems.push({ instance, tone: "bad", text: "It does not answer. It may be suspended" });
    else if (instance.problem) problems.push({ instance, tone: "warn", text: capital(instance.problem) });
    for (const server of instance.is_silent ? [] : instance.servers) {
      const found = trouble(server, now);
      if (found) problems.push({ instance, server, ...found });
    }
  }
  problems.sort((one, other) => (other.tone === "bad") - (one.tone === "bad"));
  const bad = problems.filter((one) => one.tone === "bad");
  const subjects = (some) =>
    [
      ["server", some.filter((one) => one.server)],
      ["instance", some.filter((one) => !one.server)],
    ]
      .flatMap(([noun, those]) => (those.length ? count(those.length, noun) : []))
      .join(" and ");
  if (bad.length) {
    return {
      tone: "bad",
      title: `${subjects(bad)} ${bad.length === 1 ? "needs" : "need"} attention`,
      problems,
      down: bad.length,
    };
  }
  if (problems.length) {
    const isOver = problems.every((one) => one.isOver);
    const title = isOver
      ? `${subjects(problems)} had trouble lately`
      : `Have a look at ${subjects(problems)}`;
    return { tone: "warn", title, problems };
  }
  const starting = instances
    .flatMap((one) => one.servers)
    .filter((one) => ["starting", "restarting"].includes(one.state));
  if (starting.length)
    return { tone: "muted", title: `Starting ${count(starting.length, "server")}`, problems };
  if (instances.some((one) => one.is_loading)) return { tone: "muted", title: "Asking…", problems };
  return instances.length
    ? { tone: "good", title: "All is well", problems }
    : { tone: "muted", title: "Nothing runs", problems };
}

/** An instance is known by its host. */
export function hostName(instance) {
  if (!instance.mode) return `mcpsup ${instance.pid}`;
  const hosts = [...new Set(instance.client ? [instance.client] : instance.hosts)];
  if (hosts.length)
    return hosts.map((name) => (name === "unknown" ? "Unnamed host" : spelled(name))).join(", ");
  if (instance.mode === "shared") return "Daemon";
  return instance.port ? `HTTP on port ${instance.port}` : "HTTP";
}

/** One host can have several instances, and they may have servers of the same name. */
export const instanceName = (instance) =>
  instance.mode ? `${hostName(instance)}, pid ${instance.pid}` : hostName(instance);
