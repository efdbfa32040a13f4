// JSON that loses nothing. JavaScript's numbers would turn 9007199254740993 into 9007199254740992.

/** A number that would not be written back as it came keeps its own text, which JSON.stringify then gives. */
export function parse(text) {
  return JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && String(value) !== source ? JSON.rawJSON(source) : value,
  );
}

/** JSON as the operator typed it. It is checked here but never rewritten, so the engine judges the very same text. */
export class Typed {
  constructor(label, text) {
    try {
      JSON.parse(text);
    } catch (error) {
      throw new Error(`${label} is not JSON (text needs "double quotes"): ${error.message}`);
    }
    this.text = text;
  }
}

export function encodeBody(fields) {
  const members = Object.entries(fields)
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => `${JSON.stringify(name)}:${value instanceof Typed ? value.text : JSON.stringify(value)}`);
  return `{${members.join(",")}}`;
}

/** A node may be called `constructor`, which every object seems to have. */
export const own = (object, key) => (Object.hasOwn(object, key) ? object[key] : undefined);
