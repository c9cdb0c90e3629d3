/** Line drawings on a square of 16. Each stands beside words that say the same. */

import { h } from "./dom.js";

const PATHS = {
  mirror: "M1 8h14M1 8q7-11 14 0M1 8q7 11 14 0",
  good: "M3.5 8.5l3 3 6-7",
  warn: "M8 3.5v5.5M8 12.2v.1",
  bad: "M4.5 4.5l7 7M11.5 4.5l-7 7",
  idle: "M4.5 8h7",
  info: "M8 7.5v5M8 4v.1",
  arrow: "M2.5 8h11M9.5 4l4 4-4 4",
  search: "M7 2.5a4.5 4.5 0 100 9 4.5 4.5 0 000-9zM10.5 10.5L14 14",
  tray: "M2 9l2-6h8l2 6v4H2zM2 9h3.5l1 1.7h3l1-1.7H14",
};

/** @typedef {"good" | "warn" | "bad" | "idle" | "info"} Tone */

/** @param {keyof PATHS} name */
export function icon(name) {
  const props = { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" };
  return h("svg", props, h("path", { d: PATHS[name] }));
}

/**
 * A tone's icon in a disc of its colour.
 * @param {Tone} tone
 */
export function disc(tone) {
  return h("span", { class: `disc ${tone}` }, icon(tone));
}
