/** The first view: the verdict, the figures behind it, the relays, and what to look at. */

import { sparkline } from "../chart.js";
import { h } from "../dom.js";
import { age, amount, count, number } from "../format.js";
import { disc } from "../icons.js";
import { figure, link, unknown, withCommands } from "../parts.js";
import { weakestSet } from "../verdict.js";
import { votes } from "./demo.js";
import { attention, evidence } from "./findings.js";
import { routeSets } from "./relays.js";

/** @type {import("../frame.js").View} */
export const overview = {
  id: "overview",
  label: "Overview",
  draw(overview, verdict) {
    const { status, demo } = overview;
    const words = [h("h1", {}, verdict.text), h("p", {}, withCommands(verdict.detail))];
    return [
      !verdict.isOutage &&
        h(
          "section",
          { class: `verdict ${verdict.tone}` },
          disc(verdict.tone),
          h("div", { "aria-live": "polite" }, words),
        ),
      h("div", { class: "figures" }, faultsLeft(status), mailFigures(overview)),
      ...(status ? routeSets(overview, status) : []),
      status &&
        h(
          "div",
          { class: "columns" },
          h("div", { class: "stack" }, evidence(status), attention(overview, status)),
          demo && votes(demo),
        ),
    ];
  },
};

/** @param {Status | null} status */
function faultsLeft(status) {
  if (!status) return figure("Faults left", unknown());
  const weakest = weakestSet(status);
  const budget = weakest.k - weakest.majority;
  const left = weakest.faults_left ?? 0;
  const pips = Array.from({ length: budget }, (_, at) => h("i", { class: at >= left && "spent" }));
  const value = weakest.faults_left === null ? "None" : String(left);
  const meter = h("div", { class: "pips", "aria-hidden": "true" }, pips);
  return figure("Faults left", value, weakest.faults_left === null ? "" : `of ${budget}`, meter);
}

/** @param {Overview} overview */
function mailFigures({ queues, agents, now, agent, may_inspect }) {
  const totals = queues.state === "known" ? queues.value : null;
  const present = agents.state === "known" ? agents.value : null;
  const online = present && { at_least: present.online, is_exact: present.unknown === 0 };
  return [
    figure(
      link("queues", "", may_inspect ? "Messages waiting" : `Waiting, to or from ${agent}`),
      amount(totals?.messages ?? null) ?? unknown(),
      totals?.queues ? `in ${count(totals.queues, "queue")}` : "",
      totals && sparkline(totals.history, "messages"),
    ),
    figure(
      link("queues", "", "Oldest message"),
      (totals && age(totals, now)) ?? unknown(),
      "",
      totals && sparkline(totals.history, "age"),
    ),
    figure(
      link("agents", "", "Agents online"),
      amount(online) ?? unknown(),
      present ? `of ${number(present.total)}` : "",
    ),
  ];
}
