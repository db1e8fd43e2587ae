// One tool, resource or prompt: its definition, and the form that uses it.

import { argumentsEditor } from "./editor.js";
import { h, named } from "./dom.js";
import { bytes, tokens } from "./format.js";
import { isObject, parse, stringify } from "./json.js";
import { excerpt } from "./result.js";
import { sender } from "./sender.js";
import { expand, variables } from "./uri_template.js";
import { folded, notice } from "./widgets.js";

const MAX_DEFINITION = 1e6; // characters. Of a larger one no form is made
const MAX_SHOWN = 1e5;
const MAX_DESCRIPTION = 2e4;

function stringsSchema(fields) {
  const properties = Object.fromEntries(
    fields.map(({ name, description }) => [name, { type: "string", description }]),
  );
  return {
    type: "object",
    properties,
    required: fields.filter((one) => one.required).map((one) => one.name),
  };
}

// For each kind: the form's schema, its button, and the request for what was entered.
const USES = {
  tools: (key, definition) => ({
    schema: definition.inputSchema,
    verb: "Call",
    request: (text) => ({ method: "tools/call", target: key, arguments: text }),
  }),
  prompts: (key, definition) => ({
    schema: stringsSchema(Array.isArray(definition.arguments) ? definition.arguments.filter(isObject) : []),
    verb: "Get",
    request: (text) => ({ method: "prompts/get", target: key, arguments: text }),
  }),
  resources: (key) => ({ verb: "Read", request: () => ({ method: "resources/read", target: key }) }),
  resourceTemplates: (key) => ({
    schema: stringsSchema(variables(key)),
    verb: "Read",
    request: (text) => ({ method: "resources/read", target: expand(key, parse(text)) }),
  }),
};

export function itemView(place, server, { kind, key }, listed) {
  const { text, exposed, is_filtered: isFiltered, is_withheld: isWithheld } = listed;
  const definition = text.length <= MAX_DEFINITION ? parse(text) : {};
  const { schema, verb, request } = USES[kind](key, definition);
  const editor = kind === "resources" ? null : argumentsEditor(schema);
  const whole = text.length <= MAX_SHOWN ? stringify(definition) : text;
  const size = new Blob([text]).size;
  const title = definition.title ?? (definition.name !== key && definition.name);
  const remarks = [
    title && named(title),
    definition.mimeType && named(definition.mimeType),
    exposed && exposed !== key && ["Hosts see it as ", h("code", named(exposed))],
  ];
  return [
    h("header", h("h2", h("code", named(key))), kind === "tools" && hints(definition.annotations ?? {})),
    h(
      "p.muted.remarks",
      remarks.map((one) => one && h("span", one)),
    ),
    typeof definition.description === "string" &&
      h("p.lines.description", definition.description.slice(0, MAX_DESCRIPTION)),
    folded(
      `Definition: ${bytes(size)}, ${tokens(size)}`,
      excerpt({ text: whole.slice(0, MAX_SHOWN), size, is_cut: whole.length > MAX_SHOWN }),
    ),
    isFiltered &&
      notice(
        "muted",
        "Hosts are not offered this tool",
        h("p", `${isWithheld ? "The lock file withholds it" : "allowTools or denyTools leaves it out"}, so it cannot be called from here either.`),
      ),
    server.stateful &&
      !isFiltered &&
      notice(
        "muted",
        "This server is stateful",
        h("p", "Each call from here gets a fresh process, which has none of a host's state."),
      ),
    !isFiltered && sender(place, verb, editor?.element, () => request(editor?.read())),
  ];
}

function hints(annotations) {
  if (annotations.readOnlyHint === true) return h("span.badge.good", "read-only");
  return annotations.destructiveHint === true
    ? h("span.badge.bad", "destructive")
    : h("span.badge.warn", "may write");
}
