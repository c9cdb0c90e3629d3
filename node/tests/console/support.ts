import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { after, type TestContext } from "node:test";

import { command } from "mirrornet/testing";
import { type BrowserContextOptions, chromium, type Locator, type Page } from "playwright-core";

import { start } from "../support.js";

/** The limit of every wait, none of which takes more than a few seconds on an idle machine. */
const PATIENCE = 90_000;

export const MAILBOX_ROUNDS = 6;

/** Markup, a terminal's escape, a right-to-left override, a tag character and a closing script. */
export const HOSTILE = "<img src=x onerror=alert(1)>\u001b[2J\u202egnp.exe\u{e0041}</script>`&amp;";
export const HOSTILE_AS_SHOWN =
  "<img src=x onerror=alert(1)>\\u{1b}[2J\\u{202e}gnp.exe\\u{e0041}</script>`&amp;";

const GROUPS = `
[[group]]
name = "cloud"
kind = "provider"
relays = ["r1", "r2"]

[[group]]
name = "<b>east</b>"
kind = "<i>region</i>"
relays = ["r2", "r3"]`;

export const { net, join } = await start(
  {
    relays: 5,
    limits: { grace: "2s", max_message: "256KiB", mailbox_rounds: MAILBOX_ROUNDS },
    rules: {
      bob: 'quarantine = { hold_up_to = "sandboxed" }',
      scraper: 'tier = "sandboxed"\nmay_send_to = ["bob"]',
      ops: `may_inspect = true\nmay_purge = true\n${GROUPS}`,
    },
  },
  ["alice", "bob", "carol", "scraper", "ops"],
);

const browser = await chromium.launch({
  executablePath:
    process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"]).toString().trim(),
  args: ["--disable-gpu", "--disable-quic"],
  timeout: PATIENCE,
});
after(() => browser.close());

/** Runs `mirror` until the test ends. */
export function run(t: TestContext, args: string[], env = {}) {
  const [node, script] = command();
  const child = spawn(node, [script, ...args], { env: { PATH: process.env.PATH, ...env } });
  let log = "";
  child.stderr.on("data", (data: Buffer) => (log += data.toString()));
  const ended = once(child, "close").then(([code]) => ({ code: code as number | null, log }));
  t.after(() => {
    child.kill("SIGKILL");
    return ended;
  });
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const firstLine = async () => {
    const line = await lines.next();
    return line.done ? assert.fail((await ended).log) : line.value;
  };
  return { child, ended, firstLine };
}

export async function startConsole(t: TestContext, name: string) {
  const options = [`--topology=${net.topology}`, `--as=${name}`, "--interval=500ms"];
  const running = run(t, ["console", ...options]);
  return { ...running, url: await running.firstLine() };
}

/** Fails the test if the page throws, breaks its policy, raises an alert or looks elsewhere. */
export async function open(t: TestContext, url: string, options: BrowserContextOptions = {}) {
  const page = await browser.newPage({ reducedMotion: "reduce", ...options });
  page.setDefaultTimeout(PATIENCE);
  const faults: string[] = [];
  const base = url.split("#")[0] ?? url;
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("dialog", (dialog) => faults.push(`an alert: ${dialog.message()}`));
  page.on("console", (line) => /Policy|Trusted/.test(line.text()) && faults.push(line.text()));
  page.on("request", (request) => request.url().startsWith(base) || faults.push(request.url()));
  t.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  return page;
}

/** Waits until each text is somewhere in `within`. */
export async function shows(within: Locator, ...texts: (string | RegExp)[]) {
  const matching = texts.reduce((found, hasText) => found.filter({ hasText }), within);
  await matching.first().waitFor();
}

export function verdict(page: Page) {
  return page.locator(".verdict h1");
}

export function click(within: Page | Locator, name: string) {
  return within.getByRole("button", { name, exact: true }).click();
}

export function go(page: Page, view: string) {
  return page.getByRole("navigation").getByRole("link", { name: view }).click();
}

export async function assertFitsItsWidth(page: Page) {
  const excess = "document.documentElement.scrollWidth - document.documentElement.clientWidth";
  assert.ok((await page.evaluate<number>(excess)) <= 0);
}
