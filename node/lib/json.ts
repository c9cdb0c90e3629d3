/** JSON in which integers of any size survive, and which refuses what it would change. */

import { BadPayload } from "./errors.js";

/** As deep as canonical JSON goes. It also stops at a value that contains itself. */
const MAX_DEPTH = 128;
/** The time to read an integer grows faster than its length. Python has the same limit. */
const MAX_DIGITS = 4300;
/** From here on, canonical JSON writes a number with an exponent. */
const FIRST_WITH_EXPONENT = 1e21;
/** How many steps of the way to a bad value an error shows. */
const SHOWN_STEPS = 8;
/** Canonical JSON has no lone surrogate, so one can mark the strings that stand for integers. */
const MARKED = /^\ud800-?\d+$/u;

type Path = (string | number)[];

export function encodeJson(value: unknown): string {
  return write(value, []);
}

/** An integer that a `number` cannot be trusted to hold becomes a `bigint`. */
export function decodeJson(text: string): unknown {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  let isInString = false;
  const marked = text.replace(/\\.|"|-?\d[\d.eE+-]*/g, (token) => {
    if (token === '"') isInString = !isInString;
    const isLarge = !isInString && /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
    return isLarge ? `"\\ud800${token}"` : token;
  });
  return JSON.parse(marked, (_, value: unknown) =>
    typeof value === "string" && MARKED.test(value) ? readInteger(value.slice(1)) : value,
  );
}

function readInteger(digits: string): bigint {
  if (isTooLong(digits)) throw new RangeError(`an integer has more than ${MAX_DIGITS} digits`);
  return BigInt(digits);
}

function isTooLong(digits: string): boolean {
  return digits.replace("-", "").length > MAX_DIGITS;
}

function write(given: unknown, path: Path): string {
  const value = hasToJson(given) ? given.toJSON() : given;
  if (value === null || typeof value === "boolean" || typeof value === "string") {
    return JSON.stringify(value);
  }
  if (typeof value === "number") return writeNumber(value, path);
  if (typeof value === "bigint") {
    const digits = value.toString();
    return isTooLong(digits) ? refuse(path, `has more than ${MAX_DIGITS} digits`) : digits;
  }
  if (path.length === MAX_DEPTH) {
    refuse(path, `is nested more than ${MAX_DEPTH} deep, or contains itself`);
  }
  if (Array.isArray(value)) {
    return `[${Array.from(value, (item, index) => writeAt(index, item, path)).join()}]`;
  }
  const type = Object.prototype.toString.call(value).slice("[object ".length, -1);
  if (type !== "Object") refuse(path, `is of type ${type}, which JSON lacks`);
  const members = Object.entries(value as object).filter(([, item]) => item !== undefined);
  const written = members.map(
    ([key, item]) => `${JSON.stringify(key)}:${writeAt(key, item, path)}`,
  );
  return `{${written.join()}}`;
}

function writeAt(step: string | number, value: unknown, path: Path): string {
  path.push(step);
  const written = write(value, path);
  path.pop();
  return written;
}

function writeNumber(value: number, path: Path): string {
  if (!Number.isFinite(value)) refuse(path, `is ${value}, which JSON lacks`);
  // `String` would round its last digits, and the receiver would read an unequal integer.
  const size = Math.abs(value);
  const isRounded = size > Number.MAX_SAFE_INTEGER && size < FIRST_WITH_EXPONENT;
  return String(isRounded ? BigInt(value) : value);
}

/** A `Buffer` has the method too, and would arrive as something else. */
function hasToJson(value: unknown): value is { toJSON(): unknown } {
  if (typeof value !== "object" || value === null || ArrayBuffer.isView(value)) return false;
  return "toJSON" in value && typeof value.toJSON === "function";
}

function refuse(path: Path, problem: string): never {
  const shown = path.slice(0, SHOWN_STEPS).map((step) => `[${JSON.stringify(step)}]`);
  const more = path.length > SHOWN_STEPS ? "..." : "";
  throw new BadPayload(`payload${shown.join("")}${more} ${problem}`);
}
