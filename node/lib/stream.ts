/** The chunks of a reply. */

import { interruptible, onAbort } from "./abort.js";
import { run } from "./calls.js";
import { Closed } from "./errors.js";
import { Message } from "./message.js";
import type { Call, Stream as NativeStream } from "./native.js";

/**
 * The chunks of a reply, from `Agent.stream`, for `for await`. Leaving the loop gives the call up,
 * which cancels its handler. So do its signal and disposal.
 */
export class Stream<T = unknown> implements AsyncIterableIterator<Message<T>>, AsyncDisposable {
  readonly #chunks: ReturnType<typeof interruptible<Message<T>>>;
  #wasLeft = false;

  /** @internal */
  constructor(asking: Call<NativeStream>, signal: AbortSignal | undefined) {
    this.#chunks = interruptible((stopping) => read<T>(asking, stopping), signal);
  }

  next(): Promise<IteratorResult<Message<T>, void>> {
    return this.#chunks.next();
  }

  /** Gives the call up, unless it has ended. A loop that is waiting for a chunk ends. */
  return(): Promise<IteratorResult<Message<T>, void>> {
    this.#wasLeft = true;
    return this.#chunks.return();
  }

  [Symbol.asyncIterator](): this {
    // Another loop must not take a reply that was cut short for all of it.
    if (this.#wasLeft) throw new Closed("this stream was given up, or a loop over it was left");
    return this;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.return();
  }
}

async function* read<T>(
  asking: Call<NativeStream>,
  signal: AbortSignal,
): AsyncGenerator<Message<T>, void> {
  const replies = await run(asking, signal);
  onAbort(signal, () => replies.close());
  try {
    for (let chunk; (chunk = await run(replies.next(), signal));) yield new Message(chunk);
  } finally {
    replies.close();
  }
}
