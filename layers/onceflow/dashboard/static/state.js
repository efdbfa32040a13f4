// The data that an execution holds.

import { h, sync } from "./dom.js";
import { valueView } from "./values.js";
import { button, count, fact } from "./widgets.js";

const GROUPS = ["results", "channels", "signals", "errors", "counters", "failed_items", "attributes"];
const PER_GROUP = 6;

export function statePanel() {
  const list = h("dl", { class: "facts values" });
  const expanded = new Set();

  function* rows(state) {
    yield { name: "input", value: state.input };
    if (state.status === "completed") yield { name: "output", value: state.output };
    for (const group of GROUPS) {
      const entries = Object.entries(state[group]);
      const latest = expanded.has(group) ? entries : entries.slice(-PER_GROUP);
      if (latest.length < entries.length) yield { name: group, hidden: entries.length - latest.length };
      for (const [key, value] of latest) yield { name: `${group}.${key}`, value };
    }
  }

  let current;

  function show(state) {
    current = state;
    sync(list, rows(state), ({ name, value, hidden }) => {
      const expand = () => {
        expanded.add(name);
        show(current);
      };
      return fact(
        name,
        hidden ? button(`Show ${count(hidden)} more`, expand, { class: "link" }) : valueView(value, name),
      );
    });
  }

  return {
    element: h("section", { class: "panel", "aria-label": "State" }, h("header", {}, h("h2", {}, "State")), list),
    show,
  };
}
