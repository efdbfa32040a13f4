// Forms. Each is a dialog outside the page's content, so no refresh can touch what is being typed.

import { h } from "./dom.js";
import { Typed } from "./json.js";
import { announceChange } from "./live.js";
import { button, muted, notify } from "./widgets.js";

function labelled(label, control, hint, read) {
  const element = h("label", { class: "field" }, h("span", {}, label), control, hint && muted(hint));
  return { element, control, value: () => (element.hidden ? undefined : read()) };
}

export function textField(label, { hint, ...attributes } = {}) {
  const control = h("input", { autocomplete: "off", spellcheck: "false", "aria-label": label, ...attributes });
  return labelled(label, control, hint, () => control.value.trim() || undefined);
}

export function jsonField(label, { hint, ...attributes } = {}) {
  const control = h("textarea", { rows: 3, spellcheck: "false", "aria-label": label, ...attributes });
  return labelled(`${label} (JSON)`, control, hint, () =>
    control.value.trim() ? new Typed(label, control.value) : undefined,
  );
}

export function selectField(label, options, chosen) {
  const items = options.map((value) => h("option", { value, selected: value === chosen }, value));
  const control = h("select", { required: true, "aria-label": label }, items);
  return labelled(label, control, null, () => control.value);
}

export function checkField(label, { checked = false, hidden = false } = {}) {
  const control = h("input", { type: "checkbox", checked });
  const element = h("label", { class: "check", hidden }, control, h("span", {}, label));
  return { element, control, value: () => !element.hidden && control.checked };
}

export const warning = (...children) => h("p", { class: "warning" }, children);

/** `send` posts the command. If that throws, the form stays open as it was, and shows why. */
export function openForm({ title, content, submit, danger = false, send, done }) {
  const problem = h("p", { class: "problem", role: "alert", hidden: true });
  const confirm = h("button", { class: danger ? "danger" : "primary" }, submit);
  const parts = content.map((part) => part?.element ?? part);
  const buttons = h(
    "div",
    { class: "buttons" },
    button("Close", () => dialog.close()),
    confirm,
  );
  const form = h("form", { onsubmit }, h("h2", {}, title), parts, problem, buttons);
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);

  async function onsubmit(event) {
    event.preventDefault();
    confirm.disabled = problem.hidden = true;
    try {
      const { pending } = await send();
      dialog.close();
      notify(pending ? "Sent, but not decided yet. The page will show it when it is." : done);
    } catch (error) {
      problem.textContent = error.message;
      problem.hidden = false;
      if (dialog.open) problem.scrollIntoView({ block: "nearest" });
      else notify(error.message);
    }
    confirm.disabled = false;
    announceChange();
  }

  document.body.append(dialog);
  dialog.showModal();
  form.querySelector(".field > :is(input, textarea, select), .choice input")?.focus();
}
