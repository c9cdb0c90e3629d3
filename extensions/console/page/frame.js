/** What surrounds every view: the header, the tabs, and the browser's own tab. */

import { h } from "./dom.js";
import { number } from "./format.js";
import { icon } from "./icons.js";
import { callout } from "./parts.js";
import { visible } from "./text.js";

/**
 * @typedef {object} View
 * @property {string} id
 * @property {string} label
 * @property {(overview: Overview, verdict: Verdict) => import("./dom.js").Item[]} draw
 * @property {(overview: Overview) => Amount | null} [badge] how many things there await a decision
 * @property {(query: string) => void} [open]
 * @property {() => Promise<void>} [load]
 */
/** @typedef {import("./verdict.js").Verdict} Verdict */

/** @type {Record<Verdict["tone"], string>} */
const TAB_COLOURS = { good: "#12936f", warn: "#d58a00", bad: "#dc3d43", idle: "#8b918f" };

/**
 * @param {View[]} views
 * @param {View} current
 * @param {Overview | null} overview
 * @param {Verdict} verdict
 */
export function frame(views, current, overview, verdict) {
  const tabs = views.map((view) => tab(view, view === current, overview));
  return [
    h(
      "header",
      {},
      h(
        "div",
        { class: "masthead" },
        h("span", { class: "brand" }, icon("mirror"), "MIRROR"),
        overview && h("span", { class: "whose" }, h("bdi", {}, overview.network)),
        overview && h("span", { class: "whose" }, `as ${overview.agent}`),
        h("a", { class: `pill ${verdict.tone}`, href: "#overview" }, verdict.label),
      ),
      h("nav", { "aria-label": "Views" }, tabs),
    ),
    h(
      "main",
      { id: "view", tabindex: -1, "aria-label": current.label },
      verdict.isOutage &&
        h("div", { class: "outage", role: "alert" }, callout("warn", verdict.text, verdict.detail)),
      overview &&
        h(
          "div",
          { key: current.id, class: verdict.isOutage ? "view stale" : "view" },
          current.draw(overview, verdict),
        ),
    ),
    h(
      "footer",
      {},
      h("kbd", {}, "1"),
      " to ",
      h("kbd", {}, String(views.length)),
      " choose a view, and ",
      h("kbd", {}, "/"),
      " searches.",
    ),
  ];
}

/**
 * @param {Overview | null} overview
 * @param {Verdict} verdict
 */
export function showInTab(overview, verdict) {
  const title = [verdict.label, overview?.network, "MIRROR"].filter(Boolean).join(" · ");
  if (document.title !== visible(title)) document.title = visible(title);
  const dot = `<circle cx="8" cy="8" r="6" fill="${TAB_COLOURS[verdict.tone]}"/>`;
  const image = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16">${dot}</svg>`;
  const address = `data:image/svg+xml,${encodeURIComponent(image)}`;
  const link = document.querySelector("link[rel=icon]");
  if (link?.getAttribute("href") !== address) link?.setAttribute("href", address);
}

/**
 * @param {View} view
 * @param {boolean} isCurrent
 * @param {Overview | null} overview
 */
function tab(view, isCurrent, overview) {
  const badge = overview && view.badge?.(overview);
  return h(
    "a",
    { key: view.id, href: `#${view.id}`, "aria-current": isCurrent && "page" },
    view.label,
    badge?.at_least
      ? h("span", { class: "badge" }, number(badge.at_least), !badge.is_exact && "+")
      : null,
  );
}
