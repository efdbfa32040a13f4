// Runs the order flow's `charge`. Put your own tasks here.

import { randomUUID } from "node:crypto";
import { parseArgs } from "node:util";
import { Stack } from "./stack.js";
import { work } from "./worker.js";

const tasks = {
  async charge(job) {
    const receipt = `ch_${randomUUID()}`;
    // The line stands in for a call to a payment provider.
    console.log(`charged ${job.results.price.cents} cents for ${job.exec_id}, reference ${job.idempotency_key}`);
    return { output: { receipt }, writes: { log: "charged" } };
  },
};

const { values } = parseArgs({ options: { "until-idle": { type: "boolean" } } });
const stopping = new AbortController();
process.once("SIGTERM", () => stopping.abort()); // the job in hand is seen through
await work(Stack.fromEnvironment(), tasks, { untilIdle: values["until-idle"], signal: stopping.signal });
