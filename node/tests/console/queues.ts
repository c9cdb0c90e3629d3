import assert from "node:assert/strict";
import { test } from "node:test";

import { serve } from "../support.js";
import {
  assertFitsItsWidth,
  click,
  go,
  HOSTILE,
  join,
  MAILBOX_ROUNDS,
  open,
  shows,
  startConsole,
  verdict,
} from "./support.js";

test("an operator sees why sends are refused, finds a message, and purges what was shown", async (t) => {
  const [alice, carol] = await Promise.all([join("alice"), join("carol")]);
  const send = () => alice.send("carol/jobs", "work", { wait: "all" });
  const { id } = await send();
  for (let sent = 1; sent < MAILBOX_ROUNDS; sent++) await send();
  const { url } = await startConsole(t, "ops");
  const page = await open(t, url);
  const main = page.locator("main");
  const search = page.getByRole("searchbox");
  await shows(verdict(page), "some for carol/jobs is refused");
  await shows(main, "Sends from alice to carol/jobs are refused", "mailbox_rounds");

  // From the keyboard alone: is anyone serving it, and where is this message?
  await page.keyboard.press("3");
  await shows(page.getByRole("row", { name: /^alice/ }), "refused: full at carol/jobs");
  await page.keyboard.press("/");
  await page.keyboard.type("carol/jobs");
  await shows(main, "Nobody is serving carol/jobs.");
  serve(t, carol, "other", () => null);
  await shows(page.getByRole("row", { name: /^carol/ }), "carol/other");
  await page.keyboard.type("!");
  assert.equal(await search.inputValue(), "carol/jobs!", "an update took the focus");
  await search.fill("carol/other");
  await shows(main, "carol/other is being served.");

  await go(page, "Find");
  const byId = page.getByRole("searchbox", { name: "Message id" });
  await byId.fill(HOSTILE);
  await byId.press("Enter");
  await shows(main, "is not a message id");
  assert.equal(await main.locator("img").count(), 0);
  await byId.fill(id);
  await byId.press("Enter");
  await shows(page.locator(".fate"), "Waiting", "carol/jobs");

  await go(page, "Queues");
  const queue = (to: string) => page.getByRole("row").filter({ hasText: to });
  const depth = (to: string) => queue(to).locator("[data-label=Messages]");
  await shows(depth("carol/jobs"), new RegExp(`^${MAILBOX_ROUNDS}$`));
  await queue("carol/jobs").locator(".sparkline.age .line[d*=L]").waitFor({ state: "attached" });
  await page.setViewportSize({ width: 320, height: 640 });
  await assertFitsItsWidth(page);
  await click(page, "Purge mail from alice to carol/jobs");
  await shows(page.getByRole("dialog"), `Purge ${MAILBOX_ROUNDS} messages?`);
  await click(page.getByRole("dialog"), "Purge");
  // The depth falls with a majority, and the notice comes once the other relays have room too.
  await shows(page.locator("#notice"), `Purged ${MAILBOX_ROUNDS} messages`);
  await shows(depth("carol/jobs"), /^0$/);

  // Mail that comes while the question is open is not what the operator agreed to.
  const shown = await alice.send("carol/later", "shown", { wait: "all" });
  await click(page, "Purge mail from alice to carol/later");
  await shows(page.getByRole("dialog"), "Purge 1 message?");
  const late = await alice.send("carol/later", "not shown", { wait: "all" });
  await click(page.getByRole("dialog"), "Purge");
  await page.goto(`${url}#find?q=${shown.id}`);
  await shows(page.locator(".fate"), "It was purged by ops.");
  await page.goto(`${url}#find?q=${late.id}`);
  await shows(page.locator(".fate"), "Waiting", "carol/later");
});

test("an agent without the rights sees only its own queues, and cannot purge", async (t) => {
  const [alice, bob] = await Promise.all([join("alice"), join("bob")]);
  await alice.send("carol/private", "not for bob", { wait: "all" });
  await bob.send("carol/own", "from bob", { wait: "all" });
  const { url } = await startConsole(t, "bob");
  const page = await open(t, `${url}#queues`);
  await shows(page.getByRole("table"), "carol/own");
  assert.doesNotMatch(await page.locator("main").innerText(), /private|Purge/);

  const data = { ask: "preview_purge", to: "carol/own", from: "bob" };
  assert.match(await (await page.request.post(`${url}api`, { data })).text(), /may not purge/);
});
