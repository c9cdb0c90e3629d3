import assert from "node:assert/strict";
import { join as joinPath } from "node:path";
import { test } from "node:test";

import { Closed, type Message, RequestFailed } from "mirrornet";

import { aborted, deferred, logged, payloads, serve, start } from "./support.js";

const { net, join } = await start();
const [alice, bob, carol] = await Promise.all([join("alice"), join("bob"), join("carol")]);

test("requests run side by side, and each gets its own reply", async (t) => {
  const all = deferred();
  let count = 0;
  serve<number>(t, bob, "double", async ({ payload }) => {
    if (++count === 50) all.resolve();
    await all.promise;
    return { double: payload * 2 };
  });
  const numbers = [...Array(50).keys()];
  const replies = await Promise.all(numbers.map((n) => alice.request("bob/double", n)));
  assert.deepEqual(
    replies.map(({ payload }) => payload),
    numbers.map((n) => ({ double: n * 2 })),
  );
});

test("concurrency bounds the handlers, and allow the callers", async (t) => {
  let running = 0;
  let most = 0;
  const handler = async () => {
    most = Math.max(most, ++running);
    await bob.send("carol/sink", "");
    running--;
  };
  serve(t, bob, "bounded", handler, { concurrency: 2, allow: ["alice"] });
  await Promise.all(Array.from({ length: 10 }, () => alice.request("bob/bounded", "")));
  assert.equal(most, 2);
  await assert.rejects(carol.request("bob/bounded", ""), { name: "Rejected" });
});

test("whatever a handler throws, its caller is told and serving goes on", async (t) => {
  const thrown = [new RangeError("no \x1b[2J"), "text", undefined, Object.create(null) as object];
  serve<number>(t, bob, "throws", ({ payload }) => {
    // eslint-disable-next-line @typescript-eslint/only-throw-error
    if (payload < thrown.length) throw thrown[payload];
    return payload === thrown.length ? new Map() : "fine";
  });
  await assert.rejects(alice.request("bob/throws", 0), { reason: "RangeError: no \x1b[2J" });
  for (const n of [1, 2, 3, 4]) await assert.rejects(alice.request("bob/throws", n), RequestFailed);
  assert.equal((await alice.request("bob/throws", 5)).payload, "fine");
  assert.ok(logged.some((line) => line.includes("RangeError: no \\u{1b}[2J")));
});

test("a plain message is tried again, and then set aside", async (t) => {
  const seen: unknown[] = [];
  const handler = (message: Message) => {
    seen.push([message.payload, message.attempt]);
    if (message.payload === "good") return new Map();
    if (message.attempt === 2) throw new Error("again");
    message.retry({ after: 1 });
  };
  serve(t, bob, "attempts", handler, { attempts: 2 });
  await alice.send("bob/attempts", "bad");
  await alice.send("bob/attempts", "good", { wait: "delivered" });
  assert.deepEqual(seen, [
    ["bad", 1],
    ["bad", 2],
    ["good", 1],
  ]);
});

test("a generator streams, and a request gets its chunks joined", async (t) => {
  serve<string>(t, bob, "words", async function* ({ payload }) {
    yield* payload.split(" ");
    await Promise.resolve();
    if (payload.endsWith("!")) throw new Error("broke");
    return ".";
  });
  assert.deepEqual(await payloads(alice.stream("bob/words", "a b")), ["a", "b", "."]);
  assert.equal((await alice.request("bob/words", "a b")).payload, "ab.");
  await assert.rejects(payloads(alice.stream("bob/words", "a !")), { reason: "Error: broke" });
});

test("leaving the loop closes an endless generator", async (t) => {
  const closed = deferred();
  serve(t, bob, "endless", function* ({ signal }) {
    try {
      for (let n = 0; ; n++) yield n;
    } finally {
      void aborted(signal).then(() => closed.resolve());
    }
  });
  const stream = alice.stream<number>("bob/endless", "");
  let expected = 0;
  for await (const { payload } of stream) {
    assert.equal(payload, expected++);
    if (payload === 2500) break;
  }
  await closed.promise;
  await assert.rejects(payloads(stream), Closed);
});

test("a caller's signal, and disposal during a wait, abort the handler's signal", async (t) => {
  let began = deferred<AbortSignal>();
  serve(t, bob, "slow", async ({ signal }) => {
    began.resolve(signal);
    await aborted(signal);
    throw new Error("cancelled work");
  });
  const calls = [
    (signal: AbortSignal) => alice.request("bob/slow", "", { signal }),
    (signal: AbortSignal) => payloads(alice.stream("bob/slow", "", { signal })),
  ];
  for (const call of calls) {
    const stop = new AbortController();
    const calling = call(stop.signal);
    const signal = await began.promise;
    began = deferred();
    assert.ok(!signal.aborted);
    stop.abort(new Error("enough"));
    await assert.rejects(calling, /enough/);
    await aborted(signal);
  }
  const stream = alice.stream("bob/slow", "");
  const waiting = payloads(stream);
  const signal = await began.promise;
  await stream[Symbol.asyncDispose]();
  assert.deepEqual(await waiting, []);
  await aborted(signal);
  assert.ok(!logged.some((line) => line.includes("cancelled work")));
});

test("a handler that returns because it was stopped has not handled its message", async () => {
  const began = deferred();
  const stop = new AbortController();
  const handler = ({ signal }: Message) => {
    began.resolve();
    return aborted(signal);
  };
  const serving = bob.serve("stopped", handler, { signal: stop.signal });
  await alice.send("bob/stopped", "work");
  await began.promise;
  stop.abort();
  await serving;
  await using inbox = bob.inbox("stopped");
  const again = await inbox.recv({ timeout: 30_000 });
  assert.deepEqual([again.payload, again.attempt], ["work", 1]);
});

test("a loop acknowledges a message only by asking for the next", async () => {
  for (const word of ["one", "two", "three"]) await alice.send("bob/loop", word);
  for await (const { payload } of bob.inbox("loop")) if (payload === "two") break;
  await bob.inbox("loop").close();
  const seen = [];
  const inbox = bob.inbox("loop");
  for await (const { payload } of inbox) {
    seen.push(payload);
    if (payload === "three") await inbox.close();
  }
  assert.deepEqual(seen, ["two", "three"]);
});

test("an inbox's messages can be rejected and answered", async () => {
  await using inbox = bob.inbox("manual", { autoAck: false });
  await assert.rejects(inbox.recv({ signal: AbortSignal.timeout(10) }), { name: "TimeoutError" });
  const sending = alice.send("bob/manual", "", { wait: "delivered" });
  const rejected = assert.rejects(sending, { name: "Rejected", reason: "not today" });
  await (await inbox.recv()).reject("not today");
  await rejected;
  const asking = alice.request("bob/manual", "question");
  for await (const request of inbox) {
    await bob.reply(request, "answer", { headers: { by: "bob" } });
    break;
  }
  assert.deepEqual([(await asking).payload, (await asking).headers], ["answer", { by: "bob" }]);
  const refused = assert.rejects(alice.request("bob/manual", ""), { reason: "no" });
  await bob.replyError(await inbox.recv(), "no");
  await refused;
});

test("workers share an address, and one that closes first finishes its task", async (t) => {
  const other = await join("bob", joinPath(net.directory, "other"));
  const busy = [deferred(), deferred()];
  const release = deferred();
  for (const [n, worker] of [bob, other].entries()) {
    const handler = async () => {
      busy[n]?.resolve();
      await release.promise;
      await worker.send("carol/sink", "");
      return n;
    };
    serve(t, worker, "pool", handler, { shared: true, concurrency: 1 });
  }
  const replies = Promise.all([alice.request("bob/pool", ""), alice.request("bob/pool", "")]);
  await Promise.all(busy.map(({ promise }) => promise));
  const closing = other.close();
  await alice.send("carol/sink", "");
  release.resolve();
  assert.deepEqual((await replies).map(({ payload }) => payload).sort(), [0, 1]);
  await closing;
});
