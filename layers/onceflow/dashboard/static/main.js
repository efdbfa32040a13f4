// Shows the page that the address names.

import { get, takeToken } from "./api.js";
import { attentionPage } from "./attention.js";
import { clockControl } from "./clock.js";
import { replace } from "./dom.js";
import { executionPage } from "./execution.js";
import { executionsPage } from "./executions.js";
import { reportTrouble } from "./live.js";
import { executionHref } from "./widgets.js";

const byId = (id) => document.getElementById(id);

let site;
let current;

function pageFor(route, query) {
  if (route === "/executions")
    return { key: location.hash, name: "Executions", open: (signal) => executionsPage(query, signal) };
  if (!route.startsWith("/executions/")) return { key: "/", name: "Needs attention", open: attentionPage };
  const id = decodeURIComponent(route.slice("/executions/".length));
  return { key: route, name: id, open: (signal) => executionPage(id, signal) };
}

async function introduce() {
  if (!JSON.rawJSON)
    throw new Error("This browser would round large numbers. Use Chrome 117, Firefox 135, Safari 18.4 or a later one.");
  site = await get("/ui/site");
  byId("site").textContent = site.title;
  const { timeZone } = Intl.DateTimeFormat().resolvedOptions();
  replace(
    document.querySelector("footer"),
    `Times are in ${timeZone}. Your verdicts are recorded as ${site.identity}.`,
  );
  if (site.has_clock) replace(byId("clock"), clockControl());
}

async function navigate() {
  takeToken();
  if (!site) await introduce();
  const [route, ...search] = location.hash.slice(1).split("?");
  const query = new URLSearchParams(search.join("?"));
  const { key, name, open } = pageFor(route, query);
  if (key !== current?.key) {
    current?.leaving.abort();
    const leaving = new AbortController();
    current = { key, leaving, page: open(leaving.signal) };
    replace(document.querySelector("main"), current.page.element);
    scrollTo(0, 0);
  }
  current.page.goTo?.(query);
  document.title = `${name} · ${site.title} · onceflow`;
  byId("to-attention").ariaCurrent = key === "/" ? "page" : null;
  byId("to-executions").ariaCurrent = key === "/" ? null : "page";
}

const go = () =>
  navigate().then(
    () => reportTrouble(go, null),
    (error) => reportTrouble(go, error),
  );

byId("jump").addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = executionHref(new FormData(event.target).get("id").trim());
  event.target.reset();
});
addEventListener("hashchange", go);
go();
