import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { test } from "node:test";

import { ConfigError, connect, NoQuorum } from "mirrornet";
import { network } from "mirrornet/testing";

import { logged, payloads, serve, start } from "./support.js";

test("a stream is intact while two of five relays tamper", async (t) => {
  const { net, join } = await start({ relays: 5 });
  await assert.rejects(net.compromise(["r1"], { attack: "nonsense" }), ConfigError);
  await net.compromise(["r1", "r2"]);
  const [alice, bob] = await Promise.all([join("alice"), join("bob")]);
  serve<string[]>(t, bob, "echo", function* ({ payload }) {
    yield* payload;
  });
  while (!logged.some((line) => /r[12] dissented/.test(line))) {
    assert.deepEqual(await payloads(alice.stream("bob/echo", ["a", "b"])), ["a", "b"]);
  }
  const fired = await net.fired();
  assert.deepEqual(Object.keys(fired), ["r1", "r2"]);
  assert.ok(Object.values(fired).some((acts) => acts > 0));
});

test("mail outlasts a crash, and a closed network leaves nothing", async () => {
  await using net = await network(["alice"], { relays: 1 });
  const options = { topology: net.topology, name: "alice" };
  {
    await using alice = await connect(options);
    await alice.send("alice", "kept");
  }
  await net.kill("r1");
  await assert.rejects(connect({ ...options, timeout: 100 }), NoQuorum);
  await net.restart("r1");
  {
    await using alice = await connect(options);
    assert.equal((await alice.inbox().recv()).payload, "kept");
    assert.deepEqual(alice.relays(), [{ relay: "r1" }]);
  }
  await net.close();
  assert.ok(!existsSync(net.directory));
});
