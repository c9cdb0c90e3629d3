/** This agent's held mail and dead letters, each with its content and its buttons. */

import { button, confirmed } from "../actions.js";
import { ask, reason } from "../api.js";
import { h } from "../dom.js";
import { count, duration, sentence, size } from "../format.js";
import { Listing } from "../listing.js";
import { empty, heading, pill, RELAY_ADVICE, route, whenKnown, withCommands } from "../parts.js";
import { redraw } from "../updates.js";

/** @typedef {import("../dom.js").Item} Item */
/**
 * @typedef {object} Kind
 * @property {"held" | "dead"} id
 * @property {string} label
 * @property {string} command the one that shows a whole payload
 * @property {(overview: Overview) => Amount | null} badge
 * @property {(overview: Overview) => string} about
 * @property {import("../dom.js").Spec} none
 * @property {string} advice what to do if the list cannot be read
 * @property {{ label: string, ask: "release" | "retry", done: string }} pass
 */

export const held = view({
  id: "held",
  label: "Held mail",
  command: "mirror quarantine show",
  badge: ({ held }) => (held.state === "known" ? { at_least: held.value, is_exact: true } : null),
  about: ({ agent }) => `Messages that the guard of ${agent} keeps from it until a person decides.`,
  none: empty(
    "Nothing is held",
    "Held mail is in the agent's state directory. If you expected some, run the console on the agent's machine, with the same `--state`.",
  ),
  advice: "Run the console as the user that the agent runs as.",
  pass: { label: "Release", ask: "release", done: "Released to" },
});

export const dead = view({
  id: "dead",
  label: "Dead letters",
  command: "mirror dead show",
  badge: ({ dead }) =>
    dead.state === "known"
      ? { at_least: dead.value.count, is_exact: !dead.value.is_partial }
      : null,
  about({ agent, dead }) {
    const isPartial = dead.state === "known" && dead.value.is_partial;
    const rest = isPartial
      ? " There are more than are shown here, and `mirror dead list` has them all."
      : "";
    return `Messages that the handlers of ${agent} could not finish.${rest}`;
  },
  none: empty(
    "No dead letters",
    "A message comes here when every attempt at it has failed. Once the handler is mended, you can send it back.",
  ),
  advice: RELAY_ADVICE,
  pass: { label: "Retry", ask: "retry", done: "Sent back to" },
});

/**
 * @param {Kind} kind
 * @returns {import("../frame.js").View}
 */
function view(kind) {
  /** @type {Listing<Mail>} */
  const listing = new Listing((selection) => ask(kind.id, selection));
  /**
   * What each row on show holds, drawn once since it may be long, or why that cannot be read.
   * @type {Map<string, Item[] | string | null>}
   */
  const contents = new Map();

  /** @param {string} key */
  async function loadContent(key) {
    contents.set(key, null);
    const content = await ask("content", { of: kind.id, key }).then((it) => body(kind, it), reason);
    if (contents.has(key)) contents.set(key, content);
    redraw();
  }

  return {
    id: kind.id,
    label: kind.label,
    badge: kind.badge,
    open: (query) => listing.open(query),
    async load() {
      await listing.load();
      const { reading } = listing;
      const keys = reading.state === "known" ? reading.value.rows.map((row) => row.key) : [];
      for (const key of contents.keys()) if (!keys.includes(key)) contents.delete(key);
      const unread = keys.filter((key) => typeof contents.get(key) !== "object");
      for (const key of unread) void loadContent(key);
    },
    draw(overview) {
      /** @param {Mail[]} rows */
      const drawRows = (rows) => {
        const cards = rows.map((mail) => card(kind, mail, contents.get(mail.key), overview.now));
        return h("div", { class: "stack" }, cards);
      };
      return [
        heading(kind.label, kind.about(overview)),
        listing.search("Filter by id, address or reason"),
        ...whenKnown(listing.reading, overview.now, kind.advice, (page) =>
          listing.draw(page, kind.none, drawRows),
        ),
      ];
    },
  };
}

/**
 * @param {Kind} kind
 * @param {Mail} mail
 * @param {Item[] | string | null | undefined} content
 * @param {number} now
 */
function card(kind, mail, content, now) {
  const facts = [
    `${duration(now - mail.at)} ago`,
    mail.attempts !== null && count(mail.attempts, "attempt"),
    mail.tier,
    size(mail.size),
  ];
  const isRead = typeof content === "object" && content !== null;
  const reasons = mail.reasons.map((text) => h("li", {}, h("bdi", {}, text)));
  return h(
    "article",
    { key: mail.key, class: "panel mail", "aria-label": mail.id },
    h(
      "div",
      { class: "title" },
      h("h2", {}, route(mail.from, mail.to)),
      h("span", {}, facts.filter(Boolean).join(" · ")),
    ),
    h("ul", { class: "reasons", "aria-label": "Why it is here" }, reasons),
    isRead ? content : h("p", { class: "note" }, sentence(content ?? "reading it")),
    h(
      "div",
      { class: "foot" },
      h("code", {}, mail.id),
      h(
        "div",
        { class: "buttons" },
        mail.is_released && pill("good", "released, and waiting for its consumer"),
        discardButton(kind, mail),
        isRead && !mail.is_released && passButton(kind, mail),
      ),
    ),
  );
}

/**
 * @param {Kind} kind
 * @param {Content} content
 */
function body(kind, { format, labels, text, omitted }) {
  const pairs = labels.flatMap(([name, value]) => [
    h("dt", {}, name),
    h("dd", {}, h("bdi", {}, value)),
  ]);
  const rest = `The last ${size(omitted)} are not shown. \`${kind.command}\` prints them.`;
  const isLong = text.length > 1500 || text.split("\n").length > 12;
  const region = { tabindex: 0, role: "region", "aria-label": `Payload, sent as ${format}` };
  return [
    labels.length > 0 && h("dl", {}, pairs),
    h("pre", region, text),
    isLong && h("p", { class: "note" }, "Scroll the payload to read all of it."),
    omitted > 0 && h("p", { class: "omitted" }, withCommands(rest)),
  ];
}

/**
 * @param {Kind} kind
 * @param {Mail} mail
 */
function passButton({ pass }, { key, to }) {
  return button(pass.label, { subject: key, style: "primary" }, async () => {
    await ask(pass.ask, { key });
    return `${pass.done} ${to}.`;
  });
}

/**
 * @param {Kind} kind
 * @param {Mail} mail
 */
function discardButton(kind, { key, id, from, to }) {
  return button("Discard…", { subject: key }, async () => {
    const details = [
      h("p", {}, route(from, to)),
      h("p", {}, h("code", {}, id)),
      h("p", {}, "Its sender is not told, and this cannot be undone."),
    ];
    if (!(await confirmed("Discard this message?", "Discard", details))) return;
    await ask("discard", { of: kind.id, key });
    return "Discarded.";
  });
}
