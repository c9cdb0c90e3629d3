/** The options and results of the public functions. Every duration is in milliseconds. */

import type { MirrorError } from "./errors.js";
import type { Message } from "./message.js";

/**
 * A string travels as text, a `Uint8Array` as bytes, and the rest as JSON. A `Message` is
 * forwarded, with its labels.
 */
export type Outgoing = string | Uint8Array | Message | number | bigint | boolean | null | object;

/** What it returns is the reply to a request, and what it yields is streamed. */
export type Handler<T = unknown> = (message: Message<T>) => unknown;

export type Tier = "untrusted" | "sandboxed" | "internal" | "privileged" | "supervisor";

export interface Abortable {
  /** Aborting it ends the wait, which then throws the signal's reason. */
  signal?: AbortSignal | undefined;
}

export interface ConnectOptions extends Abortable {
  /** What `mirror invite` printed, in place of a name and files. The default is `$MIRROR_CREDENTIALS`. */
  credentials?: string;
  /** The agent's name in the topology. */
  name?: string;
  /** The default is `$MIRROR_TOPOLOGY`, and then `topology.toml`. */
  topology?: string;
  /** The key file. The default is the key in `$MIRROR_KEY`, and then `keys/NAME.key` beside the topology. */
  key?: string;
  /** The state directory. The default is `$MIRROR_STATE`, and then `state/NAME` beside the topology. */
  state?: string;
  /** How long to wait for a majority of the relays. The default is 10 seconds. */
  timeout?: number;
  allowUnsafeTopology?: boolean;
  /** Operators' public keys. The agent then runs only on topologies that one of them has signed. */
  pins?: readonly string[];
  /** With `artifact` and `capabilities`, what the agent presents against its card. */
  version?: string;
  artifact?: string;
  capabilities?: readonly string[];
  /** Where to serve `/metrics`, `/healthz` and `/readyz`: `HOST:PORT`, or a port on 127.0.0.1. */
  metrics?: string | number;
}

export interface Attachments {
  /** They are sealed with the payload. */
  headers?: Readonly<Record<string, string>>;
  /** Of the messages that this agent sends to one address with one key, only one is delivered. */
  idempotencyKey?: string;
}

export interface SendOptions extends Attachments, Abortable {
  /** How far the message must get. The default is `stored`, by a majority. */
  wait?: "stored" | "all" | "delivered";
  /** How long it may go without progress. The default is 30 seconds, and `Infinity` is no limit. */
  timeout?: number;
  /** How long it waits for its receiver. The default is the topology's. */
  ttl?: number;
}

export interface RequestOptions extends Attachments, Abortable {
  /** For the reply, or for each chunk. The default is 30 seconds, and `Infinity` is no limit. */
  timeout?: number;
}

export interface ConsumerOptions {
  /** Makes this a worker in a pool. Otherwise one consumer gets every message, and others stand by. */
  shared?: boolean;
  /** How many attempts a message gets before it becomes a dead letter. The default is 5. */
  attempts?: number;
  /** How long closing waits for running handlers: by default 20 seconds if shared, or else none. */
  drain?: number;
  /** Older messages expire undelivered. */
  maxAge?: number;
  /** Messages of a lower tier are rejected. */
  minTier?: Tier;
  /** Messages that are not bound to this conversation are rejected. */
  context?: string;
}

export interface InboxOptions extends ConsumerOptions, Abortable {
  /** With `false`, a loop acknowledges nothing. */
  autoAck?: boolean;
}

export interface ServeOptions extends ConsumerOptions {
  /**
   * How many handlers run at once. Without it requests run side by side, and one sender's plain
   * messages one at a time, in order.
   */
  concurrency?: number;
  /** The messages of all other agents are rejected. */
  allow?: readonly string[];
  /** Aborting it closes the inbox, and `serve` then returns. */
  signal?: AbortSignal | undefined;
}

export interface Sent {
  /** The id that the receiver sees. */
  id: string;
  /** How many relays had stored it by then. */
  stored: number;
  delivered: boolean;
}

/** The outcome of each subscriber's copy, by the subscriber's name. At least one was sent. */
export interface Published {
  sent: Record<string, Sent>;
  failed: Record<string, MirrorError>;
}

export interface RelayStatus {
  relay: string;
  /** Why its link is down, if it is. */
  problem?: string;
}
