/**
 * Draws each route set's relays within their failure groups. Groups can overlap, so they are put in
 * layers within which none do. The first layer holds the relays, and the others repeat their names.
 */

import { h } from "../dom.js";
import { count, duration } from "../format.js";
import { disc } from "../icons.js";
import { isWorking } from "../verdict.js";
import { controls } from "./demo.js";
import { differences } from "./findings.js";

/** A topology can have a thousand groups. Those that could take the majority are shown first. */
const MOST_OVERLAPPING = 24;
const INVITATION = "They are real, though their groups are made up. Make some lie or die.";

/**
 * @param {Overview} overview
 * @param {Status} status
 */
export function routeSets(overview, status) {
  const age = overview.now - Date.parse(status.at);
  const checked = age < 10_000 ? "checked just now" : `checked ${duration(age)} ago`;
  const panels = status.sets.map((set) => {
    const title = [set.previous ? "Previous relays" : "Relays", set.name].filter(Boolean);
    const note = `${set.majority} of ${set.k} must agree · ${checked}`;
    const relays = status.relays.filter((relay) => set.relays.includes(relay.name));
    // With no fault left, every group would be marked.
    const breaking = set.faults_left ? set.breaking_groups : [];
    return panel(overview, title.join(" of set "), note, relays, breaking);
  });
  const standbys = status.relays.filter((relay) => relay.role === "standby");
  const spare =
    standbys.length > 0 && panel(overview, "Standbys", "They have no vote", standbys, []);
  return [...panels, spare];
}

/**
 * @param {Overview} overview
 * @param {string} title
 * @param {string} note
 * @param {Relay[]} relays
 * @param {string[]} breaking the groups whose loss would now take the majority
 */
function panel(overview, title, note, relays, breaking) {
  const { groups, demo } = overview;
  /** @param {Group} group */
  const members = (group) => relays.filter((relay) => group.relays.includes(relay.name));
  const [main = [], ...others] = layers(groups, relays);
  const loose = relays.filter((relay) => !main.some((it) => it.relays.includes(relay.name)));
  /** @param {Group} group */
  const isBreaking = (group) => breaking.includes(group.name);
  const overlapping = others.flat();
  if (overlapping.length > MOST_OVERLAPPING) {
    overlapping.sort((a, b) => Number(isBreaking(b)) - Number(isBreaking(a)));
  }
  const unshown = overlapping.splice(MOST_OVERLAPPING).length;
  /** @param {Relay} relay */
  const card = (relay) => relayCard(relay, overview);
  return h(
    "section",
    { key: title, class: "panel", "aria-label": title },
    h(
      "div",
      { class: "title" },
      h("h2", {}, title),
      demo && h("span", { class: "invitation" }, INVITATION),
      h("span", {}, note),
    ),
    h(
      "div",
      { class: "groups" },
      main.map((group) => box(group, isBreaking(group), members(group).map(card))),
      loose.map((relay) => h("div", { key: relay.name, class: "group loose" }, card(relay))),
    ),
    overlapping.length > 0 &&
      h(
        "div",
        { class: "groups overlapping" },
        overlapping.map((group) => box(group, isBreaking(group), members(group).map(chip))),
        unshown > 0 && h("p", { class: "note" }, `and ${count(unshown, "more group")}`),
      ),
  );
}

/**
 * Groups of one kind go together, and the layer that covers most relays comes first. A group of one
 * says nothing once its relay is in another.
 * @param {Group[]} groups
 * @param {Relay[]} relays
 */
function layers(groups, relays) {
  const names = relays.map((relay) => relay.name);
  const here = groups
    .map((group) => ({ ...group, relays: group.relays.filter((name) => names.includes(name)) }))
    .filter((group) => group.relays.length > 0);
  const alone = here.filter((group) => group.relays.length === 1 && group.kind === null);
  /** @type {Group[][]} */
  const all = [];
  /** @type {(layer: Group[], group: Group) => boolean} */
  const hasRoom = (layer, group) =>
    layer.every((other) => !other.relays.some((name) => group.relays.includes(name)));
  for (const group of here.filter((it) => !alone.includes(it))) {
    const layer = all.find((it) => it[0]?.kind === group.kind && hasRoom(it, group));
    if (layer) layer.push(group);
    else all.push([group]);
  }
  /** @param {Group[]} layer */
  const covered = (layer) => layer.flatMap((group) => group.relays).length;
  const [main = [], ...others] = all.sort((a, b) => covered(b) - covered(a));
  for (const group of alone) if (hasRoom(main, group)) main.push(group);
  return [main, ...others];
}

/**
 * @param {Group} group
 * @param {boolean} isBreaking
 * @param {import("../dom.js").Spec[]} members
 */
function box({ name, kind }, isBreaking, members) {
  const width = `of-${Math.min(members.length, 4)}`;
  return h(
    "div",
    { key: name, class: `group ${width}`, role: "group", "aria-label": name },
    h(
      "h3",
      {},
      h("bdi", {}, name),
      kind && h("bdi", { class: "kind" }, kind),
      isBreaking && h("span", { class: "breaking" }, "cannot be spared"),
    ),
    h("div", { class: "members" }, members),
  );
}

/**
 * @param {Relay} relay
 * @param {Overview} overview
 */
function relayCard(relay, overview) {
  const { name, state, round_trip_ms: trip, backlog } = relay;
  const full = backlog?.full_percent;
  const speed = trip === null ? "no round trip" : `${trip.toFixed(trip < 10 ? 1 : 0)} ms`;
  const differs = differences(overview).some((it) => it.relay === name);
  const load = differs
    ? h("span", { class: "differs" }, " · figures differ")
    : trip !== null && typeof full === "number" && ` · ${full}% full`;
  return h(
    "article",
    { key: name, class: `relay ${toneOf(relay)} ${state}`, "aria-label": name },
    h("h4", {}, disc(toneOf(relay)), h("span", {}, name), h("span", { class: "state" }, state)),
    h("p", { title: relay.address }, speed, load),
    overview.demo && controls(name, overview.demo),
  );
}

/** @param {Relay} relay */
function chip(relay) {
  const props = { key: relay.name, class: `pill ${toneOf(relay)}`, title: relay.state };
  return h("span", props, relay.name);
}

/** @param {Relay} relay */
function toneOf(relay) {
  if (relay.state === "lying") return "bad";
  return isWorking(relay) ? "good" : "warn";
}
