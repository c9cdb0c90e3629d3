import assert from "node:assert/strict";
import { mkdtemp, readdir, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";

import { click, go, open, run, shows, verdict } from "./support.js";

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
