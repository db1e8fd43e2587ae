// JSON whose numbers keep their digits, where JavaScript's own would round a large id.

import { escaped } from "./dom.js";

export const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;

/** A number, as it was written. */
export class Digits {
  constructor(text) {
    this.text = text;
  }

  toString() {
    return this.text;
  }
}

export const isObject = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof Digits);

/** Every number becomes `Digits`. Throws a SyntaxError. */
export function parse(text) {
  JSON.parse(text);
  const mark = crypto.getRandomValues(new Uint32Array(4)).join("-");
  let isInString = false;
  const quoted = text.replace(/\\.|"|-?\d[\d.eE+-]*/g, (token) => {
    if (token === '"') isInString = !isInString;
    return isInString || token === '"' ? token : `"${mark}${token}"`;
  });
  return JSON.parse(quoted, (_, value) =>
    typeof value === "string" && value.startsWith(mark) ? new Digits(value.slice(mark.length)) : value,
  );
}

/** Indented, and with characters that cannot be seen as escapes. */
export function stringify(value, indent = "") {
  if (value instanceof Digits) return value.text;
  if (typeof value !== "object" || value === null) {
    return JSON.stringify(value).replace(/[\p{Cc}\p{Cf}\u2028\u2029]/gu, escaped);
  }
  const inner = `${indent}  `;
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const members = Object.entries(value).map(
    ([key, one]) => `${inner}${open === "{" ? `${stringify(key)}: ` : ""}${stringify(one, inner)}`,
  );
  return members.length ? `${open}\n${members.join(",\n")}\n${indent}${close}` : open + close;
}

export const oneLine = (value) => stringify(value).replace(/\n */g, " ");

/** Whether two values are the same, but for the order of members. */
export function same(one, other) {
  if (one === undefined || other === undefined) return one === other;
  if (!(isObject(one) && isObject(other)) && !(Array.isArray(one) && Array.isArray(other))) {
    return stringify(one) === stringify(other);
  }
  const keys = Object.keys(one);
  return (
    keys.length === Object.keys(other).length &&
    keys.every((key) => Object.hasOwn(other, key) && same(one[key], other[key]))
  );
}
