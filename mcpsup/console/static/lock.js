// What the lock file withholds of a server: a notice, and a dialog with the difference to accept.

import { get, Refused, runJob } from "./api.js";
import { fill, h, named, redraw } from "./dom.js";
import { capital, count } from "./format.js";
import { carefulButton, dialog, notice } from "./widgets.js";

const TONES = { "+": "good", "-": "bad" };

export function lockNotice(place, refresh) {
  const [standing, outcome] = [h("div"), h("div")];
  const fail = (why) => fill(outcome, notice("bad", "Nothing was accepted", h("p.lines", capital(why))));

  async function review() {
    fill(outcome);
    try {
      const { changes } = await get("lock", place);
      if (!changes.length) fail("its running processes list nothing new. Restart it to see what it has.");
      else if ((await ask(changes)) === "accept") {
        const job = await runJob("lock/accept", { ...place, ids: changes.map(({ id }) => id) }, () => {});
        if (job.failure) fail(job.failure);
      }
    } catch (error) {
      if (!(error instanceof Refused)) throw error;
      fail(error.message);
    }
    refresh();
  }

  function update({ withheld_reason: reason }) {
    redraw(
      standing,
      reason,
      () =>
        reason &&
        notice(
          "warn",
          "The lock file withholds some of its definitions",
          h("p", capital(reason)),
          h("p", carefulButton("Review the difference", review)),
        ),
    );
  }
  return { element: h("div", standing, outcome), update };
}

function ask(changes) {
  const body = [
    h("p.muted", "Models will get what you accept. It is written to ", named(changes[0].file), "."),
    h("div.differences", { tabindex: 0 }, changes.map(difference)),
  ];
  return dialog(`Accept ${count(changes.length, "difference")}?`, body, [
    ["", "Cancel"],
    ["accept", "Accept", "primary"],
  ]);
}

/** The instance has already escaped every character that cannot be seen. */
function difference({ text }) {
  const [heading, ...lines] = text.split("\n");
  const rows = lines.map((line) => h(`li.${TONES[line[0]] ?? "muted"}`, line));
  return h("section", h("h3", heading), h("ul", { dir: "ltr" }, rows));
}
