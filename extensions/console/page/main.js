/** Follows the address bar, and keeps the page up to date with the console. */

import { ask, Unreachable } from "./api.js";
import { draw, element } from "./dom.js";
import { frame, showInTab } from "./frame.js";
import { updates } from "./updates.js";
import { verdictOn } from "./verdict.js";
import { agents } from "./views/agents.js";
import { find } from "./views/find.js";
import { dead, held } from "./views/mail.js";
import { overview } from "./views/overview.js";
import { queues } from "./views/queues.js";

const VIEWS = [overview, queues, agents, find, held, dead];
const PERIOD = 1000;
/** A hidden page shows only its title and icon. */
const HIDDEN_PERIOD = 10_000;
/** The console has the overview ready, so one that takes this long has hung. */
const OVERVIEW_TIMEOUT = 10_000;

let view = overview;
/** @type {Overview | null} */
let latest = null;
/** @type {Unreachable | null} */
let outage = null;
let rounds = 0;
let timer = 0;

function redraw() {
  const verdict = verdictOn(latest, outage);
  draw(element("page"), frame(VIEWS, view, latest, verdict));
  showInTab(latest, verdict);
}

async function refresh() {
  const round = ++rounds;
  clearTimeout(timer);
  try {
    const [answer] = await Promise.all([ask("overview", {}, OVERVIEW_TIMEOUT), view.load?.()]);
    if (round !== rounds) return;
    latest = answer;
    outage = null;
  } catch (error) {
    if (round !== rounds) return;
    outage = error instanceof Unreachable ? error : new Unreachable("gone");
  }
  timer = setTimeout(() => void refresh(), document.hidden ? HIDDEN_PERIOD : PERIOD);
  redraw();
}

/** An address ends like `#queues?q=bob`. */
function navigate() {
  const [id, query] = location.hash.slice(1).split("?");
  view = VIEWS.find((it) => it.id === id) ?? overview;
  view.open?.(new URLSearchParams(query).get("q") ?? "");
  redraw();
  void refresh();
}

/** @param {KeyboardEvent} event */
function handleKey(event) {
  const isTyping = event.target instanceof HTMLInputElement;
  const isAsking = document.querySelector("dialog[open]") !== null;
  if (isTyping || isAsking || event.ctrlKey || event.metaKey || event.altKey) return;
  const chosen = VIEWS[Number(event.key) - 1];
  if (chosen) {
    location.hash = chosen.id;
  } else if (event.key === "/") {
    event.preventDefault();
    if (!document.getElementById("search")) {
      history.pushState(null, "", `#${find.id}`);
      navigate();
    }
    element("search").focus();
  }
}

updates.addEventListener("redraw", redraw);
updates.addEventListener("refresh", () => void refresh());
document.addEventListener("visibilitychange", () => void refresh());
addEventListener("keydown", handleKey);
addEventListener("hashchange", () => {
  navigate();
  scrollTo(0, 0);
  // The link that was followed may have gone with its view.
  if (document.activeElement === document.body) element("view").focus({ preventScroll: true });
});
navigate();
