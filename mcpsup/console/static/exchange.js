// One request of the traffic with its answer, and sending it again.

import { get } from "./api.js";
import { fill, h, named } from "./dom.js";
import { argumentsEditor } from "./editor.js";
import { Invalid } from "./form.js";
import { capital, clock, duration } from "./format.js";
import { instanceName } from "./health.js";
import { parse } from "./json.js";
import { contentView, excerpt } from "./result.js";
import { sender } from "./sender.js";
import { button, empty, loading, notice, serverLink } from "./widgets.js";

export const STATUSES = {
  ok: ["good", "OK"],
  error: ["bad", "Error"],
  pending: ["calm", "Waiting"],
  cancelled: ["warn", "Cancelled"],
  unanswered: ["warn", "No answer"],
  notification: ["muted", "Notice"],
};
const MASK = "[redacted]";

export function exchangeView({ id }) {
  const [head, again, messages] = [h("div"), h("div"), h("div", loading())];

  function show(exchange) {
    const { request, answer, result, status } = exchange;
    const [tone, word] = STATUSES[status];
    function open() {
      if (!again.firstChild) fill(again, resender(exchange));
      again.querySelector("textarea, input").focus();
    }
    const remarks = [
      h("a", { href: serverLink(exchange.instance, exchange.server) }, named(exchange.server)),
      exchange.host && h("bdi", instanceName(exchange.host)),
      exchange.target && named(exchange.method),
      clock(exchange.time),
      exchange.duration != null && duration(exchange.duration),
    ];
    fill(
      head,
      h(
        "header",
        h("h2", h("code", named(exchange.target || exchange.method || "An answer"))),
        h(`span.badge.${tone}`, word),
        exchange.again && h("div.actions", button("Edit and send again", open)),
      ),
      h(
        "p.muted.remarks",
        remarks.map((one) => one && h("span", one)),
      ),
    );
    const part = (title, ...body) =>
      h("section", { "aria-label": title }, h("div.subhead", h("h3", title)), body);
    const missing = {
      pending: "It has not come yet.",
      cancelled: "The request was cancelled.",
      unanswered: `None came: ${exchange.cause}`,
    };
    const hasMedia = result?.blocks.some((block) => block.url);
    fill(
      messages,
      part(
        status === "notification" ? "Notification" : "Request",
        request ? excerpt(request) : h("p.muted", "It was sent before the trace began."),
      ),
      request?.is_cut &&
        !exchange.again &&
        h("p.muted.cut", "It was too long to keep whole, so it cannot be sent again."),
      hasMedia && part("Content", contentView(result)),
      status !== "notification" && part("Answer", answer ? excerpt(answer) : h("p.muted", missing[status])),
    );
  }

  const load = () =>
    get(`traffic/${id}`).then(show, (error) =>
      fill(messages, empty("It cannot be shown", capital(error.message))),
    );
  load();
  return { element: h("div", head, again, messages), load };
}

function resender({ instance, server, method, again }) {
  const uri =
    method === "resources/read" &&
    h("input", { "aria-label": "URI", value: again.target, spellcheck: "false" });
  const editor = !uri && argumentsEditor(null, parse(again.arguments));
  const hasMask = (again.target + again.arguments).includes(MASK);
  const warning =
    hasMask &&
    notice(
      "warn",
      "Secrets in this request are masked",
      h("p", "Put the real value in place of each ", h("code", MASK), "."),
    );
  function read() {
    const request = {
      method,
      target: uri ? uri.value : again.target,
      arguments: uri ? "{}" : editor.read(),
      is_from_trace: true,
    };
    if ((request.target + request.arguments).includes(MASK))
      throw new Invalid(null, `${MASK} is still in it.`);
    return request;
  }
  return h("div.again", sender({ instance, server }, "Send", [warning, uri || editor.element], read));
}
