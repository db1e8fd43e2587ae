// Entering arguments: in a form where the schema allows one, and always as JSON.

import { fill, h, write } from "./dom.js";
import { Invalid, jsonField, schemaForm } from "./form.js";
import { isObject, same, stringify } from "./json.js";
import { hasFields } from "./schema.js";
import { segments } from "./widgets.js";

const ABOUT_MEMBERS = ["$ref", "allOf", "anyOf", "oneOf", "patternProperties", "additionalProperties"];

/** `read` gives the arguments as JSON text, or throws `Invalid`. */
export function argumentsEditor(schema, value) {
  const [slot, remark] = [h("div"), h("p.bad.invalid", { role: "alert" })];
  const takesNone = isObject(schema) && !hasFields(schema) && !ABOUT_MEMBERS.some((key) => schema[key]);
  const asForm = (start) =>
    takesNone ? { element: h("p.muted", "It takes none."), read: () => ({}) } : schemaForm(schema, start);
  const form = asForm(value);
  let [current, isForm] = [form ?? asJson(value ?? {}), Boolean(form)];

  /** The form takes over only if it would send the very same, so that no edit is lost. */
  function change(toForm) {
    write(remark, "");
    if (toForm === isForm) return true;
    try {
      const entered = current.read(false);
      const next = toForm ? asForm(entered) : asJson(entered);
      const held = next.read(false);
      if (!Object.entries(entered).every(([key, one]) => Object.hasOwn(held, key) && same(one, held[key]))) {
        throw new Invalid(null, "The form cannot hold these arguments, so they stay as JSON.");
      }
      [current, isForm] = [next, toForm];
    } catch (error) {
      if (!(error instanceof Invalid)) throw error;
      write(remark, error.message);
      return false;
    }
    fill(slot, current.element);
    return true;
  }

  const modes =
    form &&
    segments(
      "Enter them as",
      [
        [true, "Form"],
        [false, "JSON"],
      ],
      true,
      change,
    );
  const element = h(
    "div",
    h("div.subhead", h("h3", "Arguments"), modes),
    fill(slot, current.element),
    remark,
  );
  return { element, read: () => stringify(current.read(true)) };
}

function asJson(value) {
  const { element, input, read } = jsonField({}, value);
  input.setAttribute("aria-label", "Arguments as JSON");
  input.rows = Math.min(16, Math.max(4, input.value.split("\n").length));
  function readObject() {
    const entered = read() ?? {};
    if (!isObject(entered)) throw new Invalid(input, "The arguments must be a JSON object.");
    return entered;
  }
  return { element, read: readObject };
}
