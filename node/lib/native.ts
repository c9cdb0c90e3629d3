/** Loads the addon that `src/` builds, and gives it types. */

import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";

import type { ConsumerOptions, RelayStatus, SendOptions, Sent, Tier } from "./types.js";

/** An operation in progress, whose result is a `T`. It advances only while it is polled. */
export interface Call<T> {
  /** It is never set, and only carries the type. */
  readonly result?: T;
  cancel(): void;
}

export interface Failure {
  name: string;
  message: string;
  detail?: string;
}

export interface Outcome<T> {
  value?: T;
  error?: Failure;
}

export interface Executor {
  poll<T>(call: Call<T>, id: number, outcome: Outcome<T>): boolean;
  takeWoken(): number[];
  drain(): Call<void>;
  exit(hasFailed: boolean, isInterrupted: boolean): void;
}

export interface Delivery {
  readonly opaque: unique symbol;
}

export interface Outgoing {
  text?: string;
  json?: string;
  bytes?: Uint8Array;
  forward?: Delivery;
  headers?: [string, string][];
  idempotencyKey?: string;
}

export interface Message {
  delivery: Delivery;
  id: string;
  sender: string;
  to: string;
  replyTo?: string;
  attempt: number;
  format: "bytes" | "text" | "json";
  text?: string;
  bytes?: Uint8Array;
  headers: [string, string][];
  idempotencyKey?: string;
  agreed: string[];
  dissented: string[];
  sentAt: number;
  expiresAt: number;
  tier: Tier;
}

export interface SubscriberCopy extends Outcome<Sent> {
  subscriber: string;
}

export interface Agent {
  name(): string;
  relays(): RelayStatus[];
  reload(): Call<void>;
  queues(agent?: string): Call<string>;
  who(): Call<string>;
  trace(id: string): Call<string>;
  previewPurge(to: string, sender?: string): Call<PurgePreview>;
  purge(preview: PurgePreview): Call<string>;
  send(to: string, payload: Outgoing, options: SendOptions): Call<Sent>;
  publish(topic: string, payload: Outgoing, options: SendOptions): Call<SubscriberCopy[]>;
  reply(request: Delivery, payload: Outgoing): Call<Sent>;
  replyError(request: Delivery, reason: string): Call<Sent>;
  request(to: string, payload: Outgoing, timeout?: number): Call<Message>;
  stream(to: string, payload: Outgoing, timeout?: number): Call<Stream>;
  inbox(name: string | null, options: ConsumerOptions): Inbox;
  close(): Call<void>;
}

export interface PurgePreview {
  json(): string;
}

export interface Stream {
  next(): Call<Message | null>;
  close(): void;
}

export interface Inbox {
  hasFailed(): boolean;
  recv(timeout?: number): Call<Message>;
  dispatcher(concurrency?: number, allow?: readonly string[]): Call<Dispatcher>;
  close(): Call<void>;
}

export interface Dispatcher {
  next(many: boolean): Call<[Attempt, Message]>;
  close(): void;
}

export interface Attempt {
  wantsReply(): boolean;
  send(chunk: Outgoing): Call<boolean>;
  finish(reply: Outgoing): Call<void>;
  done(): void;
  fail(reason: string): void;
  abandon(): void;
  stop(): void;
}

interface Addon {
  Executor: new (wake: () => void) => Executor;
  connect(executor: Executor, options: object): Call<Agent>;
  settle(delivery: Delivery, reason?: string): Call<void>;
  retry(delivery: Delivery, reason: string, after?: number): Call<void>;
  giveUp(delivery: Delivery, reason: string): void;
  isCancelled(delivery: Delivery): boolean;
  cancelled(delivery: Delivery): Call<void> | null;
  waitForLogs(): Call<void>;
  takeLogs(): string[];
  runCommandLine(args: string[]): number;
  exitWithParent(): void;
}

export const addon = load();

function load(): Addon {
  const platform = `${process.platform}-${process.arch}`;
  const file = fileURLToPath(new URL(`mirrornet.${platform}.node`, import.meta.url));
  if (!existsSync(file)) {
    throw new Error(`this copy of mirrornet was not built for ${platform}: there is no ${file}`);
  }
  const module = { exports: {} };
  process.dlopen(module, file);
  return module.exports as Addon;
}
