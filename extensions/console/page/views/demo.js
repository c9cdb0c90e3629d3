/** What only the demo has: a say in each relay's conduct, and the votes on its latest messages. */

import { button } from "../actions.js";
import { ask } from "../api.js";
import { h } from "../dom.js";
import { disc } from "../icons.js";
import { link } from "../parts.js";

/** @type {Record<Conduct, [string, Conduct][]>} */
const CHOICES = {
  honest: [
    ["Lie", "lying"],
    ["Die", "dead"],
  ],
  lying: [["Replace", "honest"]],
  dead: [["Restart", "honest"]],
};

/** @type {Record<"agreed" | "dissented" | "unheard", [import("../icons.js").Tone, string]>} */
const BALLOTS = {
  agreed: ["good", "voted for it"],
  dissented: ["bad", "voted for a forgery"],
  unheard: ["idle", "not waited for"],
};

/**
 * @param {string} relay
 * @param {Demo} demo
 */
export function controls(relay, demo) {
  const buttons = CHOICES[demo.relays[relay] ?? "honest"].map(([label, conduct]) =>
    button(label, { subject: relay, name: `${label}: ${relay}` }, async () => {
      await ask("set_relay", { relay, conduct });
      return undefined;
    }),
  );
  // One button takes another's place, and keeps the focus.
  const unkeyed = buttons.map((it) => ({ ...it, props: { ...it.props, key: "choice" } }));
  return h("div", { class: "buttons" }, unkeyed);
}

/** @param {Demo} demo */
export function votes(demo) {
  const relays = Object.keys(demo.relays);
  const head = ["Message", ...relays, "Outcome"].map((text) => h("th", { scope: "col" }, text));
  const rows = demo.votes.map((vote) => row(vote, relays));
  const legend = Object.values(BALLOTS).map(([tone, text]) => h("span", {}, disc(tone), text));
  return h(
    "section",
    { class: "panel votes", "aria-label": "The vote" },
    h(
      "div",
      { class: "title" },
      h("h2", {}, "The vote"),
      h("span", {}, "bob accepts what three relays agree that alice sent"),
    ),
    h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, rows)),
    h("p", { class: "legend" }, legend),
  );
}

/**
 * @param {Vote} vote
 * @param {string[]} relays
 */
function row({ id, number, text, agreed, dissented, is_delivered }, relays) {
  const ballots = relays.map((relay) => {
    const other = dissented.includes(relay) ? BALLOTS.dissented : BALLOTS.unheard;
    const [tone, meaning] = agreed.includes(relay) ? BALLOTS.agreed : other;
    return h("td", {}, h("span", { role: "img", "aria-label": `${relay} ${meaning}` }, disc(tone)));
  });
  const outcome = is_delivered
    ? [...ballots, h("td", { class: "good" }, "intact")]
    : [h("td", { class: "bad", colspan: relays.length + 1 }, "has not arrived")];
  return h("tr", { key: number }, h("td", {}, id ? link("find", id, text) : text), outcome);
}
