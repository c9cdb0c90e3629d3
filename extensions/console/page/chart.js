/** Depth or age over time. The line starts from zero, and breaks where nothing was known. */

import { h } from "./dom.js";
import { duration, number } from "./format.js";

const WIDTH = 200;
const HEIGHT = 40;

/** @typedef {"messages" | "age"} Measure */

/**
 * @param {Sample[]} history
 * @param {Measure} measure
 */
export function sparkline(history, measure) {
  const start = history[0]?.at ?? 0;
  const top = Math.max(1, peak(history, measure));
  /** @type {[number, number][][]} */
  const runs = [[]];
  for (const sample of history) {
    const value = sample[measure];
    const x = (WIDTH * (sample.at - start)) / Math.max(1, span(history));
    if (value === null) runs.push([]);
    else runs.at(-1)?.push([x, HEIGHT * (1 - value / top)]);
  }
  const drawn = runs.filter((run) => run.length > 1);
  const label = `At most ${words(peak(history, measure), measure)} in ${duration(span(history))}`;
  const shape = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" };
  return h(
    "svg",
    { class: `sparkline ${measure}`, ...shape, role: "img", "aria-label": label },
    h("path", { class: "area", d: drawn.map(area).join("") }),
    h("path", { class: "line", d: drawn.map(line).join("") }),
  );
}

/**
 * A sparkline with its scales written out.
 * @param {Sample[]} history
 * @param {Measure} measure
 */
export function chart(history, measure) {
  return h(
    "div",
    { class: "chart" },
    h("span", { class: "peak" }, words(peak(history, measure), measure)),
    sparkline(history, measure),
    h("span", {}, `${duration(span(history))} ago`),
    h("span", {}, "now"),
  );
}

/** @param {[number, number][]} run */
function line(run) {
  return `M${run.map(([x, y]) => `${x.toFixed(1)} ${y.toFixed(1)}`).join("L")}`;
}

/** @param {[number, number][]} run */
function area(run) {
  return `${line(run)}V${HEIGHT}H${(run[0]?.[0] ?? 0).toFixed(1)}Z`;
}

/**
 * @param {Sample[]} history
 * @param {Measure} measure
 */
function peak(history, measure) {
  return Math.max(0, ...history.map((sample) => sample[measure] ?? 0));
}

/** @param {Sample[]} history */
function span(history) {
  return (history.at(-1)?.at ?? 0) - (history[0]?.at ?? 0);
}

/**
 * @param {number} value
 * @param {Measure} measure
 */
function words(value, measure) {
  return measure === "age" ? duration(value) : number(value);
}
