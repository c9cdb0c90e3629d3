/** What became of one message, by its id. */

import { ask, reason } from "../api.js";
import { h } from "../dom.js";
import { sentence } from "../format.js";
import { disc } from "../icons.js";
import { searchField } from "../listing.js";
import { callout, empty, heading, link, relayNotes } from "../parts.js";
import { redraw } from "../updates.js";

/** How often the message is asked about again. */
const PERIOD = 3000;

/** @type {Record<Trace["state"], [import("../icons.js").Tone, string, string]>} */
const STATES = {
  waiting: ["warn", "Waiting", "The relays have it, and its recipient is not done with it yet."],
  delivered: ["good", "Delivered", "Its recipient acknowledged it."],
  rejected: ["bad", "Rejected", "Its recipient refused it."],
  expired: ["bad", "Expired", "Its time ran out before it was read."],
  unknown: [
    "idle",
    "Unknown",
    "No majority of the relays can say. It may never have been stored, have been settled too long ago, or be mail that this agent may not see.",
  ],
};

let typed = "";
/** @type {{ id: string, askedAt: number, trace?: Trace, problem?: string } | null} */
let search = null;

/** @type {import("../frame.js").View} */
export const find = {
  id: "find",
  label: "Find",
  open(query) {
    typed = query;
    begin();
  },
  load() {
    if (search && Date.now() - search.askedAt > PERIOD) void trace(search);
    return Promise.resolve();
  },
  draw() {
    /** @param {Event} event */
    const oninput = (event) => (typed = /** @type {HTMLInputElement} */ (event.target).value);
    /** @param {Event} event */
    const onsubmit = (event) => {
      event.preventDefault();
      begin();
      redraw();
    };
    const submit = h("button", { class: "primary" }, "Find");
    return [
      heading("Find a message", "Learn where a message is, or what became of it."),
      h("form", { role: "search", onsubmit }, searchField("Message id", typed, oninput), submit),
      h("div", { class: "result", "aria-live": "polite" }, result()),
    ];
  },
};

function begin() {
  const id = typed.trim();
  search = id ? { id, askedAt: 0 } : null;
  if (search) void trace(search);
}

/** @param {NonNullable<typeof search>} asked */
async function trace(asked) {
  asked.askedAt = Infinity;
  try {
    asked.trace = await ask("trace", { id: asked.id });
    asked.problem = undefined;
  } catch (error) {
    asked.trace = undefined;
    asked.problem = reason(error);
  }
  asked.askedAt = Date.now();
  redraw();
}

function result() {
  if (!search) {
    const advice =
      "It looks like `alice:3f9c…:0`. `mirror send --json` prints it, and a handler has it as `message.id`.";
    return empty("Paste a message's id", advice);
  }
  const { trace, problem } = search;
  if (problem) return callout("warn", "That could not be looked up.", sentence(problem));
  if (!trace) return empty("Asking the relays…");
  const { state, to, kept } = trace;
  const [tone, title] = STATES[state];
  const since = kept === "held" ? "The guard now holds it." : "It is now a dead letter.";
  return h(
    "section",
    { class: "panel fate" },
    disc(tone),
    h(
      "div",
      {},
      h("h2", {}, title),
      h("p", {}, meaning(trace), " ", kept && link(kept, trace.id, since)),
      h("p", {}, h("code", {}, trace.id), to !== null && [" to ", link("queues", to, to)]),
      times(trace),
      relayNotes(trace.relays),
    ),
  );
}

/** @param {Trace} trace */
function meaning({ state, to, purged_by }) {
  if (purged_by !== null) return `It was purged by ${purged_by}.`;
  const isCloaked = state === "unknown" && to !== null;
  return isCloaked
    ? "Its recipient has settled it, and cover traffic hides how."
    : STATES[state][2];
}

/** @param {Trace} trace */
function times({ sent_at, expires_at }) {
  if (sent_at === null || expires_at === null) return null;
  /** @param {string} time */
  const local = (time) => new Date(time).toLocaleString();
  return h("p", { class: "note" }, `Sent ${local(sent_at)}, and expires ${local(expires_at)}.`);
}
