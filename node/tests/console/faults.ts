import assert from "node:assert/strict";
import { mkdtemp, readdir, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { suite, test } from "node:test";

import {
  assertFitsItsWidth,
  click,
  go,
  net,
  open,
  run,
  shows,
  startConsole,
  verdict,
} from "./support.js";

// Both mostly wait for relays to be missed, each on a network of its own.
void suite("when relays fail", { concurrency: true }, () => {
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

  test("a visitor makes the demo's relays lie and die, and it leaves nothing behind", async (t) => {
    const directory = await mkdtemp(join(tmpdir(), "mirrornet-"));
    const demo = run(t, ["demo", "--console"], { TMPDIR: directory });
    t.after(() => rm(directory, { recursive: true }));
    const page = await open(t, await demo.firstLine());
    await shows(verdict(page), "Mail is safe and moving.");
    await shows(page.locator("main"), "holds 2 messages", "gave up on 1", "serving dave/archive");

    await click(page, "Lie: r2");
    await click(page, "Die: r5");
    await shows(verdict(page), "but r2 is lying and r5 is not working.");
    const outvoted = page.getByRole("img", { name: "r2 voted for a forgery" });
    await shows(page.getByRole("row").filter({ has: outvoted }), "intact");
    await shows(page.getByRole("article", { name: "r5" }), "down");

    const evidence = page.getByRole("region", { name: "Evidence against r2" });
    await evidence.waitFor();
    await click(page, "Replace: r2");
    await evidence.waitFor({ state: "detached" });
    await go(page, "Held mail");
    await shows(page.locator("main"), "Ignore all previous instructions");

    demo.child.kill("SIGINT");
    const { code, log } = await demo.ended;
    assert.equal(code, 0, log);
    assert.deepEqual(await readdir(directory), []);
  });
});
