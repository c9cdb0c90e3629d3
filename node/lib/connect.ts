/** Joins a network. */

import { Agent } from "./agent.js";
import { executor, run } from "./calls.js";
import { addon } from "./native.js";
import { start } from "./process.js";
import type { ConnectOptions } from "./types.js";

const TEXT_OPTIONS = ["credentials", "topology", "name", "key", "state", "version", "artifact"];

/** Joins a network, and waits for a majority of its relays. It reads the command's variables too. */
export async function connect(options: ConnectOptions = {}): Promise<Agent> {
  checkTypes(options);
  start();
  const { env } = process;
  const connecting = addon.connect(executor(), {
    ...options,
    // An empty pin stays, to be refused: one that failed to load must not mean no pin.
    pins: options.pins ?? listed(env.MIRROR_PIN),
    version: options.version ?? (env.MIRROR_CARD_VERSION || undefined),
    artifact: options.artifact ?? (env.MIRROR_CARD_ARTIFACT || undefined),
    capabilities: options.capabilities ?? listed(env.MIRROR_CARD_CAPABILITY || undefined),
    metrics: options.metrics?.toString(),
  });
  return new Agent(await run(connecting, options.signal));
}

/** The addon's own error would quote the value, which may be a `Buffer` that holds a secret. */
function checkTypes(options: unknown): void {
  if (Object.prototype.toString.call(options) !== "[object Object]") {
    throw new TypeError("connect takes an object, such as { credentials } or { topology, name }");
  }
  const given = options as Record<string, unknown>;
  for (const name of TEXT_OPTIONS) {
    if (given[name] !== undefined && !isText(given[name])) {
      throw new TypeError(`${name} must be a string`);
    }
  }
  for (const name of ["pins", "capabilities"]) {
    const list = given[name] ?? [];
    if (!Array.isArray(list) || !list.every(isText)) {
      throw new TypeError(`${name} must be an array of strings`);
    }
  }
}

function isText(value: unknown): boolean {
  return typeof value === "string";
}

function listed(names: string | undefined): string[] {
  return names?.split(",").map((name) => name.trim()) ?? [];
}
