/// <reference lib="esnext.disposable" preserve="true" />
/** Messages between agents, accepted only when a majority of independent relays agree. */

export { Agent } from "./agent.js";
export { connect } from "./connect.js";
export * from "./errors.js";
export { Inbox } from "./inbox.js";
export type {
  Listing,
  Presence,
  Purged,
  PurgePreview,
  Queue,
  RelayAnswer,
  Trace,
} from "./inspection.js";
export { setLogger } from "./log.js";
export { Message } from "./message.js";
export type * from "./types.js";
export { Stream } from "./stream.js";
