import assert from "node:assert/strict";
import { test } from "node:test";

import { assertFitsItsWidth, go, net, open, shows, startConsole, verdict } from "./support.js";

test("the verdict follows the relays, until they and then the console have gone", async (t) => {
  const { url, child } = await startConsole(t, "scraper");
  const page = await open(t, url);
  const faultsLeft = page.locator(".figure", { hasText: "Faults left" });
  await shows(verdict(page), "Mail is safe and moving.");
  await shows(faultsLeft, "2 of 2");
  await shows(page.getByRole("group", { name: "cloud" }), "r1", "r2");
  await shows(page.getByRole("group", { name: "<b>east</b>" }), "<i>region</i>", "r2", "r3");
  assert.equal(await page.getByRole("button").count(), 0, "only the demo has controls");

  await net.compromise(["r4"]);
  await shows(verdict(page), "Mail is safe and moving, but r4 is lying.");
  await shows(faultsLeft, "1 of 2");
  const evidence = page.getByRole("region", { name: "Evidence against r4" });
  await shows(evidence, "something other than the canary", "--retire r4");
  await shows(page.getByRole("group", { name: "cloud" }), "cannot be spared");
  await page.setViewportSize({ width: 320, height: 640 });
  await assertFitsItsWidth(page);

  await net.kill("r1", "r2", "r3");
  await shows(verdict(page), "Mail has stopped: 1 of 5 relays is working, and it takes 3.");
  await net.kill("r4", "r5");
  await shows(verdict(page), "No relay can be reached from here.");
  await go(page, "Queues");
  await shows(page.locator("main"), "This is unknown");

  child.kill("SIGKILL");
  await shows(page.getByRole("alert"), "The console is not answering.", "start it again");
  assert.match(await page.title(), /^Offline/);
});
