// Reading a JSON Schema as far as a form needs it. Any part of it may be malformed, or endless.

import { isObject } from "./json.js";

const MAX_STEPS = 5000; // for one form. References can make a small schema stand for a huge one
const MAX_NESTING = 16;
const MAX_CHOICES = 500;

const list = (value) => (Array.isArray(value) ? value : []);

export class SchemaReader {
  #root;
  #steps = 0;

  constructor(root) {
    this.#root = root;
  }

  /**
   * What to draw for a schema: its keywords, with `isNullable` and a `kind`. That is "choice" with
   * `values`, "variants" with `options`, "string", "number", "integer", "array", "object" or "json".
   */
  shape(given, nesting = 0) {
    const { anyOf, oneOf, ...schema } = this.#flatten(given, nesting);
    if ("const" in schema) return { ...schema, kind: "choice", values: [schema.const] };
    if (list(schema.enum).length && schema.enum.length <= MAX_CHOICES)
      return { ...schema, kind: "choice", values: schema.enum };
    const types = list(schema.type).map((type) => ({ type }));
    const options = types.length ? types : schema.properties ? [] : list(anyOf ?? oneOf);
    if (options.length > MAX_CHOICES) return { ...schema, kind: "json" };
    if (options.length) return this.#union(schema, options, nesting);
    const type = schema.type ?? (schema.properties ? "object" : null);
    if (type === "boolean") return { ...schema, kind: "choice", values: [true, false] };
    const isPlain = ["string", "number", "integer"].includes(type);
    const isKnown =
      isPlain ||
      (type === "array" && isObject(schema.items) && !schema.prefixItems) ||
      (type === "object" && hasFields(schema));
    return { ...schema, kind: isKnown ? type : "json" };
  }

  #union(schema, options, nesting) {
    const { type, title, description, default: usual, ...shared } = schema;
    const own = Object.fromEntries(
      Object.entries({ title, description, default: usual }).filter(([, value]) => value !== undefined),
    );
    const inherited = { ...shared, ...(typeof type === "string" && { type }) };
    const all = options.map((option) => this.shape({ ...inherited, ...option }, nesting + 1));
    const shapes = all.filter((one) => one.type !== "null");
    const isNullable = shapes.length < all.length || shapes.some((one) => one.isNullable);
    if (shapes.length === 1) return { ...shapes[0], ...own, isNullable };
    const values = shapes.flatMap((one) => one.values ?? []);
    if (values.length <= MAX_CHOICES && shapes.every((one) => one.kind === "choice"))
      return { ...own, isNullable, kind: "choice", values };
    return { ...own, isNullable, kind: "variants", options: shapes };
  }

  /** With `$ref` and `allOf` merged in. Past the limits a schema allows anything. */
  #flatten(given, nesting) {
    if (!isObject(given) || nesting > MAX_NESTING || ++this.#steps > MAX_STEPS) return {};
    const { $ref, allOf, ...own } = given;
    const parts = [
      ...(typeof $ref === "string" ? [this.#lookUp($ref)] : []),
      ...list(allOf).slice(0, MAX_CHOICES),
    ];
    return [...parts.map((part) => this.#flatten(part, nesting + 1)), own].reduce((merged, part) => ({
      ...merged,
      ...part,
      ...(merged.properties &&
        part.properties && { properties: { ...merged.properties, ...part.properties } }),
      required: [...new Set([...list(merged.required), ...list(part.required)])],
    }));
  }

  /** Only within the schema itself: nothing is fetched. */
  #lookUp(reference) {
    const [start, ...path] = reference.split("/");
    try {
      const keys = path.map((key) => decodeURIComponent(key).replaceAll("~1", "/").replaceAll("~0", "~"));
      return (
        start === "#" && keys.reduce((node, key) => (Object.hasOwn(node, key) ? node[key] : null), this.#root)
      );
    } catch {
      return null;
    }
  }
}

export const hasFields = (schema) => isObject(schema.properties) && Object.keys(schema.properties).length > 0;
export const isRequired = (schema, name) => list(schema.required).includes(name);
