// A server's page: its state, what can be done to it, and a tab for each thing to look at.

import { activityTab } from "./activity.js";
import { cancelJob, get, poll, runJob } from "./api.js";
import { catalogTab } from "./catalog.js";
import { fill, h, named, redraw, set, spelled, write } from "./dom.js";
import { capital, number } from "./format.js";
import { instanceName, stateName, stateTone } from "./health.js";
import { lockNotice } from "./lock.js";
import { logsTab } from "./logs.js";
import { evidence } from "./timeline.js";
import { trafficTab } from "./traffic.js";
import { button, carefulButton, empty, loading, notice, serverLink, span } from "./widgets.js";

// Each gives an `element`. It may have `update` for each report, and `enter` for when it is shown.
const TABS = new Map([
  ["activity", activityTab],
  ["tools", (place) => catalogTab(place, "tools", ["tools"])],
  ["resources", (place) => catalogTab(place, "resources", ["resources", "resourceTemplates"])],
  ["prompts", (place) => catalogTab(place, "prompts", ["prompts"])],
  ["traffic", trafficTab],
  ["logs", logsTab],
]);
const DOING = { start: "Starting", stop: "Stopping", restart: "Restarting", login: "Logging in" };

export function serverPage(signal, params) {
  const place = { instance: params.get("instance") ?? "", server: params.get("name") ?? "" };
  const [host, state, problem, panel] = [h("bdi"), h("span"), h("div"), h("div.panel")];
  const controls = commandControls(place, () => refresh());
  const lock = lockNotice(place, () => refresh());
  const links = new Map(
    [...TABS.keys()].map((tab) => [
      tab,
      h("a", { href: serverLink(place.instance, place.server, { tab }) }, capital(tab), h("span.count")),
    ]),
  );
  const content = h(
    "div",
    controls.status,
    problem,
    lock.element,
    h("nav.tabs", { "aria-label": "About this server" }, [...links.values()]),
    panel,
  );
  const [body, absence] = [h("div", loading()), h("div")];
  const crumbs = h("p.crumbs", h("a", { href: "#/" }, "Overview"), host);
  const element = h(
    "div",
    crumbs,
    h("header.title", h("h1", named(place.server)), state, controls.buttons),
    absence,
    body,
  );
  const tabs = new Map(); // they are kept, so that a half-filled form survives a look at the logs
  let [report, shown, leaving, wanted] = [];

  function showTab() {
    const name = TABS.has(wanted.get("tab")) ? wanted.get("tab") : "activity";
    if (!tabs.has(name)) tabs.set(name, TABS.get(name)(place, refresh));
    leaving?.abort();
    leaving = new AbortController();
    shown = tabs.get(name);
    for (const [tab, link] of links) set(link, "aria-current", tab === name && "page");
    fill(panel, shown.element);
    shown.update?.(report);
    shown.enter?.(leaving.signal, wanted);
  }

  function show(latest) {
    const { server, instance } = (report = latest);
    const { counts } = server;
    write(host, instanceName(instance));
    set(state, "class", `badge state ${stateTone(server.state)}`);
    write(state, stateName(server.state));
    for (const [tab, many] of [
      ["tools", counts.tools],
      ["resources", counts.resources + counts.resourceTemplates],
      ["prompts", counts.prompts],
    ]) {
      write(links.get(tab).lastChild, many ? number(many) : "");
    }
    const failure = standingFailure(server);
    redraw(problem, failure, () => failure && notice("bad", capital(failure.cause), evidence(failure, 5)));
    redraw(absence, null, () => null);
    element.classList.remove("absent");
    controls.update(server);
    lock.update(server);
    if (body.firstChild !== content) fill(body, content);
    if (shown) shown.update?.(report);
    else showTab();
  }

  async function failed(error) {
    const { instances } = await get("overview").catch(() => ({ instances: [] }));
    const isSilent = error.status === 504;
    const others = isSilent
      ? []
      : instances.filter(
          (one) => one.id !== place.instance && one.servers.some(({ name }) => name === place.server),
        );
    const title = isSilent
      ? "Its mcpsup does not answer"
      : error.status === 410
        ? "Its mcpsup has ended"
        : "This server cannot be shown";
    const onward = others.map((one) =>
      h("a", { href: serverLink(one.id, place.server) }, "Open it in ", h("bdi", instanceName(one))),
    );
    const why = error.status !== 410 && capital(error.message);
    redraw(absence, [title, why, others.map((one) => one.id)], () =>
      report
        ? notice(
            "bad",
            title,
            [why, "What you see is out of date.", ...onward].map((one) => one && h("p", one)),
          )
        : empty(title, why, ...onward),
    );
    if (!report) fill(body);
    element.classList.add("absent");
    write(state, "");
    controls.update(null);
  }

  const refresh = poll(signal, { ask: () => get("server", { ...place, span: span.seconds }), show, failed });
  signal.addEventListener("abort", () => leaving?.abort());
  function navigate(params) {
    wanted = params;
    if (report) showTab();
  }
  return { element, title: spelled(place.server), navigate };
}

/** The failure that explains a server's present state, if there is one. */
function standingFailure({ state, last_failure: failure, is_outdated: isOutdated, fallback, timeline }) {
  if (state === "needs_auth") return failure && { ...failure, remedy: "Use “Log in” above." };
  const hasEnded =
    state === "restarting" && timeline.find((one) => one.failure || one.state === "ready")?.failure;
  return (state === "failed" || hasEnded || isOutdated || fallback) && failure;
}

/** The buttons for start, stop, restart and login, and a line on how the latest is going. */
function commandControls(place, refresh) {
  const status = h("div");
  const buttons = Object.fromEntries(
    Object.keys(DOING).map((one) => [
      one,
      carefulButton(one === "login" ? "Log in" : capital(one), () => run(one)),
    ]),
  );
  let latest = 0;

  async function run(command, now = false) {
    const turn = ++latest;
    const draw = (facts, content) => turn === latest && redraw(status, [turn, facts], content);
    draw(null, () => null);
    setTimeout(refresh, 150);
    const job = await runJob("command", { ...place, command, now }, ({ id, news }) => {
      if (news?.url) draw(news, () => loginNotice(news.url, id));
      else if (news)
        draw(news, () =>
          notice(
            "warn",
            capital(news.message.replace(`${place.server}: `, "")),
            h(
              "p",
              carefulButton(`${capital(command)} now`, () => run(command, true)),
            ),
          ),
        );
      else draw(command, () => notice("calm", `${DOING[command]}…`));
    });
    const dismiss = button("Dismiss", () => fill(status));
    draw(
      job,
      () =>
        job.failure &&
        !job.is_cancelled &&
        notice("bad", `${capital(command)} did not succeed`, h("p.lines", job.failure), h("p", dismiss)),
    );
    refresh();
  }

  function update(server) {
    const focused = Object.values(buttons).find((one) => one === document.activeElement);
    const isIn = (...states) => states.includes(server?.state);
    buttons.start.hidden = !isIn("stopped", "failed", "idle");
    buttons.restart.hidden = !isIn("ready", "starting", "restarting");
    buttons.stop.hidden = !server || isIn("stopped", "disabled", "untrusted");
    buttons.login.hidden = !server?.has_login || isIn("disabled", "untrusted");
    buttons.start.classList.toggle("primary", isIn("stopped", "failed"));
    buttons.login.classList.toggle("primary", isIn("needs_auth"));
    // Not to another button, which a second Enter would press.
    if (focused?.hidden) group.focus({ preventScroll: true });
  }
  const group = h("div.actions", { tabindex: -1 }, buttons.login, buttons.start, buttons.restart, buttons.stop);
  update(null);
  return { status, update, buttons: group };
}

/** The address comes from the server's metadata, so it is a link only if it is a web page's. */
function loginNotice(url, job) {
  const cancel = button("Cancel", () => cancelJob(job));
  if (!/^https?:\/\//i.test(url) || !URL.canParse(url))
    return notice("bad", "The login's address is not a web page", h("p", named(url)), h("p", cancel));
  const link = h(
    "a.button.primary",
    { href: url, target: "_blank", rel: "noopener noreferrer" },
    "Continue at ",
    named(new URL(url).host),
  );
  return notice("calm", "Finish the login in a new tab", h("p.actions", link, cancel));
}
