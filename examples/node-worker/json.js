// JSON that changes no value silently.

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** An integer that a Number would round comes as a string of its digits. */
export function parse(text) {
  const isUnsafe = (token) => /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
  return JSON.parse(text.replace(STRING_OR_NUMBER, (token) => (isUnsafe(token) ? `"${token}"` : token)));
}

/** Throws where JSON.stringify would write null or {} in a value's place, or text that the engine refuses. */
export function stringify(value) {
  const text = JSON.stringify(value, (name, part) => {
    const unfit =
      (typeof part === "number" && !Number.isFinite(part)) ||
      (typeof part === "string" && !part.isWellFormed()) ||
      part instanceof Map ||
      part instanceof Set;
    if (unfit) throw new TypeError(`the value of ${JSON.stringify(name)} has no JSON form`);
    return part;
  });
  return text.replaceAll("\ufffe", "\\ufffe").replaceAll("\uffff", "\\uffff"); // SQS refuses these two raw
}
