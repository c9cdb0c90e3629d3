import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";

import * as mirrornet from "mirrornet";
import { command } from "mirrornet/testing";

import { start } from "./support.js";

const { net, join } = await start({
  topics: { events: { publishers: ["alice"] } },
  rules: { carol: 'tier = "untrusted"' },
});
const [alice, bob, carol] = await Promise.all([join("alice"), join("bob"), join("carol")]);

function mirror(...args: string[]) {
  const [node, script] = command();
  return execFileSync(node, [script, ...args], { cwd: net.directory, encoding: "utf8" });
}

test("text, bytes and JSON arrive as they were sent", async () => {
  await using inbox = bob.inbox("payloads");
  const tricky = JSON.parse('{"__proto__": {"a": 1}}') as object;
  const values = [
    ...["", "12345678901234567890", "\ufeffé😀", Buffer.from([0, 255]), Buffer.alloc(0)],
    ...[null, true, 0.1, 1e-7, 1e21, Number.MAX_SAFE_INTEGER, 0.12345678901234568],
    ...[2n ** 53n, -(2n ** 53n) - 1n, 10n ** 400n, tricky],
    { id: 2n ** 64n, text: ['\\"', "\\", "9007199254740993", "\u{10000}1"], also: [-(2n ** 70n)] },
  ];
  await Promise.all(values.map((value) => alice.send("bob/payloads", value)));
  for (const value of values) assert.deepEqual((await inbox.recv()).payload, value);
});

test("what JSON has no word for arrives as an equal value", async () => {
  await using inbox = bob.inbox("equal");
  await alice.send("bob/equal", { big: 2 ** 60, small: 7n, at: new Date(0), unset: undefined });
  await alice.send("bob/equal", new Uint8Array([1, 2, 3, 4]).subarray(1, 3));
  const at = "1970-01-01T00:00:00.000Z";
  assert.deepEqual((await inbox.recv()).payload, { big: 2n ** 60n, small: 7, at });
  assert.deepEqual((await inbox.recv()).payload, Buffer.from([2, 3]));
});

test("large integers cross to and from the command with all their digits", async () => {
  await alice.send("bob/digits", { id: 9007199254740993n });
  const printed = mirror("recv", "--as=bob", "--inbox=digits", "--count=1");
  assert.equal(printed.trim(), '{"id":9007199254740993}');
  mirror("send", "--as=bob", "--to=alice/digits", "--format=json", "9".repeat(5000));
  mirror("send", "--as=bob", "--to=alice/digits", "--format=json", "[18446744073709551615]");
  await using inbox = alice.inbox("digits");
  for await (const { payload } of inbox) {
    assert.deepEqual(payload, [2n ** 64n - 1n]);
    break;
  }
  assert.match(mirror("dead", "list", "--as=alice", "--json"), /more than 4300 digits/);
});

test("a value that would change on its way is refused", async () => {
  const cycle: unknown[] = [];
  cycle.push(cycle);
  const values = [NaN, "\ud800", ["\ud800"], [undefined], new Set(), [Buffer.from("a")], cycle];
  for (const value of values) await assert.rejects(alice.send("bob", value), mirrornet.BadPayload);
  await assert.rejects(
    alice.send("bob", { a: [1, new Map()] }),
    /payload\["a"\]\[1\] is of type Map/,
  );
  await assert.rejects(alice.send("bob", "", { headers: new Map() as never }), TypeError);
});

test("sends that are not awaited keep their order, even when they wait for room", async () => {
  await using inbox = bob.inbox<Uint8Array>("order");
  const sizes = Array.from({ length: 200 }, (_, n) => (n % 20 === 0 ? 4 << 20 : 1));
  const sends = sizes.map((size, n) => alice.send("bob/order", new Uint8Array(size).fill(n)));
  for (const n of sizes.keys()) {
    const message = await inbox.recv();
    assert.equal(message.payload[0], n);
    void message.ack();
  }
  await Promise.all(sends);
});

test("headers arrive, and a key delivers one message", async () => {
  await using inbox = bob.inbox("keys");
  const options = { headers: { tenant: "a" }, idempotencyKey: "job-42" };
  const sent = await alice.send("bob/keys", "first", options);
  const first = await inbox.recv();
  assert.deepEqual([first.id, first.sender, first.to], [sent.id, "alice", "bob/keys"]);
  assert.deepEqual([first.headers, first.idempotencyKey], [{ tenant: "a" }, "job-42"]);
  await first.ack();
  await alice.send("bob/keys", "repeat", options);
  await alice.send("bob/keys", "other");
  assert.equal((await inbox.recv()).payload, "other");
});

test("a forwarded message keeps its tier", async () => {
  await using first = alice.inbox("forward");
  await using second = bob.inbox("forward");
  await carol.send("alice/forward", "from the web");
  const message = await first.recv();
  await alice.send("bob/forward", message);
  const forwarded = await second.recv();
  assert.deepEqual([forwarded.payload, forwarded.tier], ["from the web", "untrusted"]);
  await assert.rejects(alice.send("bob/forward", { message }), mirrornet.BadPayload);
});

test("a topic reaches each subscriber", async () => {
  const { sent, failed } = await alice.publish("events", { n: 1 });
  assert.deepEqual([Object.keys(sent), failed], [["bob", "carol"], {}]);
  for (const agent of [bob, carol]) {
    await using inbox = agent.inbox("events");
    assert.deepEqual((await inbox.recv()).payload, { n: 1 });
  }
  await assert.rejects(bob.publish("events", ""), mirrornet.Refused);
  await assert.rejects(alice.publish("nothing", ""), mirrornet.UnknownTopic);
});

test("errors have their classes", async () => {
  await assert.rejects(alice.send("nobody", ""), { name: "UnknownAgent" });
  await assert.rejects(alice.send("a b", ""), mirrornet.BadAddress);
  await assert.rejects(alice.send("bob", "", { timeout: -1 }), mirrornet.ConfigError);
  await assert.rejects(alice.send("bob", "", { idempotencyKey: "" }), mirrornet.BadPayload);
  await assert.rejects(alice.request("bob/unread", "", { timeout: 50 }), mirrornet.NoReply);
  await assert.rejects(join("nobody"), mirrornet.ConfigError);
  await assert.rejects(bob.inbox("bad", { attempts: 0 }).recv(), mirrornet.ConfigError);
  await assert.rejects(bob.inbox("bad").recv({ timeout: 10 }), mirrornet.Timeout);
  assert.throws(() => bob.inbox("bad", { shared: true }), mirrornet.ConfigError);
});

test("closing waits for sends, but not for the delivery of one that was aborted", async () => {
  const agent = await join("alice");
  const stop = new AbortController();
  const options = { wait: "delivered", timeout: Infinity, signal: stop.signal } as const;
  const aborted = agent.send("bob/closing", "aborted", options);
  stop.abort();
  await assert.rejects(aborted, { name: "AbortError" });
  const sending = agent.send("bob/closing", "kept");
  await agent.close();
  assert.ok((await sending).stored >= 2);
  await assert.rejects(agent.send("bob", ""), mirrornet.Closed);
  await assert.rejects(
    agent.serve("late", () => ""),
    mirrornet.Closed,
  );
});
