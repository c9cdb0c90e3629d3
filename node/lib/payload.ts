/** Encodes a value, with what goes beside it, for the addon. */

import { isUint8Array } from "node:util/types";

import { BadPayload } from "./errors.js";
import { encodeJson } from "./json.js";
import { Message } from "./message.js";
import type { Outgoing } from "./native.js";
import type { Attachments } from "./types.js";

export function encode(value: unknown, { headers, idempotencyKey }: Attachments = {}): Outgoing {
  const outgoing = encodeValue(value);
  if (headers !== undefined) outgoing.headers = encodeHeaders(headers);
  if (idempotencyKey !== undefined)
    outgoing.idempotencyKey = text("idempotencyKey", idempotencyKey);
  return outgoing;
}

function encodeValue(value: unknown): Outgoing {
  if (typeof value === "string") return { text: text("payload", value) };
  if (isUint8Array(value)) return { bytes: value };
  if (value instanceof Message) return { forward: Message.stateOf(value).delivery };
  return { json: encodeJson(value) };
}

function encodeHeaders(headers: object): [string, string][] {
  // A `Map` or a `Headers` has no entries of its own, so it would be sent as none.
  if (Object.prototype.toString.call(headers) !== "[object Object]") {
    throw new TypeError("headers must be a plain object");
  }
  const entries = Object.entries(headers);
  return entries.map(([name, value]) => [text("a header", name), text("a header", value)]);
}

function text(what: string, value: unknown): string {
  if (typeof value !== "string") throw new TypeError(`${what} must be a string`);
  if (!value.isWellFormed())
    throw new BadPayload(`${what} has a lone surrogate, which UTF-8 lacks`);
  return value;
}
