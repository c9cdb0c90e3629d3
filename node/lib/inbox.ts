/** The messages for one address. */

import { interruptible } from "./abort.js";
import { run } from "./calls.js";
import { Closed } from "./errors.js";
import { Message } from "./message.js";
import { MessageState } from "./message-state.js";
import type { OpenInbox } from "./open-inboxes.js";
import { closeOnSignals, stayIfSignalled } from "./process.js";
import type { Abortable, InboxOptions } from "./types.js";

/**
 * The messages for one address, from `Agent.inbox`.
 *
 * `for await` acknowledges each message when it asks for the next. If the loop is left before that,
 * the message comes again. The loop ends when the inbox is closed.
 */
export class Inbox<T = unknown> implements AsyncIterable<Message<T>>, AsyncDisposable {
  readonly address: string;
  readonly #open: OpenInbox;
  readonly #options: InboxOptions;

  /** @internal */
  constructor(address: string, open: OpenInbox, options: InboxOptions) {
    this.address = address;
    this.#open = open;
    this.#options = options;
  }

  /**
   * The next message, for the caller to `ack`, `reject` or `retry`. It throws `Timeout` if none
   * comes in `timeout` milliseconds. Ending the wait loses none.
   */
  async recv(options: Abortable & { timeout?: number } = {}): Promise<Message<T>> {
    const signal = options.signal ?? this.#options.signal;
    return new Message(await run(this.#open.native.recv(options.timeout), signal));
  }

  /** Stops receiving, and leaves the unacknowledged messages with the relays. */
  close(): Promise<void> {
    return this.#open.close();
  }

  [Symbol.asyncIterator](): AsyncIterableIterator<Message<T>, void> {
    return interruptible((signal) => this.#untilClosed(signal), this.#options.signal);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async *#untilClosed(signal: AbortSignal): AsyncGenerator<Message<T>, void> {
    try {
      yield* this.#options.autoAck === false ? this.#messages(signal) : this.#attempts(signal);
    } catch (error) {
      if (!(error instanceof Closed)) throw error;
    }
    await stayIfSignalled();
  }

  async *#messages(signal: AbortSignal): AsyncGenerator<Message<T>, never> {
    for (;;) {
      const native = await run(this.#open.native.recv(), signal);
      const message = Message.ifReadable<T>(native, new MessageState(native.delivery, false));
      if (message) yield message;
    }
  }

  async *#attempts(signal: AbortSignal): AsyncGenerator<Message<T>, never> {
    closeOnSignals();
    const dispatcher = await run(this.#open.native.dispatcher(Infinity), signal);
    try {
      for (;;) {
        const [attempt, native] = await run(dispatcher.next(false), signal);
        const state = new MessageState(native.delivery, true);
        const message = Message.ifReadable<T>(native, state);
        try {
          if (message === undefined) continue;
          yield message;
          if (!state.wasAborted) attempt.done();
        } finally {
          // An iterator is not told why its loop was left, and a wrapper may have dropped the
          // message unread.
          if (state.wasRead && !state.wasAborted) attempt.abandon();
          attempt.stop();
          state.end();
        }
      }
    } finally {
      dispatcher.close();
    }
  }
}
