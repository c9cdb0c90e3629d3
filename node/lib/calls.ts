/** Turns native calls into promises, and keeps Node alive while the program waits for one. */

import { setImmediate, setInterval } from "node:timers";

import { onAbort } from "./abort.js";
import * as errors from "./errors.js";
import { addon, type Call, type Executor, type Failure, type Outcome } from "./native.js";

/** After this many calls that had no need to wait, the rest of the event loop has a turn. */
const YIELD_EVERY = 128;
const LONGEST_INTERVAL = 2 ** 31 - 1;

/** A `send` is reported if it fails at exit. A `background` call does not keep Node alive. */
type Kind = "wait" | "send" | "background";

interface Waiting {
  call: Call<unknown>;
  kind: Kind;
  end(outcome: Outcome<unknown>): void;
}

const waiting = new Map<number, Waiting>();
const keepAlive = setInterval(() => undefined, LONGEST_INTERVAL).unref();
let foreground = 0;
let lastId = 0;
let ready = 0;
let started: Executor | undefined;

/** This thread's executor. It starts with the first agent, since the command has its own threads. */
export function executor(): Executor {
  return (started ??= new addon.Executor(pollWoken));
}

export async function run<T>(call: Call<T>, signal?: AbortSignal, kind: Kind = "wait"): Promise<T> {
  const id = ++lastId;
  let outcome: Outcome<T> | undefined = {};
  if (signal?.aborted) {
    outcome = undefined;
  } else if (!executor().poll(call, id, outcome)) {
    outcome = await wait(id, call, kind, signal);
  } else if (++ready % YIELD_EVERY === 0) {
    await nextTurn();
  }
  if (outcome === undefined) {
    call.cancel();
    throw signal?.reason;
  }
  return unwrap(outcome);
}

/** The result of a call that never waits. */
export function runNow<T>(call: Call<T>): T {
  const outcome: Outcome<T> = {};
  executor().poll(call, 0, outcome);
  return unwrap(outcome);
}

export function nextTurn(): Promise<void> {
  return new Promise((resolve) => setImmediate(resolve));
}

/** The failures of the sends that were still under way as the agents closed at exit. */
export function failedSends(): Failure[] {
  return [...waiting].flatMap(([id, { call, kind }]) => {
    const outcome: Outcome<unknown> = {};
    if (kind === "send") executor().poll(call, id, outcome);
    return outcome.error ?? [];
  });
}

export function toError({ name, message, detail }: Failure): errors.MirrorError {
  const classes: Record<string, typeof errors.MirrorError | undefined> = errors;
  const error = new (classes[name] ?? errors.MirrorError)(message);
  if (detail === undefined) return error;
  return Object.assign(
    error,
    error instanceof errors.ReplyHeld ? { id: detail } : { reason: detail },
  );
}

function unwrap<T>({ value, error }: Outcome<T>): T {
  if (error) throw toError(error);
  return value as T;
}

/** There is no outcome if `signal` is aborted first. */
function wait<T>(
  id: number,
  call: Call<T>,
  kind: Kind,
  signal: AbortSignal | undefined,
): Promise<Outcome<T> | undefined> {
  return new Promise((resolve) => {
    const end = (outcome?: Outcome<unknown>): void => {
      waiting.delete(id);
      forget();
      if (kind !== "background" && --foreground === 0) keepAlive.unref();
      resolve(outcome as Outcome<T> | undefined);
    };
    const forget = onAbort(signal, () => end());
    waiting.set(id, { call, kind, end });
    if (kind !== "background" && ++foreground === 1) keepAlive.ref();
  });
}

function pollWoken(): void {
  for (const id of new Set(executor().takeWoken())) {
    const entry = waiting.get(id);
    const outcome: Outcome<unknown> = {};
    if (entry && executor().poll(entry.call, id, outcome)) entry.end(outcome);
  }
}
