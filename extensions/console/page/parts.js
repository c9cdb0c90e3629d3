/** The small pieces that several views are made of. */

import { h } from "./dom.js";
import { duration, sentence, subject, withLocalTimes } from "./format.js";
import { disc, icon } from "./icons.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./icons.js").Tone} Tone */

export const RELAY_ADVICE = "The overview says which relays are out of reach, and what to do.";

/** A reading that is older than this says so. */
const STALE_AFTER = 30_000;

/**
 * @param {string} title
 * @param {string} about
 */
export function heading(title, about) {
  return h("div", { class: "heading" }, h("h1", {}, title), h("p", {}, withCommands(about)));
}

/**
 * @param {Tone} tone
 * @param {string} text
 * @param {string} advice
 */
export function callout(tone, text, advice) {
  const words = h("div", {}, h("strong", {}, text), h("p", {}, withCommands(advice)));
  return h("div", { class: `callout ${tone}` }, disc(tone), words);
}

/**
 * @param {string} title
 * @param {string} advice
 */
export function empty(title, advice = "") {
  const words = [h("h2", {}, title), h("p", {}, withCommands(advice))];
  return h("div", { class: "empty" }, icon("tray"), words);
}

/**
 * Draws a reading's value, or says why there is none.
 * @template T
 * @param {Reading<T>} reading
 * @param {number} now
 * @param {string} advice what to do if it cannot be read
 * @param {(value: T) => import("./dom.js").Item[]} drawValue
 */
export function whenKnown(reading, now, advice, drawValue) {
  if (reading.state === "pending") return [empty("Reading…")];
  if (reading.state === "unknown") {
    return [callout("warn", "This is unknown for now.", `${sentence(reading.problem)}\n${advice}`)];
  }
  const age = now - reading.at;
  const note = age > STALE_AFTER && h("p", { class: "note" }, `As of ${duration(age)} ago.`);
  return [...drawValue(reading.value), note];
}

/**
 * @param {Tone} tone
 * @param {string} text
 */
export function pill(tone, text) {
  return h("span", { class: `pill ${tone}` }, text);
}

export function unknown() {
  return h("span", { class: "unknown" }, "unknown");
}

/**
 * Names the relays whose answer is not the one shown.
 * @param {string[]} relays
 */
export function differing(relays) {
  return relays.length > 0 && pill("idle", subject(relays, "differs", "differ"));
}

/**
 * Says which relays gave no answer, or another than the one shown.
 * @param {RelayAnswer[]} answers
 */
export function relayNotes(answers) {
  const notes = answers.flatMap(({ relay, problem, differs }) => {
    const text = differs ?? problem;
    return text === null ? [] : [h("li", { key: relay }, `${relay} ${withLocalTimes(text)}.`)];
  });
  return notes.length > 0 && h("ul", { class: "note" }, notes);
}

export function incomplete() {
  const advice = `Too few relays have answered or agree. ${RELAY_ADVICE}`;
  return callout("warn", "Some rows may be missing.", advice);
}

/**
 * @param {string} from
 * @param {string} to
 */
export function route(from, to) {
  const arrow = h("span", { class: "arrow", role: "img", "aria-label": "to" }, icon("arrow"));
  return h("span", { class: "route" }, h("span", {}, from), arrow, h("strong", {}, to));
}

/**
 * @param {string} view
 * @param {string} query
 * @param {...Child} children
 */
export function link(view, query, ...children) {
  const search = query && `?${new URLSearchParams({ q: query }).toString()}`;
  return h("a", { href: `#${view}${search}` }, ...children);
}

/**
 * Advice has its commands between backticks.
 * @param {string} advice
 */
export function withCommands(advice) {
  return advice.split("`").map((piece, index) => (index % 2 ? h("code", {}, piece) : piece));
}

/**
 * @param {Child} label
 * @param {Child} value
 * @param {string} unit
 * @param {Child} picture
 */
export function figure(label, value, unit = "", picture = null) {
  return h(
    "section",
    { class: "figure" },
    h("h2", {}, label),
    h("p", {}, h("strong", {}, value), unit && ` ${unit}`),
    picture,
  );
}
