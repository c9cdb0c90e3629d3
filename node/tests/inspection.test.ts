import assert from "node:assert/strict";
import { test } from "node:test";

import { BadAddress, Refused } from "mirrornet";

import { start } from "./support.js";

const rules = { ops: "may_inspect = true\nmay_purge = true" };
const { join } = await start({ relays: 1, rules }, ["alice", "bob", "ops"]);
const [alice, ops] = await Promise.all([join("alice"), join("ops")]);

test("a purge takes only what its preview had", async () => {
  const first = await alice.send("bob/jobs", "first");
  const [queue] = (await ops.queues("bob")).rows;
  assert.deepEqual([queue?.to, queue?.sender, queue?.messagesRange], ["bob/jobs", "alice", [1, 1]]);
  const waiting = await alice.trace(first.id);
  assert.ok(waiting.sentAt instanceof Date);
  assert.deepEqual([waiting.state, waiting.sentAt], ["waiting", queue?.oldest]);

  const preview = await ops.previewPurge("bob/jobs", { sender: "alice" });
  assert.deepEqual(preview.senders, { alice: 1 });
  const second = await alice.send("bob/jobs", "second");
  await assert.rejects(alice.purge(preview), Refused);
  await assert.rejects(ops.purge({ ...preview }), TypeError);
  assert.equal((await ops.purge(preview)).messages, 1);

  const purged = await alice.trace(first.id);
  assert.deepEqual([purged.state, purged.purgedBy, purged.sentAt], ["rejected", "ops", null]);
  assert.equal((await alice.trace(second.id)).state, "waiting");
  await assert.rejects(alice.trace("no id"), BadAddress);
});

test("who shows the inboxes that are being read", async () => {
  await using notes = alice.inbox("notes");
  await ops.send("alice/notes", "read");
  await notes.recv();
  const { rows } = await ops.who();
  assert.deepEqual(rows.slice(0, 2), [
    { agent: "alice", online: true, inboxes: { notes: 1 }, complete: true, differs: [] },
    { agent: "bob", online: false, inboxes: {}, complete: true, differs: [] },
  ]);
});
