// Answers peer.py, and asks it the same in turn.
import assert from "node:assert/strict";

import { connect } from "mirrornet";

const LARGE = 2n ** 64n + 1n;

const agent = await connect({ topology: process.argv[2], name: "node", timeout: 60_000 });
const serving = Promise.all([
  agent.serve("next", ({ payload, headers }) => ({ n: payload.n + 1n, for: headers.tenant })),
  agent.serve("count", async function* ({ payload }) {
    for (let n = 0n; n < 200n; n++) yield payload + n;
  }),
]);

const reply = await agent.request("python/next", { n: LARGE }, { headers: { tenant: "a" } });
assert.deepEqual(reply.payload, { n: LARGE + 1n, for: "a" });
let expected = LARGE;
for await (const chunk of agent.stream("python/count", LARGE)) {
  assert.equal(chunk.payload, expected++);
}
assert.equal(expected, LARGE + 200n);

await (await agent.inbox().recv()).ack();
await agent.close();
await serving;
