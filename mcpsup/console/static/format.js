// Numbers and times, as people read them.

export const NONE = "–";

// Not by `Intl`, whose set-up would be a good part of the overview's time to load.
export const number = (value) => String(value).replace(/\B(?=(\d{3})+$)/g, ",");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const sum = (values) => values.reduce((total, one) => total + (one ?? 0), 0);
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

const brief = (value) => (value < 9.95 ? value.toFixed(1) : number(Math.round(value)));

export function bytes(size) {
  if (!size) return NONE;
  if (size < 1e3) return `${size} B`;
  const [unit, factor] = size < 1e6 ? ["kB", 1e3] : size < 1e9 ? ["MB", 1e6] : ["GB", 1e9];
  return `${brief(size / factor)} ${unit}`;
}

export function duration(seconds) {
  if (seconds == null) return NONE;
  if (seconds < 1) return `${brief(seconds * 1000)} ms`;
  return seconds < 120 ? `${brief(seconds)} s` : age(seconds);
}

export function age(seconds) {
  for (const [unit, size] of [
    ["d", 86400],
    ["h", 3600],
    ["min", 60],
  ]) {
    if (seconds >= 2 * size) return `${Math.floor(seconds / size)} ${unit}`;
  }
  return `${Math.max(0, Math.floor(seconds))} s`;
}

/** With the day, if that is not today. */
export function clock(time) {
  const date = new Date(time * 1000);
  const isToday = date.toDateString() === new Date().toDateString();
  return `${isToday ? "" : date.toDateString().slice(4, 11)}${date.toTimeString().slice(0, 8)}`;
}

/** Gives a test of whether a text has all the words of a query, in any case. */
export function matcher(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  return (text) => {
    const lower = words.length ? text.toLowerCase() : "";
    return words.every((word) => lower.includes(word));
  };
}

/** A rule of thumb: each model has its own tokenizer. */
export const tokens = (size) => `about ${count(Number(Math.ceil(size / 4).toPrecision(2)), "token")}`;
