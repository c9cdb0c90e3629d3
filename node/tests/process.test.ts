import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";

import { connect } from "mirrornet";
import { command } from "mirrornet/testing";

import { program, start } from "./support.js";

const { net, join } = await start();
const alice = await join("alice");

async function expectCount(name: string, count: number) {
  await using inbox = alice.inbox<{ n: number }>(name);
  for (let n = 0; n < count; n++)
    assert.equal((await inbox.recv({ timeout: 30_000 })).payload.n, n);
}

test("a pending call keeps Node alive, and an idle agent or inbox does not", async (t) => {
  const source = `
    const bob = await join("bob");
    const message = await bob.inbox("idle").recv();
    message.signal.onabort = () => {};
    bob.request("alice/idle", message).then((reply) => console.log(reply.payload));`;
  const { line, ended } = program(t, net.topology, source);
  await alice.send("bob/idle", "ping");
  await using inbox = alice.inbox("idle");
  await alice.reply(await inbox.recv(), "pong");
  assert.equal(await line(), "pong");
  assert.deepEqual(await ended, { status: 0, stderr: "" });
});

for (const [name, ending, status] of [
  ["exit", "process.exit()", 0],
  ["throw", "throw new Error()", 1],
] as const) {
  test(`${ending} loses no send and no acknowledgement`, async (t) => {
    for (const word of ["taken", "left"]) await alice.send(`bob/${name}`, word);
    const source = `
      const bob = await join("bob");
      (await bob.inbox("${name}").recv()).ack();
      for (let n = 0; n < 300; n++) bob.send("alice/${name}", { n, pad: "x".repeat(4000) });
      ${ending};`;
    assert.equal((await program(t, net.topology, source).ended).status, status);
    await expectCount(name, 300);
    await using bob = await join("bob");
    assert.equal((await bob.inbox(name).recv()).payload, "left");
  });
}

test("a send that fails at exit is reported", async (t) => {
  const source = `
    (await join("bob")).send("alice/unread", "", { wait: "delivered", timeout: 100 });
    process.exit();`;
  const { status, stderr } = await program(t, net.topology, source).ended;
  assert.equal(status, 120);
  assert.match(stderr, /a send failed as the program ended/);
});

for (const [name, ending] of [
  ["terminated", "await worker.terminate(); await (await join('bob')).close()"],
  ["outlived", "process.exit()"],
] as const) {
  test(`a worker thread that is ${name} in mid-work loses no send`, async (t) => {
    const inWorker = `
      import("mirrornet").then(async ({ connect }) => {
        const { parentPort, workerData } = await import("node:worker_threads");
        const bob = await connect({ topology: workerData, name: "bob", timeout: 60000 });
        bob.serve("${name}", function* () { for (;;) yield "more"; });
        for await (const chunk of bob.stream("bob/${name}", "")) {
          for (let n = 0; n < 100; n++) bob.send("alice/${name}", { n });
          parentPort.postMessage("busy");
          for (;;);
        }
      });`;
    const source = `
      const { Worker } = await import("node:worker_threads");
      const worker = new Worker(${JSON.stringify(inWorker)}, { eval: true, workerData: topology });
      await new Promise((resolve) => worker.on("message", resolve));
      ${ending};`;
    const { status, stderr } = await program(t, net.topology, source).ended;
    assert.equal(status, 0, stderr);
    await expectCount(name, 100);
  });
}

test("a signal ends the process, and does not count as an attempt", async (t) => {
  await alice.send("bob/signal", "work");
  const source = `
    await (await join("bob")).serve("signal", (message) => {
      console.log("attempt " + message.attempt);
      return new Promise(() => {});
    });`;
  for (const signal of ["SIGTERM", "SIGINT", "SIGTERM"] as const) {
    const { child, line, ended } = program(t, net.topology, source);
    assert.equal(await line(), "attempt 1");
    child.kill(signal);
    assert.equal((await ended).status, signal);
  }
});

test("a worker drains before a signal ends it", async (t) => {
  const source = `
    const bob = await join("bob");
    await bob.serve("drain", async () => {
      process.kill(process.pid, "SIGTERM");
      return (await bob.request("alice/drain", "")).payload;
    }, { shared: true });
    console.log("went on");`;
  const { line, ended } = program(t, net.topology, source);
  const asking = alice.request("bob/drain", "");
  await using inbox = alice.inbox("drain");
  await alice.reply(await inbox.recv(), "finished");
  assert.equal((await asking).payload, "finished");
  assert.equal((await ended).status, "SIGTERM");
  assert.equal(await line(), undefined);
});

test("a program's own signal listener is left to decide", async (t) => {
  const source = `
    const bob = await join("bob");
    process.once("SIGTERM", () => bob.close());
    const serving = bob.serve("own", () => {});
    process.kill(process.pid, "SIGTERM");
    await serving;
    console.log("went on");`;
  const { line, ended } = program(t, net.topology, source);
  assert.equal(await line(), "went on");
  assert.equal((await ended).status, 0);
});

test("credentials take the place of a name and files", async (t) => {
  const [node, script] = command();
  const invite = [script, "invite", "dave", "--timeout=60s"];
  const credentials = execFileSync(node, invite, { cwd: net.directory, stdio: "pipe" }).toString();
  const state = `${net.directory}/dave`;
  const source = `await (await connect()).send("alice/invited", { n: 0 });`;
  const env = { MIRROR_CREDENTIALS: credentials, MIRROR_STATE: state };
  assert.equal((await program(t, "", source, env).ended).status, 0);
  await expectCount("invited", 1);
  await using dave = await connect({ credentials, state });
  assert.equal(dave.name, "dave");
  await assert.rejects(connect({ credentials: credentials.slice(0, -9) }), { name: "ConfigError" });
});

test("a secret that is not given as a string is refused, and not repeated", async () => {
  const line = "mirror-secret-key-invite1:AAAA";
  const mistakes: [unknown, string][] = [
    [{ credentials: Buffer.from(line) }, "credentials must be a string"],
    [{ name: "bob", key: { line } }, "key must be a string"],
    [{ name: "bob", pins: [[line]] }, "pins must be an array of strings"],
    [line, "connect takes an object, such as { credentials } or { topology, name }"],
  ];
  for (const [options, message] of mistakes) {
    await assert.rejects(connect(options as object), { name: "TypeError", message });
  }
});
