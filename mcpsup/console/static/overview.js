// The overview: whether anything is wrong, and then each instance with its servers.

import { get, poll } from "./api.js";
import { plot } from "./charts.js";
import { fill, h, keyed, named, redraw, set, spelled, svg, write } from "./dom.js";
import { age, bytes, count, duration, matcher, NONE, number, sum } from "./format.js";
import { hostName, stateName, stateTone, verdict } from "./health.js";
import { showInTab } from "./shell.js";
import { empty, loading, searchBox, serverLink, span, spanChooser } from "./widgets.js";

const PROBLEMS_LISTED = 6;
const SIGNS = {
  good: "M7 12.5l3.5 3.5 6.5-7.5",
  muted: "M8 12h8",
  warn: "M12 7v6m0 4h0",
  bad: "M12 7v6m0 4h0",
};
const MEASURES = ["calls", "latency", "memory"];

// Only rows in view have their plots drawn, which keeps hundreds of servers quick.
const onViewChange = new WeakMap();
const viewport = new IntersectionObserver((entries) =>
  entries.forEach((one) => onViewChange.get(one.target)(one.isIntersecting)),
);

export function overviewPage(signal) {
  const summary = summaryCard();
  const [cards, unmatched] = [h("div"), h("div")];
  const showCards = keyed(cards, (instance) => instance.id, instanceCard);
  const search = searchBox("Filter servers", draw);
  const content = h(
    "div",
    summary.element,
    h(
      "div.toolbar",
      search,
      spanChooser(() => refresh()),
    ),
    cards,
    unmatched,
  );
  const nothing = empty(
    "No mcpsup is running",
    "Instances appear here as soon as they start: a host's sidecar, a shared daemon, or one on a port.",
    h("code", "mcpsup serve -c mcp.json --listen 8000"),
  );
  const element = h("div", loading());
  let report;

  function draw() {
    const judged = verdict(report);
    const matches = matcher(search.value);
    const shown = report.instances.flatMap((instance) => {
      const servers = instance.servers.filter((one) =>
        matches(`${one.name} ${stateName(one.state)} ${hostName(instance)}`),
      );
      return servers.length || !search.value ? { ...instance, servers } : [];
    });
    showInTab(judged);
    summary.update(judged, report.instances);
    showCards(shown, report.now);
    redraw(unmatched, !shown.length, () => !shown.length && empty("No server matches"));
    const wanted = report.instances.length ? content : nothing;
    if (element.firstChild !== wanted) fill(element, wanted);
  }

  const refresh = poll(signal, {
    ask: () => get("overview", { span: span.seconds }),
    show: (latest) => draw((report = latest)),
  });
  return { element, title: "Overview" };
}

function summaryCard() {
  const [sign, title, states, list] = [
    svg("path"),
    h("h1", { "aria-live": "polite" }),
    h("p.muted"),
    h("ul.problems"),
  ];
  const figures = ["Calls", "Unanswered", "Restarts", "Memory"].map((label) => [h("dt", label), h("dd")]);
  const more = h("p.muted.more");
  const icon = svg(
    "svg.sign",
    { viewBox: "0 0 24 24", "aria-hidden": "true" },
    svg("circle", { cx: 12, cy: 12, r: 12 }),
    sign,
  );
  const element = h(
    "section",
    h(
      "header",
      icon,
      h("div", title, states),
      h(
        "dl",
        figures.map((pair) => h("div", pair)),
      ),
    ),
    list,
    more,
  );
  const showProblems = keyed(list, (one) => `${one.instance.id} ${one.server?.name}`, problemRow);

  function update(judged, instances) {
    const servers = instances.flatMap((one) => one.servers);
    const byState = new Map();
    for (const one of instances) {
      for (const { state } of one.servers) {
        const name = one.is_silent ? "unknown" : stateName(state).toLowerCase();
        byState.set(name, (byState.get(name) ?? 0) + 1);
      }
    }
    const tally = [...byState]
      .sort((one, other) => other[1] - one[1])
      .map(([name, many]) => `${number(many)} ${name}`);
    const total = (key) => sum(servers.map((one) => one[key]));
    set(element, "class", `card summary ${judged.tone}`);
    set(sign, "d", SIGNS[judged.tone]);
    write(title, judged.title);
    write(
      states,
      [`${count(servers.length, "server")} in ${count(instances.length, "instance")}`, tally.join(", ")]
        .filter(Boolean)
        .join(": "),
    );
    [
      number(total("calls")),
      number(total("failed_calls")),
      number(total("restarts")),
      bytes(total("memory")),
    ].forEach((text, at) => write(figures[at][1], text));
    showProblems(judged.problems.slice(0, PROBLEMS_LISTED));
    write(
      more,
      judged.problems.length > PROBLEMS_LISTED
        ? `and ${number(judged.problems.length - PROBLEMS_LISTED)} more`
        : "",
    );
  }
  return { element, update };
}

function problemRow({ instance, server }) {
  const [subject, text, where] = [h("strong"), h("span.why"), h("span.muted.where")];
  const row = h(
    server ? "a" : "div",
    { href: server && serverLink(instance.id, server.name) },
    subject,
    text,
    where,
  );
  function update(problem) {
    set(subject, "class", `state ${problem.tone}`);
    redraw(subject, hostName(problem.instance), () =>
      server ? named(server.name) : h("bdi", hostName(problem.instance)),
    );
    write(text, problem.text);
    write(where, server ? hostName(problem.instance) : `pid ${instance.pid}`);
  }
  return { element: h("li", row), update };
}

function instanceCard({ id }) {
  const [host, mode, place, since, remark, rows] = [
    h("bdi"),
    h("span.badge"),
    h("bdi"),
    h("span.muted.since"),
    h("div"),
    h("tbody"),
  ];
  const heads = [
    ["Server", "name"],
    ["State", "condition"],
    ["Calls", "measure"],
    ["Latency", "measure.latency"],
    ["Memory", "measure.memory"],
    ["Restarts", "number.extra"],
    ["Up", "number.extra"],
  ];
  const table = h(
    "table.servers",
    h(
      "thead",
      h(
        "tr",
        heads.map(([label, kind]) => h(`th.${kind}`, { scope: "col" }, h("span", label))),
      ),
    ),
    rows,
  );
  const element = h(
    "section",
    h("header", h("h2", host), mode, h("code.muted.place", place), since),
    remark,
    table,
  );
  const showRows = keyed(
    rows,
    (server) => server.name,
    (server) => serverRow(id, server.name),
  );

  function update(instance, now) {
    const { is_silent: isSilent, is_loading: isLoading, problem, servers } = instance;
    set(element, "class", `card instance${isSilent ? " silent" : ""}`);
    write(host, hostName(instance));
    write(mode, isSilent ? "Not answering" : (instance.mode ?? "starting"));
    set(mode, "class", `badge ${isSilent ? "bad" : "muted"}`);
    write(place, spelled(instance.config ?? ""));
    set(place, "title", instance.folder && spelled(`${instance.config}, in ${instance.folder}`));
    write(since, `pid ${instance.pid}${instance.started ? ` · up ${age(now - instance.started)}` : ""}`);
    table.hidden = !servers.length;
    redraw(remark, [isSilent, isLoading, problem, !servers.length], () => {
      if (problem)
        return empty(
          "It cannot be shown",
          `It runs mcpsup ${instance.version}. If that is from before an upgrade, restart it.`,
        );
      if (isLoading) return isSilent ? empty("It has not answered yet", "It may be suspended.") : loading();
      return !servers.length && empty("Its config has no servers");
    });
    showRows(servers);
  }
  return { element, update };
}

function serverRow(instance, name) {
  const link = h(
    "a",
    { href: serverLink(instance, name), "data-item": true, title: spelled(name) },
    named(name),
  );
  const [state, busy, restarts, uptime] = [
    h("span"),
    h("span.muted.busy"),
    h("td.number.extra"),
    h("td.number.extra.muted"),
  ];
  const figures = MEASURES.map(() => h("span"));
  const cells = MEASURES.map((measure, at) => h(`td.measure.${measure}`, h("div", figures[at])));
  let [plots, series, isInView] = [];
  const onclick = (event) => !link.contains(event.target) && getSelection().isCollapsed && link.click();

  function update(server) {
    set(state, "class", `state ${stateTone(server.state)}`);
    write(state, stateName(server.state));
    const [many, doing] = server.running ? [server.running, "running"] : [server.waiting, "waiting"];
    write(busy, many ? `${number(many)} ${doing}` : "");
    write(figures[0], server.calls ? number(server.calls) : NONE);
    write(figures[1], duration(server.latency));
    write(figures[2], bytes(server.memory));
    series = server.series || null;
    drawPlots();
    write(restarts, server.restarts ? number(server.restarts) : NONE);
    write(uptime, server.uptime == null ? NONE : age(server.uptime));
  }

  function drawPlots() {
    if (!isInView) return;
    plots ??= MEASURES.map((measure, at) => {
      const made = plot(measure);
      figures[at].after(made.element);
      return made;
    });
    plots.forEach((one) => one.update(series));
  }

  const heading = h("th.name", { scope: "row" }, link);
  const element = h("tr", { onclick }, heading, h("td.condition", state, busy), cells, restarts, uptime);
  onViewChange.set(element, (isNow) => drawPlots((isInView = isNow)));
  viewport.observe(element);
  return { element, update };
}
