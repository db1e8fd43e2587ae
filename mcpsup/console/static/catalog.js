// A server's tools, resources or prompts: a list to search, beside the one that is chosen.

import { get, Refused } from "./api.js";
import { fill, h, keyed, named, redraw, set, write } from "./dom.js";
import { bytes, capital, count, matcher, number, sum, tokens } from "./format.js";
import { itemView } from "./item.js";
import { button, empty, loading, searchBox, segments, serverLink, split } from "./widgets.js";

const PAGE = 100; // items that are drawn at first, and for each "Show more"
const ADVICE = {
  tools: "See its definition, and call it.",
  resources: "Read it.",
  prompts: "Fill it in, and see its messages.",
};

/** `kinds` are the lists that the tab shows together. */
export function catalogTab(place, tab, kinds) {
  const noun = tab.slice(0, -1);
  const [list, cost, tail] = [h("ul.items"), h("p.muted.cost"), h("div")];
  const search = searchBox(`Search ${tab}`, () => draw((limit = PAGE)));
  const order = segments(
    "Order",
    [
      [false, "As listed"],
      [true, "Largest"],
    ],
    false,
    (value) => draw((bySize = value)),
  );
  const panes = split([list, tail], empty(`Choose a ${noun}`, ADVICE[tab]), () => choose(null));
  const content = h("div", h("div.toolbar", search, order, cost), panes.element);
  const element = h("div", loading());
  const showItems = keyed(list, (item) => `${item.kind} ${item.key}`, row);
  let [items, limit, bySize, largest] = [[], PAGE, false, 1];
  let [chosen, server, loaded] = [];

  const address = (item) =>
    serverLink(place.instance, place.server, { tab, ...(item && { kind: item.kind, key: item.key }) });

  const isChosen = (item) => item.kind === chosen?.kind && item.key === chosen?.key;

  function row(first) {
    const onclick = (event) => {
      if (event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      if (!isChosen(first)) choose(first); // or what was typed into its form would be lost
      panes.focus();
    };
    const link = h("a", { href: address(first), "data-item": true, onclick });
    function update(item) {
      set(link, "aria-current", isChosen(item) && "true");
      redraw(link, [item, largest], () => [
        h("span.label", h("code", named(item.key)), badge(item)),
        h("span.muted.size", bytes(item.size)),
        h("span.muted.about", (item.description || item.title).slice(0, 200)),
        h("meter", { value: item.size, max: largest, "aria-hidden": "true" }),
      ]);
    }
    return { element: h("li", link), update };
  }

  function badge(item) {
    if (item.is_withheld) return h("span.badge.warn", "withheld");
    if (item.is_filtered) return h("span.badge.muted", "filtered out");
    if (item.kind === "resourceTemplates") return h("span.badge.muted", "template");
    return item.kind === "tools" && item.read_only && h("span.badge.good", "read-only");
  }

  function draw() {
    const matches = matcher(search.value);
    // Those that match by their name come first.
    const byName = items.filter((item) => matches(item.key));
    const byText = items.filter(
      (item) => !matches(item.key) && matches(`${item.key} ${item.title} ${item.description}`),
    );
    const found = [...byName, ...byText];
    if (bySize) found.sort((one, other) => other.size - one.size);
    const size = sum(found.filter((item) => !item.is_filtered).map((item) => item.size));
    const many = `${found.length < items.length ? `${number(found.length)} of ` : ""}${count(items.length, noun)}`;
    write(cost, size ? `${many} · ${bytes(size)} of definitions, ${tokens(size)}` : many);
    showItems(found.slice(0, limit));
    redraw(tail, [found.length, limit], () => {
      if (found.length > limit)
        return button(
          `Show more (${number(found.length - limit)} left)`,
          () => draw((limit += 5 * PAGE)),
          "quiet.more",
        );
      return !found.length && empty(`No ${noun} matches`);
    });
  }

  async function choose(item) {
    chosen = item;
    history.replaceState(null, "", address(item));
    draw();
    if (!item) return;
    panes.open(loading());
    const view = await get("catalog", { ...place, kind: item.kind, key: item.key })
      .then((definition) => itemView(place, server, item, definition))
      .catch((error) =>
        empty(
          "It cannot be shown",
          capital(error.message),
          button("Try again", () => choose(item)),
        ),
      );
    if (chosen === item) panes.open(view);
  }

  async function load(version) {
    const wasWithheld = items.find(isChosen)?.is_withheld;
    try {
      const lists = await Promise.all(kinds.map((kind) => get("catalog", { ...place, kind })));
      if (version !== loaded) return;
      items = lists.flatMap((answer, at) => answer.items.map((item) => ({ ...item, kind: kinds[at] })));
    } catch (error) {
      if (!(error instanceof Refused)) throw error;
      loaded = null; // the next report tries again
      return;
    }
    largest = items.reduce((most, item) => Math.max(most, item.size), 1);
    draw();
    if (wasWithheld && items.find(isChosen)?.is_withheld === false) choose(chosen);
    const hasListed = ["ready", "idle"].includes(server.state);
    const nothing = hasListed
      ? empty(`It offers no ${tab}`)
      : empty(`No ${tab} are known`, "They are listed once the server has started.");
    if (element.firstChild !== content || !items.length) fill(element, items.length ? content : nothing);
  }

  function update(report) {
    server = report.server;
    const version = JSON.stringify([server.listed, server.counts, server.state]);
    if (version !== loaded) load((loaded = version));
  }

  function enter(signal, params) {
    if (params.has("key")) choose({ kind: params.get("kind"), key: params.get("key") });
  }
  return { element, update, enter };
}
