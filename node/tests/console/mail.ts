import assert from "node:assert/strict";
import { test } from "node:test";

import { deferred, serve } from "../support.js";
import {
  assertFitsItsWidth,
  click,
  HOSTILE,
  HOSTILE_AS_SHOWN,
  join,
  open,
  shows,
  startConsole,
} from "./support.js";

const PHONE = { viewport: { width: 360, height: 740 }, colorScheme: "dark" } as const;
const MARKUP = "main :is(img, script, b)";

test("held mail is only text, and is released or discarded while its agent runs", async (t) => {
  const [bob, scraper] = await Promise.all([join("bob"), join("scraper")]);
  const handled = deferred<unknown>();
  serve(t, bob, "notes", (message) => handled.resolve(message.payload));
  const { url } = await startConsole(t, "bob");
  const page = await open(t, `${url}#held`, PHONE);
  await shows(page.locator("main"), "Nothing is held");

  const headers = { note: "<b>bold</b>" };
  // It has more hidden characters than the page marks one by one.
  const hostile = HOSTILE.repeat(100);
  const kept = await scraper.send("bob/notes", hostile, { headers });
  const long = await scraper.send("bob/notes", Buffer.alloc(70_000, "W\xff", "latin1"));
  const keptCard = page.getByRole("article", { name: kept.id });
  const longCard = page.getByRole("article", { name: long.id });
  assert.equal(await keptCard.locator("pre").textContent(), HOSTILE_AS_SHOWN.repeat(100));
  await shows(keptCard, "note=<b>bold</b>", "sandboxed");
  await shows(longCard, "W\\xffW", "The last 4.4 KiB are not shown");
  assert.equal(await page.locator(MARKUP).count(), 0);
  await assertFitsItsWidth(page);

  // Enter and Escape both decline, and the focus comes back to the button.
  await longCard.getByRole("button", { name: "Discard…" }).focus();
  for (const key of ["Enter", "Escape"]) {
    await longCard.locator("button:focus:not([aria-disabled])").waitFor();
    await page.keyboard.press("Enter");
    await shows(page.getByRole("dialog"), "Discard this message?", long.id);
    await page.keyboard.press(key);
  }
  await click(keptCard, "Release");
  assert.equal(await handled.promise, hostile);
  await keptCard.waitFor({ state: "detached" });
  assert.equal(await longCard.count(), 1);

  await click(longCard, "Discard…");
  await click(page.getByRole("dialog"), "Discard");
  await shows(page.locator("main"), "Nothing is held");
});

test("a dead letter is only text, and is sent back or discarded", async (t) => {
  const [alice, bob] = await Promise.all([join("alice"), join("bob")]);
  const { url } = await startConsole(t, "bob");
  const page = await open(t, `${url}#dead`);
  await shows(page.locator("main"), "No dead letters");

  let isMended = false;
  const handled = deferred<string>();
  const handler = ({ id }: { id: string }) => {
    if (!isMended) throw new Error("<b>no\u202e</b>");
    handled.resolve(id);
  };
  serve(t, bob, "builds", handler, { attempts: 1 });
  const unread = await alice.send("bob", "for bob alone");
  const first = await alice.send("bob/builds", HOSTILE);
  const second = await alice.send("bob/builds", "another");
  const firstCard = page.getByRole("article", { name: first.id });
  const secondCard = page.getByRole("article", { name: second.id });
  assert.equal(await firstCard.locator("pre").textContent(), HOSTILE_AS_SHOWN);
  await shows(firstCard, "<b>no\\u{202e}</b>", "1 attempt");
  assert.equal(await page.locator(MARKUP).count(), 0);

  // A card's buttons move when its content comes, and a click at that moment is lost.
  await shows(secondCard.locator("pre"), "another");
  await click(secondCard, "Discard…");
  await click(page.getByRole("dialog"), "Discard");
  await secondCard.waitFor({ state: "detached" });
  isMended = true;
  await click(firstCard, "Retry");
  assert.equal(await handled.promise, first.id);
  await shows(page.locator("main"), "No dead letters");

  // The console has run all this while in bob's name, and has left his mail alone.
  for await (const message of bob.inbox()) {
    assert.deepEqual([message.id, message.attempt], [unread.id, 1]);
    await message.ack();
    break;
  }
});
