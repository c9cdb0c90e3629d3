/** Joins a network. */

import { Agent } from "./agent.js";
import { executor, run } from "./calls.js";
import { addon } from "./native.js";
import { start } from "./process.js";
import type { ConnectOptions } from "./types.js";

/** Joins a network, and waits for a majority of its relays. It reads the command's variables too. */
export async function connect(options: ConnectOptions = {}): Promise<Agent> {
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

function listed(names: string | undefined): string[] {
  return names?.split(",").map((name) => name.trim()) ?? [];
}
