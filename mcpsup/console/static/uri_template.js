// Filling in a resource's URI template (RFC 6570), with text for each variable.

const EXPRESSION = /\{([+#./;?&]?)([^{}]*)\}/g;
// By operator: what comes first, and what comes between values.
const JOINS = { "": ["", ","], "+": ["", ","], "#": ["#", ","], "?": ["?", "&"] };

const specs = (list) => list.split(",").map((one) => /^([^:*]*):?(\d*)/.exec(one).slice(1));

export function variables(template) {
  return [...template.matchAll(EXPRESSION)].flatMap(([, operator, list]) =>
    specs(list).map(([name]) => ({ name, required: ["", "+"].includes(operator) })),
  );
}

export function expand(template, values) {
  return template.replace(EXPRESSION, (_, operator, list) => {
    const [first, between] = JOINS[operator] ?? [operator, operator];
    const keepsReserved = ["+", "#"].includes(operator);
    const encode = (text) =>
      keepsReserved ? encodeURI(text).replace(/%25(?=[\da-f]{2})/gi, "%") : encodeURIComponent(text);
    const parts = specs(list)
      .filter(([name]) => Object.hasOwn(values, name))
      .map(([name, most]) => {
        const text = encode([...String(values[name])].slice(0, Number(most) || Infinity).join(""));
        return [";", "?", "&"].includes(operator) ? `${name}=${text}` : text;
      });
    return parts.length ? first + parts.join(between) : "";
  });
}
