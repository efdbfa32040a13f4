// The list of executions. Its filters live in the address, so a view can be bookmarked.

import { startForm } from "./actions.js";
import { get, queryString } from "./api.js";
import { textField } from "./dialog.js";
import { h, sync } from "./dom.js";
import { keepFresh } from "./live.js";
import { valueView } from "./values.js";
import { STATUS_MARKS, badge, button, executionLink, muted, pager, row, table, time } from "./widgets.js";

const PAGE = 50;

function filterForm(filters) {
  const field = (label, name, attributes) =>
    textField(label, { name, value: filters.get(name), ...attributes }).element;
  const statuses = Object.keys(STATUS_MARKS).map((value) =>
    h("option", { selected: value === filters.get("status") }, value),
  );
  const flows = h("datalist", { id: "flows" });
  get("/flows").then(
    ({ items }) => flows.append(...items.map(({ name }) => h("option", { value: name }))),
    () => {},
  );
  const attributes = [...filters.getAll("attribute"), ""].map((value) =>
    field("Attribute", "attribute", { value, placeholder: "name=value", pattern: ".+=.*", title: "name=value" }),
  );

  function apply(event) {
    event.preventDefault();
    const data = new FormData(form);
    location.hash = `#/executions${queryString(Object.fromEntries([...data.keys()].map((name) => [name, data.getAll(name)])))}`;
  }

  const status = h(
    "select",
    { name: "status", "aria-label": "Status", onchange: apply },
    h("option", { value: "" }, "any"),
    statuses,
  );
  const form = h(
    "form",
    { class: "filters", onsubmit: apply },
    h("label", { class: "field" }, h("span", {}, "Status"), status),
    field("Flow", "flow", { list: "flows", placeholder: "any" }),
    flows,
    attributes,
    field("Started from", "since", { type: "datetime-local" }),
    field("Started before", "until", { type: "datetime-local" }),
    h("button", {}, "Filter"),
    filters.size > 0 && h("a", { href: "#/executions" }, "Clear"),
  );
  return form;
}

const executionRow = (item) =>
  row(
    [executionLink(item.exec_id), item.parent && h("div", { class: "muted" }, "child of ", executionLink(item.parent))],
    item.flow,
    [badge(item.status), " ", muted([item.reason, item.archived && "archived"].filter(Boolean).join(", "))],
    Object.keys(item.attributes).length > 0 && valueView(item.attributes),
    time(item.started_at),
    time(item.updated_at),
  );

export function executionsPage(filters, signal) {
  const instant = (name) => (filters.get(name) ? new Date(filters.get(name)).toISOString() : null);
  const body = h("tbody");
  const empty = h("p", { class: "empty" }, "Loading…");
  const pages = pager(() => refresh());
  const refresh = keepFresh(
    async () => {
      const { items, cursor } = await get("/executions", {
        status: filters.get("status"),
        flow: filters.get("flow"),
        attribute: filters.getAll("attribute"),
        since: instant("since"),
        until: instant("until"),
        limit: PAGE,
        cursor: pages.cursor(),
      });
      sync(body, items, executionRow);
      pages.update(cursor);
      empty.hidden = items.length > 0;
      empty.textContent = cursor
        ? "No match so far, but older executions remain."
        : filters.size
          ? "No execution matches."
          : "No execution has been started yet.";
    },
    signal,
    4000,
  );

  const list = table(["Execution", "Flow", "Status", "Attributes", "Started", "Status since"], body);
  const element = h(
    "div",
    { class: "stack" },
    h(
      "div",
      { class: "title" },
      h("h1", {}, "Executions"),
      h("div", { class: "buttons" }, button("Start…", startForm)),
    ),
    filterForm(filters),
    h("section", { class: "panel" }, h("div", { class: "scroll" }, list), empty, pages.element),
  );
  return { element };
}
