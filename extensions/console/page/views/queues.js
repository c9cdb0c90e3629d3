/** Each sender's queue at each address, with its depth and age over time. */

import { button, confirmed } from "../actions.js";
import { ask } from "../api.js";
import { chart, sparkline } from "../chart.js";
import { h } from "../dom.js";
import { age, amount, count, size } from "../format.js";
import { Listing, table } from "../listing.js";
import {
  differing,
  empty,
  figure,
  heading,
  incomplete,
  pill,
  RELAY_ADVICE,
  relayNotes,
  route,
  unknown,
  whenKnown,
} from "../parts.js";

const COLUMNS = ["Queue", "Messages", "Oldest", "Size", "State"];

/** @type {Listing<Queue>} */
const listing = new Listing((selection) => ask("queues", selection));

/** @type {import("../frame.js").View} */
export const queues = {
  id: "queues",
  label: "Queues",
  open: (query) => listing.open(query),
  load: () => listing.load(),
  draw(overview) {
    const { agent, now, may_inspect, may_purge } = overview;
    const about = may_inspect
      ? "Mail that waits at the relays, for every agent."
      : `Mail that waits at the relays, to or from ${agent}. An agent with \`may_inspect\` sees everyone's.`;
    const none = empty(
      "No mail is waiting",
      `A message shows here until its recipient is done with it. To see one, run \`mirror send --as ${agent} --to ${agent}/test hello\`.`,
    );
    const totals = overview.queues.state === "known" ? overview.queues.value : null;
    const columns = may_purge ? [...COLUMNS, "Action"] : COLUMNS;
    /** @param {Queue[]} rows */
    const drawRows = (rows) =>
      table(
        "Queues",
        columns,
        rows.map((queue) => row(queue, overview)),
      );
    return [
      heading("Queues", about),
      totals && charts(totals, now),
      totals?.is_complete === false && incomplete(),
      listing.search("Filter by sender or address"),
      ...whenKnown(listing.reading, now, RELAY_ADVICE, (page) =>
        listing.draw(page, none, drawRows),
      ),
      totals && relayNotes(totals.relays),
    ];
  },
};

/**
 * @param {QueueTotals} totals
 * @param {number} now
 */
function charts(totals, now) {
  const { messages, queues, history } = totals;
  const where = queues > 0 ? `in ${count(queues, "queue")}` : "";
  return h(
    "div",
    { class: "figures charts" },
    figure("Messages waiting", amount(messages) ?? unknown(), where, chart(history, "messages")),
    figure("Oldest message", age(totals, now) ?? unknown(), "", chart(history, "age")),
  );
}

/**
 * @param {Queue} queue
 * @param {Overview} overview
 */
function row(queue, { now, may_purge }) {
  const { from, to, messages, history } = queue;
  /**
   * @param {string | null} value
   * @param {import("../chart.js").Measure} measure
   */
  const trend = (value, measure) =>
    h(
      "div",
      { class: "trend" },
      h("span", {}, value ?? unknown()),
      history && sparkline(history, measure),
    );
  const cells = [
    route(from, to),
    trend(amount(messages), "messages"),
    trend(age(queue, now), "age"),
    amount(queue.bytes, size) ?? unknown(),
    h("div", { class: "pills" }, states(queue), differing(queue.differs)),
  ];
  const action = messages.at_least > 0 && purgeButton(queue);
  return { key: `${from} ${to}`, cells: may_purge ? [...cells, action] : cells };
}

/** @param {Queue} queue */
function states({ full, is_served, is_dead_letters }) {
  const refusing = full !== null && pill("bad", `full: ${full}`);
  if (is_dead_letters) return [refusing, pill("idle", "dead letters")];
  if (is_served === null) return [refusing, pill("idle", "consumer unknown")];
  return [refusing, is_served ? pill("good", "being served") : pill("warn", "nobody serving")];
}

/** @param {Queue} queue */
function purgeButton({ from, to }) {
  const subject = `from ${from} to ${to}`;
  return button("Purge…", { subject, name: `Purge mail ${subject}` }, async () => {
    const { ticket, messages, is_complete } = await ask("preview_purge", { from, to });
    if (messages === 0) return "No majority of the relays has any mail there now.";
    const details = [
      h("p", {}, route(from, to)),
      !is_complete && h("p", {}, "More may be waiting, on which too few relays agree."),
      h("p", {}, "This cannot be undone. Mail that is sent from now on is kept."),
    ];
    if (!(await confirmed(`Purge ${count(messages, "message")}?`, "Purge", details))) return;
    await ask("purge", { ticket });
    return `Purged ${count(messages, "message")} ${subject}.`;
  });
}
