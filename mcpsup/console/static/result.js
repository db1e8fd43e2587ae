// Showing an answer. The console has already cut it to what a page can draw at once.

import { getBlob } from "./api.js";
import { fill, h, named, write } from "./dom.js";
import { bytes, capital, duration } from "./format.js";
import { button, notice, segments } from "./widgets.js";

const MAX_COLOURED = 3e4; // characters
// A string, which may be a key, or a literal.
const TOKEN = /("[^"\\\n]*(?:\\.[^"\\\n]*)*"(?::|$)?|-?\d[\d.eE+-]*|true|false|null)/;

function coloured(text) {
  if (text.length > MAX_COLOURED) return text;
  const kindOf = (token) => (token.endsWith(":") ? "key" : token.startsWith('"') ? "string" : "literal");
  return text.split(TOKEN).map((part, at) => (at % 2 ? h(`span.json-${kindOf(part)}`, part) : part));
}

function copyButton(text) {
  const copy = button(
    "Copy",
    () =>
      navigator.clipboard.writeText(text).then(
        () => tell("Copied"),
        () => tell("Not allowed"),
      ),
    "copy",
  );
  function tell(word) {
    write(copy, word);
    setTimeout(() => write(copy, "Copy"), 1500);
  }
  return copy;
}

/** Some text, or the start of it. */
export function excerpt({ text, size, is_cut: isCut }, isJson = true) {
  const box =
    text &&
    h(
      "div.excerpt",
      h("pre.long", { tabindex: 0 }, isJson ? coloured(text) : text),
      !isCut && copyButton(text),
    );
  return [
    box,
    isCut && h("p.muted.cut", `This has ${bytes(size)}${text ? ", of which the start is shown" : ""}.`),
    !size && h("p.muted", "Empty text"),
  ];
}

const BLOCKS = {
  text: (block) => excerpt(block, false),
  image: (block) => h("img", { src: block.url, alt: "An image in the result" }),
  audio: (block) => h("audio", { src: block.url, controls: true }),
  link: (block) => h("p", "A link to a resource", block.name && [": ", named(block.name)]),
  binary: (block) => h("p.muted", `${bytes(block.size)} of data, which is not shown here.`),
};

function blockView(block) {
  const labels = [block.role, block.uri, block.mime_type, block.url && bytes(block.size)].filter(Boolean);
  return h(
    "div.block",
    labels.length &&
      h(
        "p.muted.remarks",
        labels.map((one) => h("span", named(one))),
      ),
    BLOCKS[block.kind](block),
  );
}

/** The content of a result. */
export function contentView({ blocks, has_more_blocks: hasMore, structured }) {
  return [
    blocks.map(blockView),
    hasMore && h("p.muted.cut", `Only the first ${blocks.length} blocks are shown.`),
    structured && h("div.block", h("p.muted.remarks", "Structured content"), excerpt(structured)),
    !blocks.length && !structured && h("p.muted", "It has no content."),
  ];
}

/** How a call from this page has ended. */
export function outcomeView({
  id,
  answer,
  failure,
  may_have_run: mayHaveRun,
  is_refusal: isRefusal,
  duration: took,
}) {
  if (!answer)
    return notice(
      "bad",
      mayHaveRun ? "No answer. It may have run" : "It did not run",
      h("p.lines", capital(failure)),
    );
  const body = h("div");
  const show = (asJson) => fill(body, asJson ? excerpt(answer.json) : contentView(answer));
  const [tone, word] = isRefusal
    ? ["bad", "Refused"]
    : answer.is_error
      ? ["bad", "Tool error"]
      : ["good", "OK"];
  const download = button(
    "Download",
    () => save(id).catch((error) => body.prepend(notice("warn", error.message))),
    "quiet",
  );
  show(isRefusal);
  return h(
    "section.result",
    { "aria-label": "Result" },
    h(
      "div.subhead",
      h("h3", "Result"),
      h(`span.badge.${tone}`, word),
      h("span.muted.grow", `${duration(took)} · ${bytes(answer.json.size)}`),
      download,
      !isRefusal &&
        segments(
          "Show it as",
          [
            [false, "Content"],
            [true, "JSON"],
          ],
          false,
          show,
        ),
    ),
    body,
  );
}

async function save(job) {
  const href = URL.createObjectURL(await getBlob(`jobs/${job}/answer`));
  h("a", { href, download: "result.json" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
