/** Puts figures into words. */

const NUMBER = new Intl.NumberFormat("en");
const LIST = new Intl.ListFormat("en-GB");
const TIME = /\d{4}-\d\d-\d\dT[\d:.]+Z/g;
const MOST_NAMED = 5;

/** @param {number} value */
export function number(value) {
  return NUMBER.format(value);
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function count(value, noun) {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/**
 * @param {string[]} names
 * @param {number} total how many there are, if `names` has only the first
 */
export function list(names, total = names.length) {
  const named = names.slice(0, MOST_NAMED);
  return LIST.format(total > named.length ? [...named, `${total - named.length} more`] : named);
}

/**
 * Such as "r1 is" or "r1 and r2 are".
 * @param {string[]} names
 * @param {string} singular
 * @param {string} plural
 */
export function subject(names, singular = "is", plural = "are") {
  return `${list(names)} ${names.length === 1 ? singular : plural}`;
}

/** @param {number} millis */
export function duration(millis) {
  const seconds = Math.max(0, Math.floor(millis / 1000));
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172_800) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86_400)} days`;
}

/** @param {number} bytes */
export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const step = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  const scaled = bytes / 1024 ** step;
  return `${scaled.toFixed(step > 0 && scaled < 10 ? 1 : 0)} ${units[step] ?? ""}`;
}

/**
 * @param {Amount | null} value
 * @param {(value: number) => string} words
 * @returns {string | null} null if nothing is known
 */
export function amount(value, words = number) {
  if (value?.is_exact) return words(value.at_least);
  return value?.at_least ? `at least ${words(value.at_least)}` : null;
}

/**
 * The age of a queue's oldest message.
 * @param {{ messages: Amount, oldest: number | null }} queue
 * @param {number} now
 * @returns {string | null} null if it is not known
 */
export function age({ messages, oldest }, now) {
  if (oldest !== null) return duration(now - oldest);
  return messages.is_exact && messages.at_least === 0 ? "none" : null;
}

/**
 * Gives a clause a capital and a full stop.
 * @param {string} clause
 */
export function sentence(clause) {
  return `${clause.charAt(0).toUpperCase()}${clause.slice(1)}${clause.endsWith(".") ? "" : "."}`;
}

/** @param {string} text */
export function withLocalTimes(text) {
  return text.replace(TIME, (time) => {
    const date = new Date(time);
    const isToday = date.toDateString() === new Date().toDateString();
    return isToday ? date.toLocaleTimeString() : date.toLocaleString();
  });
}
