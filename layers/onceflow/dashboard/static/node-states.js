// What state each node of a flow is in, as far as an execution's state tells.

import { own } from "./json.js";

/** The most pressing first. The mark and the name say what the colour does. */
export const NODE_STATES = {
  halted: { mark: "!", tone: "halted" },
  waiting: { mark: "◷", tone: "waiting" },
  undoing: { mark: "↩", tone: "running" },
  running: { mark: "▶", tone: "running" },
  retrying: { mark: "↻", tone: "waiting" },
  sleeping: { mark: "◷", tone: "waiting" },
  failed: { mark: "✕", tone: "failed" },
  "timed out": { mark: "◷", tone: "cancelled" },
  undone: { mark: "↩", tone: "undone" },
  stopped: { mark: "–", tone: "cancelled" },
  done: { mark: "✓", tone: "completed" },
  "not reached": { mark: "", tone: "unreached" },
};

const WHILE_AWAITED = {
  verdict: "halted",
  answer: "waiting",
  signal: "waiting",
  task: "running",
  child: "running",
  retry: "retrying",
  timer: "sleeping",
};

const nodeOfKey = (key) => key.split("#")[0];

/** Gives, by node id, `{ name, progress }`. `progress` is there for a fanout or map whose counts are known. */
export function nodeStates(graph, state) {
  const open = Map.groupBy(state.waiting_for, ({ node }) => node);
  const undone = new Set(state.undone.map(nodeOfKey));
  const targets = Map.groupBy(graph.edges, ({ source }) => source);
  const cutShort = ["failed", "cancelled"].includes(state.ending ?? state.status);
  const reached = (id) => Object.hasOwn(state.visits, id) || Object.hasOwn(state.results, id) || open.has(id);

  function nameOf({ id, type, definition }) {
    const names = new Set(
      open
        .get(id)
        ?.map(({ type: awaited, key }) =>
          awaited === "task" && key.startsWith("undo:") ? "undoing" : WHILE_AWAITED[awaited],
        ),
    );
    if (state.group?.node === id && !names.size) return "running";
    if (names.size) return Object.keys(NODE_STATES).find((name) => names.has(name));
    const error = own(state.errors, id);
    if (state.failed_node === id) return "failed";
    // A map reports its first failed item even if it tolerates that many.
    const tolerated = type === "map" && (own(state.failed_items, id)?.length ?? 0) <= (definition.max_failures ?? 0);
    if (error && !tolerated) return error.reason === "await_timeout" ? "timed out" : "failed";
    if (undone.has(id)) return "undone";
    if (!reached(id)) return "not reached";
    if (["task", "subflow", "await"].includes(type)) return Object.hasOwn(state.results, id) ? "done" : "stopped";
    // These leave the same trace whether they ended or were cut short, so what followed them has to tell.
    const wentOn = targets.get(id).some(({ target }) => reached(target));
    return cutShort && !wentOn && type !== "choice" ? "stopped" : "done";
  }

  function progressOf({ id, type }, name) {
    if (state.group?.node === id) return state.group;
    const outputs = own(state.results, id);
    if (type !== "map" || name !== "done" || !outputs) return null;
    const failed = own(state.failed_items, id)?.length ?? 0;
    return { total: outputs.length, succeeded: outputs.length - failed, failed, open: 0 };
  }

  return new Map(
    graph.nodes.map((node) => {
      const name = nameOf(node);
      return [node.id, { name, progress: progressOf(node, name) }];
    }),
  );
}
