/** A message that a majority of relays agreed on. */

import { run, runNow } from "./calls.js";
import { BadPayload } from "./errors.js";
import { decodeJson } from "./json.js";
import { MessageState } from "./message-state.js";
import { addon, type Message as NativeMessage } from "./native.js";
import type { Tier } from "./types.js";

/** A delivered message. Until it is acknowledged, it comes again when its inbox is reopened. */
// eslint-disable-next-line @typescript-eslint/no-unnecessary-type-parameters -- T is the program's word
export class Message<T = unknown> {
  /** The same each time that the message is delivered, and no other message's. */
  readonly id: string;
  readonly sender: string;
  readonly to: string;
  /** Where the answer goes, if this is a request. */
  readonly replyTo: string | undefined;
  /** Which attempt at the message this is, counting from 1. */
  readonly attempt: number;
  readonly format: "bytes" | "text" | "json";
  /** The headers that its sender gave it. A forward does not keep them. */
  readonly headers: Readonly<Record<string, string>>;
  readonly idempotencyKey: string | undefined;
  /** The relays that had voted for it by the time it was delivered. */
  readonly agreed: readonly string[];
  /** The relays that had voted for something else by then. */
  readonly dissented: readonly string[];
  /** When it left, by its sender's clock. */
  readonly sentAt: Date;
  /** When its time to live runs out. For a request, that is when its sender stops waiting. */
  readonly expiresAt: Date;
  /** The lowest of its sender's tier in this agent's topology, and those of its sources. */
  readonly tier: Tier;

  readonly #state: MessageState;
  #payload: unknown;
  #json: string | undefined;

  /** @internal */
  constructor(native: NativeMessage, state = new MessageState(native.delivery, false)) {
    this.id = native.id;
    this.sender = native.sender;
    this.to = native.to;
    this.replyTo = native.replyTo;
    this.attempt = native.attempt;
    this.format = native.format;
    this.headers = Object.fromEntries(native.headers);
    this.idempotencyKey = native.idempotencyKey;
    this.agreed = native.agreed;
    this.dissented = native.dissented;
    this.sentAt = new Date(native.sentAt);
    this.expiresAt = new Date(native.expiresAt);
    this.tier = native.tier;
    this.#state = state;
    this.#payload = native.text ?? native.bytes;
    this.#json = native.format === "json" ? native.text : undefined;
  }

  /** What was sent: a string, a `Uint8Array`, or a JSON value. Nothing checks that it is a `T`. */
  get payload(): T {
    this.#state.wasRead = true;
    this.#decode();
    return this.#payload as T;
  }

  /** It is aborted when the caller gives up, the message goes to another consumer, or the inbox closes. */
  get signal(): AbortSignal {
    return this.#state.signal();
  }

  /**
   * Says that the message has been dealt with. Its first verdict stands. That takes effect at once,
   * and when the promise resolves, the message cannot come again even after a crash.
   */
  async ack(): Promise<void> {
    this.#state.settled();
    await run(addon.settle(this.#state.delivery));
  }

  /** Like `ack`, but a sender that is still waiting gets `Rejected`, with 255 bytes of `reason`. */
  async reject(reason = "reject was called"): Promise<void> {
    this.#state.settled();
    await run(addon.settle(this.#state.delivery, reason));
  }

  /**
   * Says that this attempt has failed. The message comes again `after` that many milliseconds, or
   * else after a pause that grows. After its last attempt it becomes a dead letter, with `reason`.
   * A request is not tried again: its caller gets `reason` as an error.
   */
  retry({ after, reason = "retry was called" }: { after?: number; reason?: string } = {}): void {
    runNow(addon.retry(this.#state.delivery, reason, after));
    this.#state.settled();
  }

  /** It keeps a message inside another value from being sent as JSON, without its payload. */
  readonly [Symbol.toStringTag] = "Message";

  /** @internal */
  static stateOf(message: Message): MessageState {
    return message.#state;
  }

  /** @internal A message for a loop or a handler. JSON that cannot be read is a dead letter. */
  static ifReadable<T>(native: NativeMessage, state: MessageState): Message<T> | undefined {
    const message = new Message<T>(native, state);
    try {
      message.#decode();
      return message;
    } catch (error) {
      addon.giveUp(native.delivery, (error as BadPayload).message);
      return undefined;
    }
  }

  #decode(): void {
    if (this.#json === undefined) return;
    try {
      this.#payload = decodeJson(this.#json);
      this.#json = undefined;
    } catch (error) {
      throw new BadPayload(`the JSON from ${this.sender} cannot be read: ${String(error)}`);
    }
  }
}
