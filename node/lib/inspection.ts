/** What the relays prove of queues, agents and messages. Whatever they do not prove is `null`. */

import type { PurgePreview as NativePreview } from "./native.js";

/** How one relay answered, in words that follow its name and are safe to print. */
export interface RelayAnswer {
  relay: string;
  /** Why it gave no answer. */
  problem: string | null;
  /** How it contradicted the majority. It may be lying, or have been out of reach. */
  differs: string | null;
}

/** The rows that a majority of relays vouches for. */
export interface Listing<Row> {
  rows: Row[];
  /** False if rows may be missing, since too few relays have answered or agree. */
  complete: boolean;
  relays: RelayAnswer[];
}

/** The messages from one agent that wait for one address. */
export interface Queue {
  to: string;
  sender: string;
  messages: number | null;
  /** The least and the most that it may be, which are known even when `messages` is not. */
  messagesRange: [number, number];
  bytes: number | null;
  bytesRange: [number, number];
  /** When the oldest was sent. */
  oldest: Date | null;
  /** The limit for which the relays refuse more, such as `mailbox_rounds`. */
  full: string | null;
  deadLetters: boolean;
  /** The relays that contradict these numbers. */
  differs: string[];
}

/** Whether an agent is running. */
export interface Presence {
  agent: string;
  online: boolean | null;
  /** How many consumers each inbox has that is being read. `""` is the agent's own. */
  inboxes: Record<string, number>;
  /** False if this agent may have more inboxes or consumers than that. */
  complete: boolean;
  /** The relays that contradict this. */
  differs: string[];
}

/** What has become of a message. */
export interface Trace {
  id: string;
  state: "waiting" | "delivered" | "rejected" | "expired" | "unknown";
  to: string | null;
  /** It is known only while the message is waiting, as is `expiresAt`. */
  sentAt: Date | null;
  expiresAt: Date | null;
  purgedBy: string | null;
  relays: RelayAnswer[];
}

/** A purge that a majority of relays has on disk. */
export interface Purged {
  to: string;
  /** How many the preview had. Some may have been delivered since. */
  messages: number;
  relays: RelayAnswer[];
}

/** The messages that `Agent.purge` would reject. */
export interface PurgePreview {
  readonly to: string;
  readonly messages: number;
  /** How many each agent sent. */
  readonly senders: Readonly<Record<string, number>>;
  /** False if more may be waiting. */
  readonly complete: boolean;
  readonly relays: readonly RelayAnswer[];
}

interface QueueJson extends Pick<Queue, "to" | "messages" | "bytes" | "full" | "differs"> {
  from: string;
  messages_range: [number, number];
  bytes_range: [number, number];
  oldest: string | null;
  dead_letters: boolean;
}

interface PresenceJson extends Omit<Presence, "inboxes"> {
  consumers: Record<string, number>;
}

interface TraceJson extends Pick<Trace, "id" | "state" | "to" | "relays"> {
  sent_at: string | null;
  expires_at: string | null;
  purged_by: string | null;
}

const nativePreviews = new WeakMap<PurgePreview, NativePreview>();

/** @internal */
export function readQueues(json: string): Listing<Queue> {
  const listing = JSON.parse(json) as Listing<QueueJson>;
  const rows = listing.rows.map((row) => ({
    to: row.to,
    sender: row.from,
    messages: row.messages,
    messagesRange: row.messages_range,
    bytes: row.bytes,
    bytesRange: row.bytes_range,
    oldest: date(row.oldest),
    full: row.full,
    deadLetters: row.dead_letters,
    differs: row.differs,
  }));
  return { ...listing, rows };
}

/** @internal */
export function readPresence(json: string): Listing<Presence> {
  const listing = JSON.parse(json) as Listing<PresenceJson>;
  const rows = listing.rows.map(({ agent, online, consumers, complete, differs }) => ({
    agent,
    online,
    inboxes: consumers,
    complete,
    differs,
  }));
  return { ...listing, rows };
}

/** @internal */
export function readTrace(json: string): Trace {
  const { sent_at, expires_at, purged_by, ...rest } = JSON.parse(json) as TraceJson;
  return { ...rest, sentAt: date(sent_at), expiresAt: date(expires_at), purgedBy: purged_by };
}

/** @internal */
export function readPreview(native: NativePreview): PurgePreview {
  const preview = JSON.parse(native.json()) as PurgePreview;
  nativePreviews.set(preview, native);
  return preview;
}

/** @internal */
export function nativePreview(preview: PurgePreview): NativePreview {
  const native = nativePreviews.get(preview);
  if (!native) throw new TypeError("purge takes the very object that previewPurge returned");
  return native;
}

function date(text: string | null): Date | null {
  return text === null ? null : new Date(text);
}
