// Builds elements. A string always becomes a text node, and the server's policy forbids parsing one as markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) =>
  children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const replace = (parent, ...children) => parent.replaceChildren(...present(children));

const drawn = new WeakMap();

/** Draws one child for each item. A child whose item is unchanged stays put, and so keeps its focus and selection. */
export function sync(parent, items, draw, keyOf = JSON.stringify) {
  const before = drawn.get(parent) ?? new Map();
  const now = new Map();
  for (const item of items) {
    const key = keyOf(item);
    now.set(key, before.get(key) ?? draw(item));
  }
  drawn.set(parent, now);
  for (const [key, child] of before) if (!now.has(key)) child.remove();
  let next = parent.firstChild;
  for (const child of now.values()) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}
