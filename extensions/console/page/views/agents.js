/** Who is online, what each serves, and what keeps its mail from being sent. */

import { ask } from "../api.js";
import { h } from "../dom.js";
import { amount, count, list } from "../format.js";
import { Listing, table } from "../listing.js";
import {
  callout,
  differing,
  empty,
  heading,
  incomplete,
  link,
  pill,
  RELAY_ADVICE,
  relayNotes,
  unknown,
  whenKnown,
} from "../parts.js";

const COLUMNS = ["Agent", "Presence", "Serving", "Waiting for it", "Sent, waiting", "Refusals"];

/**
 * An address finds its agent even if nobody serves it.
 * @type {Listing<AgentRow>}
 */
const listing = new Listing(({ filter, offset }) =>
  ask("agents", { filter: agentOf(filter), offset }),
);

/** @type {import("../frame.js").View} */
export const agents = {
  id: "agents",
  label: "Agents",
  open: (query) => listing.open(query),
  load: () => listing.load(),
  draw({ agent, agents, now, may_inspect }) {
    const about = may_inspect
      ? "Every agent, as a majority of its relays sees it."
      : `The agents that ${agent} may write to. The counts are only of mail to or from ${agent}.`;
    const totals = agents.state === "known" ? agents.value : null;
    const none = empty("No agents to show", "`mirror invite NAME` adds one.");
    /** @param {AgentRow[]} rows */
    const drawRows = (rows) =>
      table(
        "Agents",
        COLUMNS,
        rows.map((it) => row(it, agent)),
      );
    return [
      heading("Agents", about),
      totals?.is_complete === false && incomplete(),
      listing.search("An agent, or an address like bob/jobs"),
      ...whenKnown(listing.reading, now, RELAY_ADVICE, (page) => [
        whoServes(listing.filter.trim(), page.rows),
        ...listing.draw(page, none, drawRows),
      ]),
      totals && relayNotes(totals.relays),
    ];
  },
};

/** @param {string} address */
function agentOf(address) {
  return address.split("/")[0] ?? "";
}

/**
 * @param {string} address
 * @param {AgentRow[]} rows
 */
function whoServes(address, rows) {
  const owner = rows.find((it) => it.name === agentOf(address));
  if (!owner || !/\/./.test(address)) return null;
  const { serves, online, name, is_complete } = owner;
  const consumers = serves.first.find(([served]) => served === address)?.[1];
  if (consumers)
    return callout(
      "good",
      `${address} is being served.`,
      `It has ${is_complete ? "" : "at least "}${count(consumers, "consumer")}.`,
    );
  if (online === null || !is_complete || serves.count > serves.first.length) return null;
  const advice = `Its mail waits until ${name} opens that inbox.`;
  return callout("warn", `Nobody is serving ${address}.`, advice);
}

/**
 * @param {AgentRow} agent
 * @param {string} own the console's agent, which is online if only for that reason
 */
function row(agent, own) {
  const { name, online } = agent;
  const presence = pill(online ? "good" : "idle", online ? "online" : "offline");
  /** @param {Amount | null} messages */
  const depth = (messages) => {
    const text = amount(messages);
    return text !== null && messages?.at_least ? link("queues", name, text) : (text ?? unknown());
  };
  const cells = [
    [h("strong", {}, name), name === own && h("span", { class: "note" }, " this console")],
    h("div", { class: "pills" }, online === null ? unknown() : presence, differing(agent.differs)),
    serving(agent),
    depth(agent.waiting),
    depth(agent.sent),
    refusals(agent),
  ];
  return { key: name, cells };
}

/** @param {AgentRow} agent */
function serving({ online, serves, is_complete }) {
  if (serves.count === 0)
    return online === null || !is_complete ? unknown() : h("span", { class: "note" }, "nothing");
  const bound = is_complete ? "" : " or more";
  const addresses = serves.first.map(([address, consumers]) =>
    h("code", {}, address, consumers > 1 && ` ×${consumers}${bound}`),
  );
  const more = serves.count - serves.first.length;
  return h("div", { class: "pills" }, addresses, more > 0 && `and ${more} more`);
}

/** @param {AgentRow} agent */
function refusals({ refused_at: full, may_send_to: to, may_receive_from: from }) {
  /** @param {Some<string>} names */
  const only = (names) => `only ${list(names.first, names.count)}`;
  const rules = [
    to && (to.count ? `may write to ${only(to)}` : "may only reply"),
    from && (from.count ? `takes mail from ${only(from)}` : "takes only replies"),
  ].filter((rule) => rule !== null);
  if (full.count === 0 && rules.length === 0) return null;
  return h(
    "div",
    { class: "pills" },
    full.count > 0 && pill("bad", `refused: full at ${list(full.first, full.count)}`),
    rules.length > 0 && h("span", { class: "note" }, rules.join("; ")),
  );
}
