// Sending one request: the check of what was entered, the confirmation, progress, and the outcome.

import { cancelJob, runJob } from "./api.js";
import { fill, h, named, redraw } from "./dom.js";
import { Invalid } from "./form.js";
import { outcomeView } from "./result.js";
import { button, dialog } from "./widgets.js";

const MAX_CONFIRMED_SHOWN = 1e5;

/** A form around `fields`. `read` gives the request, or throws `Invalid`. */
export function sender(place, verb, fields, read) {
  const submit = h("button.primary", verb);
  const [progress, outcome] = [h("div.progress", { role: "status" }), h("div")];
  let isBusy = false;

  function showProgress({ id, news }) {
    const bar = h("progress", news?.total > 0 && { value: news.progress, max: news.total });
    const slot = progress.lastChild ?? progress.appendChild(h("span"));
    if (progress.childElementCount === 1) progress.prepend(button("Cancel", () => cancelJob(id)));
    redraw(slot, news, () => [bar, h("span.muted", news?.message || "Running")]);
  }

  async function send(request) {
    const run = (confirmed) => runJob("call", { ...place, ...request, confirmed }, showProgress);
    // The instance decides what needs a confirmation, by the tool as it is listed now.
    let job = await run(false);
    if (job.unconfirmed && !(await confirm(place, request))) return;
    if (job.unconfirmed) {
      fill(outcome);
      job = await run(true);
    }
    fill(outcome, outcomeView(job));
    outcome.querySelector(".subhead, .notice").scrollIntoView({ block: "nearest" });
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (isBusy) return;
    clearComplaint();
    submit.ariaDisabled = isBusy = true;
    try {
      await send(read());
    } catch (error) {
      if (!(error instanceof Invalid)) throw error;
      complain(error);
    } finally {
      submit.ariaDisabled = isBusy = false;
      fill(progress);
    }
  }

  function complain({ input, message }) {
    const complaint = h("p.bad.invalid.complaint", { role: "alert" }, message);
    (input ?? submit.parentNode).after(complaint);
    input?.setAttribute("aria-invalid", "true");
    input?.focus();
  }

  function clearComplaint() {
    form.querySelector(".complaint")?.remove();
    form.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
  }

  const onkeydown = (event) =>
    event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit();
  const form = h(
    "form",
    { novalidate: true, onsubmit, onkeydown, oninput: clearComplaint },
    fields,
    h("div.actions", submit, progress),
  );
  return h("div.sender", form, outcome);
}

function confirm(place, request) {
  const isLong = request.arguments.length > MAX_CONFIRMED_SHOWN;
  const body = [
    h(
      "p",
      "It is not marked read-only, so it may change something in ",
      h("strong", named(place.server)),
      ". It gets these arguments:",
    ),
    h("pre.long", { tabindex: 0 }, request.arguments.slice(0, MAX_CONFIRMED_SHOWN), isLong && "\n… and more"),
  ];
  return dialog(["Call ", h("code", named(request.target)), "?"], body, [
    ["", "Cancel"],
    ["yes", "Call it", "primary"],
  ]);
}
