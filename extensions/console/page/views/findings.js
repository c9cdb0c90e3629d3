/** The evidence against each liar, and whatever else needs a person. */

import { h } from "../dom.js";
import { amount, count, duration, list, sentence, withLocalTimes } from "../format.js";
import { disc } from "../icons.js";
import { link, withCommands } from "../parts.js";

/** @typedef {{ tone: import("../icons.js").Tone, text: string, advice: import("../dom.js").Child }} Item */

/** @param {Status} status */
export function evidence(status) {
  const liars = status.relays.filter((relay) => relay.state === "lying");
  return liars.map(({ name, findings }) => {
    const title = `Evidence against ${name}`;
    const lines = findings.map((it) => h("li", {}, sentence(`it ${withLocalTimes(it.text)}`)));
    const advice = findings.findLast((it) => it.advice.includes("--retire")) ?? findings[0];
    return h(
      "section",
      { key: name, class: "panel evidence", "aria-label": title },
      h("h2", {}, disc("bad"), title),
      h("ul", {}, lines),
      h("p", {}, withCommands(advice?.advice ?? "")),
    );
  });
}

/**
 * @param {Overview} overview
 * @param {Status} status
 */
export function attention(overview, status) {
  const items = [
    ...aboutRelays(status),
    ...aboutAnswers(overview),
    ...aboutQueues(overview),
    ...aboutKeptMail(overview),
  ];
  const lines = items.map(({ tone, text, advice }) =>
    h("li", {}, disc(tone), h("div", {}, h("strong", {}, text), h("p", {}, advice))),
  );
  return h(
    "section",
    { class: "panel attention", "aria-label": "Worth a look" },
    h("h2", {}, "Worth a look"),
    lines.length > 0 ? h("ul", {}, lines) : h("p", { class: "note" }, "Nothing else needs you."),
  );
}

/**
 * Relays with the same finding share a line.
 * @param {Status} status
 * @returns {Item[]}
 */
function aboutRelays(status) {
  /** @type {Map<string, Finding & { names: string[] }>} */
  const alike = new Map();
  for (const relay of status.relays.filter((it) => it.state !== "lying")) {
    for (const finding of relay.findings) {
      const names = [...(alike.get(finding.text)?.names ?? []), relay.name];
      alike.set(finding.text, { ...finding, names });
    }
  }
  const theirs = [...alike.values()].map(({ names, text, advice }) => {
    const who = names.length === 1 ? names.join() : `Each of ${list(names)}`;
    return { text: `${who} ${withLocalTimes(text)}.`, advice };
  });
  const own = status.findings.map(({ text, advice }) => ({ text: sentence(text), advice }));
  return [...own, ...theirs].map(({ text, advice }) => {
    return { tone: "warn", text, advice: withCommands(advice) };
  });
}

/**
 * A relay can pass every test message, and still give false counts.
 * @param {Overview} overview
 */
export function differences({ queues, agents }) {
  const answers = [queues, agents].flatMap((it) => (it.state === "known" ? it.value.relays : []));
  return answers.flatMap(({ relay, differs }) => (differs === null ? [] : [{ relay, differs }]));
}

/**
 * @param {Overview} overview
 * @returns {Item[]}
 */
function aboutAnswers(overview) {
  const liars = overview.status?.relays.filter((it) => it.state === "lying") ?? [];
  const others = differences(overview).filter((it) => !liars.some(({ name }) => name === it.relay));
  return others.map(({ relay, differs }) => ({
    tone: "warn",
    text: `The figures of ${relay} are outvoted.`,
    advice: `It ${withLocalTimes(differs)}. It may be lying, or have missed mail while it was away.`,
  }));
}

/**
 * @param {Overview} overview
 * @returns {Item[]}
 */
function aboutQueues({ queues, now }) {
  if (queues.state === "pending") return [];
  if (queues.state === "unknown") {
    return [
      { tone: "info", text: "The queues are unknown.", advice: link("queues", "", "See why") },
    ];
  }
  const { full, unserved, is_complete } = queues.value;
  /** @param {Queue} queue */
  const contents = (queue) => {
    const messages = amount(queue.messages, (value) => count(value, "message")) ?? "mail";
    const oldest = queue.oldest === null ? "" : `, the oldest ${duration(now - queue.oldest)} old`;
    return `It has ${messages} from ${queue.from}${oldest}. `;
  };
  /** @type {Item[]} */
  const items = [];
  for (const queue of full.rows) {
    const { from, to, is_served } = queue;
    const text = `Sends from ${from} to ${to} are refused: the queue has reached ${queue.full ?? ""}.`;
    const why = is_served === false && `Nobody is serving ${to}. `;
    items.push({
      tone: "warn",
      text,
      advice: [why, contents(queue), link("queues", to, "See the queue")],
    });
  }
  for (const queue of unserved.rows) {
    const advice = [contents(queue), link("queues", queue.to, "See the queue")];
    items.push({ tone: "info", text: `Nobody is serving ${queue.to}.`, advice });
  }
  const more = full.matching + unserved.matching - items.length;
  if (more > 0) {
    const text = `The same goes for ${count(more, "more queue")}.`;
    items.push({ tone: "info", text, advice: link("queues", "", "See the queues") });
  }
  if (!is_complete) {
    const advice = "Too few relays have answered or agree.";
    items.push({ tone: "warn", text: "Some queues are unknown.", advice });
  }
  return items;
}

/**
 * @param {Overview} overview
 * @returns {Item[]}
 */
function aboutKeptMail({ held, dead, agent }) {
  /** @type {Item[]} */
  const items = [];
  if (held.state === "known" && held.value > 0) {
    const text = `The guard of ${agent} holds ${count(held.value, "message")}.`;
    items.push({ tone: "info", text, advice: link("held", "", "Review held mail") });
  }
  if (dead.state === "known" && dead.value.count > 0) {
    const bound = dead.value.is_partial ? "at least " : "";
    const text = `The handlers of ${agent} gave up on ${bound}${count(dead.value.count, "message")}.`;
    items.push({ tone: "info", text, advice: link("dead", "", "Review dead letters") });
  }
  return items;
}
