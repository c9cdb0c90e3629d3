/** The handle that applications send and receive with. */

import { nextTurn, run, toError } from "./calls.js";
import { Closed } from "./errors.js";
import { Inbox } from "./inbox.js";
import type { Listing, Presence, Purged, PurgePreview, Queue, Trace } from "./inspection.js";
import { nativePreview, readPresence, readPreview, readQueues, readTrace } from "./inspection.js";
import { Message } from "./message.js";
import type { Agent as NativeAgent } from "./native.js";
import { type OpenInbox, OpenInboxes } from "./open-inboxes.js";
import { encode } from "./payload.js";
import { checkServing, serve } from "./serving.js";
import { Stream } from "./stream.js";
import type {
  Attachments,
  ConsumerOptions,
  Handler,
  InboxOptions,
  Outgoing,
  Published,
  RelayStatus,
  RequestOptions,
  SendOptions,
  Sent,
  ServeOptions,
} from "./types.js";

/** One identity on a network, from `connect`. */
export class Agent implements AsyncDisposable {
  readonly name: string;
  readonly #native: NativeAgent;
  readonly #inboxes: OpenInboxes;
  #isClosed = false;

  /** @internal */
  constructor(native: NativeAgent) {
    this.name = native.name();
    this.#native = native;
    this.#inboxes = new OpenInboxes(native);
  }

  /**
   * Sends a message to `agent` or `agent/inbox`, and waits until it has got as far as `wait`.
   * Aborting does not call it back.
   *
   * Sends to one address keep their order even if they are not awaited. They then share rounds,
   * which is the fast way to send many.
   */
  async send(to: string, payload: Outgoing, options: SendOptions = {}): Promise<Sent> {
    options.signal?.throwIfAborted();
    return run(this.#native.send(to, encode(payload, options), options), options.signal, "send");
  }

  /**
   * Sends a copy to each subscriber of a topic, which reads it in the inbox of that name. It throws
   * only if no copy is sent. To keep a topic's messages in order, await each.
   */
  async publish(topic: string, payload: Outgoing, options: SendOptions = {}): Promise<Published> {
    options.signal?.throwIfAborted();
    const publishing = this.#native.publish(topic, encode(payload, options), options);
    const published: Published = { sent: {}, failed: {} };
    for (const { subscriber, value, error } of await run(publishing, options.signal, "send")) {
      if (value) published.sent[subscriber] = value;
      if (error) published.failed[subscriber] = toError(error);
    }
    return published;
  }

  /**
   * Sends a message, and returns the reply, which only the agent asked can give.
   *
   * Aborting cancels the handler. So does the timeout, unless the call has an `idempotencyKey`.
   * Such a call outlives its caller, and a request with the same key joins it.
   */
  async request<T = unknown>(
    to: string,
    payload: Outgoing,
    options: RequestOptions = {},
  ): Promise<Message<T>> {
    const asking = this.#native.request(to, encode(payload, options), options.timeout);
    return new Message(await run(asking, options.signal));
  }

  /**
   * Like `request`, for a reply that comes in chunks. The loop over it sends the request, and the
   * handler waits for a slow reader.
   */
  stream<T = unknown>(to: string, payload: Outgoing, options: RequestOptions = {}): Stream<T> {
    const asking = this.#native.stream(to, encode(payload, options), options.timeout);
    return new Stream(asking, options.signal);
  }

  /** Answers a request from an inbox, and acknowledges it once the answer is stored. */
  async reply(
    request: Message,
    payload: Outgoing,
    { headers }: Pick<Attachments, "headers"> = {},
  ): Promise<Sent> {
    const state = Message.stateOf(request);
    const replying = this.#native.reply(state.delivery, encode(payload, { headers }));
    state.settled();
    return run(replying, undefined, "send");
  }

  /** Answers a request with an error, which its sender gets as `RequestFailed`. */
  async replyError(request: Message, reason: string): Promise<Sent> {
    const state = Message.stateOf(request);
    state.settled();
    return run(this.#native.replyError(state.delivery, reason), undefined, "send");
  }

  /**
   * Starts receiving at the agent's own address, or at `agent/name`. Asking for an open inbox again
   * gives the same queue of messages.
   */
  inbox<T = unknown>(name: string | null = null, options: InboxOptions = {}): Inbox<T> {
    const address = name === null ? this.name : `${this.name}/${name}`;
    return new Inbox(address, this.#open(name, options), options);
  }

  /**
   * Runs `handler` for each message to `agent/name`. It returns once its signal is aborted or the
   * agent is closed, and the handlers have ended.
   *
   * What the handler returns is the reply to a request, and what it yields is streamed. If it
   * throws, a request's caller gets the error, and a plain message is tried again. When a caller
   * gives up, `message.signal` is aborted, and a generator is closed at its next `yield`.
   */
  async serve<T = unknown>(
    name: string | null,
    handler: Handler<T>,
    options: ServeOptions = {},
  ): Promise<void> {
    checkServing(handler, options);
    await serve(this.#open(name, options), handler, options);
  }

  /**
   * What waits at the relays: all that this agent may see, or only the mail from and to `agent`.
   * Without `may_inspect` an agent sees its own mail, sent and waiting.
   */
  async queues(agent?: string): Promise<Listing<Queue>> {
    return readQueues(await run(this.#native.queues(agent)));
  }

  /**
   * Which agents are running, and which inboxes they read. Without `may_inspect` an agent sees
   * itself and those that it may write to.
   */
  async who(): Promise<Listing<Presence>> {
    return readPresence(await run(this.#native.who()));
  }

  /**
   * What has become of the message with this id. Without `may_inspect`, one that this agent neither
   * sent nor was sent is `unknown`.
   */
  async trace(id: string): Promise<Trace> {
    return readTrace(await run(this.#native.trace(id)));
  }

  /** Finds what waits for an address. It takes `may_purge`, and changes nothing. */
  async previewPurge(to: string, { sender }: { sender?: string } = {}): Promise<PurgePreview> {
    return readPreview(await run(this.#native.previewPurge(to, sender)));
  }

  /**
   * Rejects exactly the messages of a preview, for good. Mail that has come since is kept. After an
   * error it is safe to call it again.
   */
  async purge(preview: PurgePreview): Promise<Purged> {
    return JSON.parse(await run(this.#native.purge(nativePreview(preview)))) as Purged;
  }

  /** How the link to each relay stands, in the topology's order. */
  relays(): RelayStatus[] {
    return this.#native.relays();
  }

  /** Puts the topology and key files in force again. After an error it runs on as it was. */
  reload(): Promise<void> {
    return run(this.#native.reload());
  }

  /** Drains its workers, waits for the sends under way, writes out acknowledgements, and disconnects. */
  async close(): Promise<void> {
    // A handler that sets this off as it returns gets to finish.
    await nextTurn();
    try {
      await run(this.#native.close());
    } finally {
      this.#isClosed = true;
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #open(name: string | null, options: ConsumerOptions): OpenInbox {
    if (this.#isClosed) throw new Closed("the agent is closed");
    return this.#inboxes.get(name, options);
  }
}
