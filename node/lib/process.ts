/** What happens once in a thread: its logs, its exit, and the signals that end the process. */

import { constants } from "node:os";
import { isMainThread } from "node:worker_threads";

import { executor, failedSends, run } from "./calls.js";
import { log } from "./log.js";
import { addon } from "./native.js";

/** The exit status of a program that would have succeeded, but whose last sends failed. */
const EXIT_UNSENT = 120;
const SIGNALS = ["SIGINT", "SIGTERM"] as const;
/** A signal this soon after the first is the same request: some signal a process, then its group. */
const DUPLICATE_WINDOW = 100;

type Signal = (typeof SIGNALS)[number];

let hasStarted = false;
let signalledAt: number | undefined;

export function start(): void {
  if (hasStarted) return;
  hasStarted = true;
  process.on("exit", onExit);
  void forwardLogs();
}

/**
 * Has a signal close the agents before it ends the process, unless the program handles it. An
 * attempt that it cuts short would otherwise count as a crash.
 */
export function closeOnSignals(): void {
  for (const signal of isMainThread ? SIGNALS : []) {
    if (!process.listeners(signal).includes(onSignal)) process.prependListener(signal, onSignal);
  }
}

/** A signal ends the process, so a program does not go on from a consumer that it has stopped. */
export async function stayIfSignalled(): Promise<void> {
  if (signalledAt !== undefined) await new Promise(() => undefined);
}

async function forwardLogs(): Promise<never> {
  for (;;) {
    await run(addon.waitForLogs(), undefined, "background");
    addon.takeLogs().forEach(log);
  }
}

function onExit(code: number): void {
  if (closeAgents(code !== 0, false) && code === 0) process.exitCode = EXIT_UNSENT;
}

function onSignal(received: NodeJS.Signals): void {
  const signal = received as Signal;
  if (signalledAt !== undefined) {
    if (performance.now() - signalledAt > DUPLICATE_WINDOW) dieOf(signal);
  } else if (process.listenerCount(signal) > 1) {
    // Some libraries too act only if they are alone, so this leaves before their turn.
    process.off(signal, onSignal);
  } else {
    signalledAt = performance.now();
    void run(executor().drain()).then(() => dieOf(signal));
  }
}

function dieOf(signal: Signal): never {
  closeAgents(true, true);
  process.kill(process.pid, signal);
  // The first process of a container is not ended by a signal that it does not handle.
  process.exit(128 + constants.signals[signal]);
}

/** Blocks until the agents have closed, and says whether sends have failed meanwhile. */
function closeAgents(hasFailed: boolean, isInterrupted: boolean): boolean {
  // No listener could run during the wait, so a signal must end it by itself.
  for (const signal of SIGNALS) process.off(signal, onSignal);
  executor().exit(hasFailed, isInterrupted);
  addon.takeLogs().forEach(log);
  const [first, ...others] = failedSends();
  const more = others.length > 0 ? `, and so did ${others.length} more` : "";
  if (first) log(`a send failed as the program ended${more}: ${first.message}`);
  return first !== undefined;
}
