/** Answers "is it safe, and is mail moving?" in one sentence. The gravest thing decides. */

import { count, list, subject } from "./format.js";

/**
 * @typedef {object} Verdict
 * @property {"good" | "warn" | "bad" | "idle"} tone
 * @property {string} label a word or two, for a tab
 * @property {string} text
 * @property {string} detail
 * @property {boolean} [isOutage] whether it is the console itself that is out of reach
 */

const OUTAGES = {
  gone: "What you see is out of date. If it has stopped, start it again and open the link that it prints.",
  replaced: "It was started again, and has a new link. Open the one that it printed.",
};

/**
 * @param {Overview | null} overview
 * @param {import("./api.js").Unreachable | null} outage
 * @returns {Verdict}
 */
export function verdictOn(overview, outage) {
  if (outage) {
    const text = "The console is not answering.";
    return { tone: "idle", label: "Offline", text, detail: OUTAGES[outage.why], isOutage: true };
  }
  if (!overview?.status) {
    const detail = "A test message is on its way through each of them.";
    return { tone: "idle", label: "Checking", text: "Checking the relays…", detail };
  }
  const { status } = overview;
  const sets = status.sets.filter((set) => !set.previous);
  /** @param {RouteSet} set */
  const liarsIn = (set) => named(status, set.relays, "lying");
  const captured = sets.find((set) => liarsIn(set).length >= set.majority);
  if (captured) return ofCapture(overview, liarsIn(captured));
  const weakest = weakestSet(status);
  return status.healthy ? ofMajority(overview, status, weakest) : ofNoMajority(status, weakest);
}

/**
 * The current route set that can take the fewest more faults.
 * @param {Status} status
 */
export function weakestSet({ sets }) {
  /** @param {RouteSet} set */
  const spare = (set) => set.working - set.majority;
  return sets.filter((set) => !set.previous).reduce((a, b) => (spare(b) < spare(a) ? b : a));
}

/** @param {Relay} relay */
export function isWorking(relay) {
  return relay.state === "healthy" || relay.state === "slow";
}

/**
 * @param {Overview} overview
 * @param {string[]} liars
 * @returns {Verdict}
 */
function ofCapture({ protection }, liars) {
  const power =
    protection === "quorum"
      ? "They can forge or lose any message, since this network does not sign its mail."
      : "They can block or lose mail. They cannot forge it, since it is signed.";
  const text = `Not safe: ${subject(liars)} lying, and that is a majority.`;
  return { tone: "bad", label: "Not safe", text, detail: `${power} Replace them now.` };
}

/**
 * @param {Status} status
 * @param {RouteSet} set
 * @returns {Verdict}
 */
function ofNoMajority(status, set) {
  if (status.relays.every((relay) => relay.via === null && relay.state !== "refusing")) {
    const text = "No relay can be reached from here.";
    const detail =
      "Check this machine's network, and that the relays run. On one machine, `mirror up` starts them.";
    return { tone: "bad", label: "Out of reach", text, detail };
  }
  // A relay that lies or lacks older mail may still be carrying new mail.
  const doubtful = [
    ...named(status, set.relays, "lying"),
    ...named(status, set.relays, "incomplete"),
  ];
  const label =
    set.working + doubtful.length >= set.majority ? "Mail is at risk" : "Mail has stopped";
  const text = `${label}: ${working(set)}, and it takes ${set.majority}.`;
  const detail = `That is as seen from this machine. Mend ${count(set.majority - set.working, "relay")}: what is wrong with each is below.`;
  return { tone: "bad", label, text, detail };
}

/**
 * @param {Overview} overview
 * @param {Status} status
 * @param {RouteSet} weakest
 * @returns {Verdict}
 */
function ofMajority({ queues }, status, weakest) {
  const detail = `${working(weakest)}, as a test message through each has shown. ${margin(weakest)}`;
  /** @type {(label: string, text: string) => Verdict} */
  const warn = (label, text) => ({ tone: "warn", label, text, detail });
  if (status.sets.some((set) => !set.safe && !set.previous)) {
    return warn("Not safe", "Mail is moving, but relays that fail together could take a majority.");
  }
  if (weakest.k === 1)
    return warn("One relay", "Mail is moving, but nobody can outvote its relay.");

  const liars = status.relays.filter((it) => it.state === "lying").map((it) => it.name);
  const failed = status.relays
    .filter((it) => it.role === "voting" && it.state !== "lying" && !isWorking(it))
    .map((it) => it.name);
  const full = queues.state === "known" ? queues.value.full.rows : [];
  const refused = [...new Set(full.map((queue) => queue.to))];
  const troubles = [
    liars.length > 0 && { label: "A relay is lying", clause: `${subject(liars)} lying` },
    failed.length > 0 && { label: "A relay has failed", clause: `${subject(failed)} not working` },
    full.length > 0 && { label: "A queue is full", clause: `some for ${list(refused)} is refused` },
  ].filter((trouble) => trouble !== false);
  if (!troubles[0])
    return { tone: "good", label: "Safe", text: "Mail is safe and moving.", detail };
  const clauses = list(troubles.map((trouble) => trouble.clause));
  return warn(
    troubles[0].label,
    `Mail is safe${full.length > 0 ? "" : " and moving"}, but ${clauses}.`,
  );
}

/** @param {RouteSet} set */
function margin({ faults_left, working, k }) {
  if (!faults_left) return "One more fault would put mail at risk.";
  const which = faults_left === 1 ? "one" : String(faults_left);
  return `Any ${which}${working === k ? "" : " of those"} can fail or lie without harm.`;
}

/** @param {RouteSet} set */
function working({ working, k, name }) {
  const where = name === null ? "" : ` in set ${name}`;
  return `${working} of ${count(k, "relay")}${where} ${working === 1 ? "is" : "are"} working`;
}

/**
 * @param {Status} status
 * @param {string[]} among
 * @param {Relay["state"]} state
 */
function named(status, among, state) {
  const found = status.relays.filter(
    (relay) => relay.state === state && among.includes(relay.name),
  );
  return found.map((relay) => relay.name);
}
