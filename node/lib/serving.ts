/** Runs a handler for each message. The library decides when, and what follows from the outcome. */

import { inspect } from "node:util";
import { isGeneratorObject } from "node:util/types";

import { nextTurn, run, runNow } from "./calls.js";
import { Closed, ConfigError } from "./errors.js";
import { log } from "./log.js";
import { Message } from "./message.js";
import { MessageState } from "./message-state.js";
import { addon, type Attempt, type Message as NativeMessage } from "./native.js";
import type { OpenInbox } from "./open-inboxes.js";
import { encode } from "./payload.js";
import { closeOnSignals, stayIfSignalled } from "./process.js";
import type { Handler, ServeOptions } from "./types.js";

/** The result of a handler that has yielded all it had. An empty one is no chunk. */
const NO_MORE = new Uint8Array();

/** Refuses the arguments of `serve` that would do harm. */
export function checkServing(handler: unknown, { allow }: ServeOptions): void {
  if (typeof handler !== "function") throw new TypeError("the handler must be a function");
  if (allow?.length === 0)
    throw new ConfigError("allow is empty, so it would reject every message");
}

export async function serve<T>(
  inbox: OpenInbox,
  handler: Handler<T>,
  { concurrency, allow, signal }: ServeOptions,
): Promise<void> {
  closeOnSignals();
  const running = new Set<Promise<void>>();
  let dispatcher;
  try {
    dispatcher = await run(inbox.native.dispatcher(concurrency, allow), signal);
    for (;;) {
      const [attempt, message] = await run(dispatcher.next(true), signal);
      const handling = handle(attempt, message, handler).finally(() => running.delete(handling));
      running.add(handling);
    }
  } catch (error) {
    if (!(error instanceof Closed) && error !== signal?.reason) throw error;
  } finally {
    dispatcher?.close();
    // A handler that stops its own server as it returns gets to finish.
    await nextTurn();
    await inbox.close();
    await Promise.all(running);
  }
  await stayIfSignalled();
}

async function handle<T>(
  attempt: Attempt,
  native: NativeMessage,
  handler: Handler<T>,
): Promise<void> {
  const state = new MessageState(native.delivery, true);
  try {
    const message = Message.ifReadable<T>(native, state);
    if (message === undefined) return;
    let result = await handler(message);
    if (isChunks(result)) result = await stream(attempt, message, result);
    if (state.wasAborted) return;
    // What a handler returns must be a payload only if it is going to be sent.
    runNow(attempt.finish(attempt.wantsReply() ? encode(result ?? null) : {}));
  } catch (error) {
    if (addon.isCancelled(native.delivery)) return;
    attempt.fail(describe(error, String));
    log(`a handler threw ${describe(error, inspect)}`);
  } finally {
    attempt.stop();
    state.end();
  }
}

function isChunks(result: unknown): result is AsyncIterable<unknown> | Generator {
  if (typeof result !== "object" || result === null) return false;
  return Symbol.asyncIterator in result || isGeneratorObject(result);
}

/** Sends the chunks, and gives what their generator returns. */
async function stream(
  attempt: Attempt,
  message: Message,
  chunks: AsyncIterable<unknown> | Generator,
): Promise<unknown> {
  let result: unknown;
  async function* keepingResult(): AsyncGenerator {
    result = yield* chunks;
  }
  for await (const chunk of keepingResult()) {
    // The chunks of a plain message are dropped, as a result is.
    const outgoing = message.replyTo === undefined ? {} : encode(chunk);
    const isWanted = await run(attempt.send(outgoing), message.signal);
    if (!isWanted) return NO_MORE;
  }
  return result ?? NO_MORE;
}

/** Anything can be thrown, even a value that throws when it is made into text. */
function describe(error: unknown, show: (error: unknown) => string): string {
  try {
    return show(error);
  } catch {
    return "a value that cannot be shown";
  }
}
