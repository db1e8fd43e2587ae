// The fields of a form that is made from a schema.
//
// A field has an `element`, perhaps an `input` for its label, and `read`. That gives its value,
// or undefined if it is left out, or throws `Invalid`.

import { fill, h, named, plain, spelled } from "./dom.js";
import { Digits, isObject, NUMBER, oneLine, parse, same, stringify } from "./json.js";
import { isRequired, SchemaReader } from "./schema.js";
import { button } from "./widgets.js";

const MAX_FIELDS = 300; // in one form, and
const MAX_DEPTH = 8; // within each other. The rest is entered as JSON

let ids = 0;

/** What was entered cannot be sent. */
export class Invalid extends Error {
  constructor(input, message) {
    super(message);
    this.input = input;
  }
}

/** The field for a whole schema, or null if it is not an object with few enough known members. */
export function schemaForm(schema, value) {
  const context = { reader: new SchemaReader(schema), fields: 0 };
  const shape = context.reader.shape(schema);
  return shape.kind === "object" && fits(shape, context, 0) ? members(shape, value, context, 0) : null;
}

function fits(shape, context, depth) {
  const size = shape.kind === "object" ? Object.keys(shape.properties).length : 1;
  return depth < MAX_DEPTH && context.fields + size <= MAX_FIELDS;
}

function field(shape, value, context, depth, isNeeded) {
  const isNested = ["object", "array", "variants"].includes(shape.kind);
  const kind = isNested && !fits(shape, context, depth) ? "json" : shape.kind;
  const start = value === undefined && isNeeded ? shape.default : value;
  const made = FIELDS[kind](
    // Left empty it is sent as null, whatever its default, and its hint must say so.
    isNeeded && shape.isNullable ? { ...shape, default: null } : shape,
    start === null && isNeeded && shape.isNullable ? undefined : start,
    context,
    depth,
    isNeeded && !shape.isNullable,
  );
  function read(isStrict) {
    const entered = made.read(isStrict);
    if (entered !== undefined || !isNeeded) return entered;
    if (shape.isNullable) return null;
    const advice = kind === "string" ? " To send an empty string, switch to JSON." : "";
    if (isStrict) throw new Invalid(made.input, `This is required.${advice}`);
    return undefined;
  }
  return { ...made, read };
}

function hint(shape) {
  const example = Array.isArray(shape.examples) ? shape.examples[0] : undefined;
  const [word, value] = shape.default === undefined ? ["Such as", example] : ["Default:", shape.default];
  return value === undefined
    ? ""
    : `${word} ${spelled(typeof value === "string" && value ? value : oneLine(value))}`;
}

function textBox(selector, shape, value, attributes) {
  const input = h(selector, {
    placeholder: hint(shape),
    spellcheck: "false",
    autocomplete: "off",
    ...attributes,
  });
  input.value = value ?? "";
  return input;
}

function stringField(shape, value) {
  // A text box would hide control characters, and turn each CR LF into LF.
  if (typeof value === "string" && (value.includes("\r") || plain(value) !== value))
    return jsonField(shape, value);
  const onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.ctrlKey || event.metaKey || event.isComposing)
      return;
    event.preventDefault();
    input.form.requestSubmit();
  };
  const input = textBox("textarea", shape, typeof value === "string" ? value : "", { rows: 1, onkeydown });
  if (value === "") input.placeholder = "An empty string";
  return { element: input, input, read: () => (input.value || value === "" ? input.value : undefined) };
}

/** A text box, since a number box would round a long number. */
function numberField(shape, value) {
  const input = textBox("input", shape, value instanceof Digits ? value.text : "", { inputmode: "decimal" });
  function read() {
    const text = input.value.trim();
    if (!text) return undefined;
    if (!NUMBER.test(text)) throw new Invalid(input, "This must be a number.");
    if (shape.kind === "integer" && !/^-?\d+$/.test(text))
      throw new Invalid(input, "This must be a whole number.");
    return new Digits(text);
  }
  return { element: input, input, read };
}

function choiceField(shape, value, context, depth, isNeeded) {
  const options = shape.values.map((one) =>
    h("option", spelled(typeof one === "string" && one ? one : oneLine(one))),
  );
  const input = h("select", h("option", isNeeded ? "Choose…" : hint(shape) || "Not set"), options);
  input.selectedIndex =
    isNeeded && options.length === 1 ? 1 : shape.values.findIndex((one) => same(one, value)) + 1;
  return { element: input, input, read: () => shape.values[input.selectedIndex - 1] };
}

export function jsonField(shape, value) {
  const input = textBox("textarea.code", shape, value === undefined ? "" : stringify(value), { rows: 2 });
  function read() {
    try {
      return input.value.trim() ? parse(input.value) : undefined;
    } catch (error) {
      throw new Invalid(input, `This is not JSON: ${error.message}`);
    }
  }
  return { element: input, input, read };
}

function arrayField(shape, value, context, depth, isNeeded) {
  const items = new Set();
  const rows = h("div.rows");
  const itemShape = context.reader.shape(shape.items);
  function add(start) {
    context.fields += 1;
    const item = field(itemShape, start, context, depth + 1, true);
    item.input?.setAttribute("aria-label", "Item");
    const remove = () => {
      items.delete(item);
      row.remove();
      input.focus();
    };
    const row = h("div.row", item.element, button("Remove", remove, "quiet"));
    items.add(item);
    rows.append(row);
    return row;
  }
  const input = button(
    "Add an item",
    () => add().querySelector("input, textarea, select, button").focus(),
    "add",
  );
  if (Array.isArray(value) && value.length > MAX_FIELDS - context.fields) return jsonField(shape, value);
  if (Array.isArray(value)) value.forEach(add);
  function read(isStrict) {
    const values = [...items].map((item) => item.read(isStrict)).filter((one) => one !== undefined);
    return values.length || isNeeded || value?.length === 0 ? values : undefined;
  }
  return { element: h("div", rows, input), read };
}

/** One that may be left out is drawn only on request, so a schema can contain itself. */
function objectField(shape, value, context, depth, isNeeded) {
  const element = h("div");
  let inner;
  function show(isPresent) {
    inner = isPresent ? members(shape, value, context, depth + 1) : null;
    const toggle = () => {
      show(!isPresent);
      element.querySelector("input, textarea, select, button").focus();
    };
    fill(
      element,
      inner && h("div.nested", inner.element),
      !isNeeded && button(isPresent ? "Leave out" : "Set", toggle, "add"),
    );
  }
  show(isNeeded || isObject(value));
  return { element, read: (isStrict) => inner?.read(isStrict) };
}

function members(shape, value, context, depth) {
  const entries = Object.entries(shape.properties);
  context.fields += entries.length;
  const fields = entries.map(([name, schema]) => {
    const own = context.reader.shape(schema);
    const start = isObject(value) && Object.hasOwn(value, name) ? value[name] : undefined;
    const made = field(own, start, context, depth, isRequired(shape, name));
    return { name, read: made.read, element: labelled(name, own, made, isRequired(shape, name)) };
  });
  const read = (isStrict) =>
    Object.fromEntries(
      fields.map((one) => [one.name, one.read(isStrict)]).filter(([, one]) => one !== undefined),
    );
  return {
    element: h(
      "div.fields",
      fields.map((one) => one.element),
    ),
    read,
  };
}

function variantsField(shape, value, context, depth, isNeeded) {
  const slot = h("div");
  const names = shape.options.map((one, at) =>
    h("option", `${at + 1}. ${spelled(typeof one.title === "string" ? one.title : typeName(one))}`),
  );
  const input = h(
    "select",
    { onchange: () => show() },
    !isNeeded && h("option", hint(shape) || "Not set"),
    names,
  );
  const offset = isNeeded ? 0 : 1;
  let inner;
  function show(start) {
    const option = shape.options[input.selectedIndex - offset];
    inner = option && field(option, start, context, depth + 1, true);
    inner?.input?.setAttribute("aria-label", "Value");
    fill(slot, inner?.element);
  }
  const kinds = Array.isArray(value)
    ? ["array"]
    : value instanceof Digits
      ? ["number", "integer"]
      : [typeof value];
  const suits = (one) =>
    one.values ? one.values.some((known) => same(known, value)) : kinds.includes(one.kind);
  if (value !== undefined) input.selectedIndex = Math.max(0, shape.options.findIndex(suits)) + offset;
  show(value);
  return { element: h("div.rows", input, slot), input, read: (isStrict) => inner?.read(isStrict) };
}

const FIELDS = {
  string: stringField,
  number: numberField,
  integer: numberField,
  choice: choiceField,
  array: arrayField,
  object: objectField,
  variants: variantsField,
  json: jsonField,
};

function typeName(shape) {
  if (shape.kind === "choice")
    return shape.values.every((one) => typeof one === "boolean") ? "boolean" : "choice";
  return { variants: "one of several", json: "JSON" }[shape.kind] ?? shape.kind;
}

function labelled(name, shape, { element, input }, isNeeded) {
  const id = `field-${++ids}`;
  const bounds = [
    ["from", shape.minimum],
    ["to", shape.maximum],
  ].flatMap(([word, bound]) => (bound instanceof Digits ? `${word} ${bound}` : []));
  const type = [typeName(shape), typeof shape.format === "string" && `(${shape.format})`, ...bounds]
    .filter(Boolean)
    .join(" ");
  const about =
    typeof shape.description === "string" &&
    h("p.muted.lines", { id: `${id}-about` }, shape.description.slice(0, 2000));
  if (input) Object.assign(input, { id, ariaRequired: isNeeded });
  if (input && about) input.setAttribute("aria-describedby", about.id);
  const head = h(
    "div.head",
    h("label", { for: input && id, id: `${id}-label` }, named(name)),
    h("span.muted", spelled(type)),
    isNeeded && h("span.needed", "required"),
  );
  return h(
    "div.field",
    { role: !input && "group", "aria-labelledby": !input && `${id}-label` },
    head,
    about,
    element,
  );
}
