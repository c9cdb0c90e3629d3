import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { after, type TestContext } from "node:test";
import { fileURLToPath } from "node:url";

import { type Agent, connect, type Handler, type ServeOptions, setLogger } from "mirrornet";
import { network, type NetworkOptions } from "mirrornet/testing";

export const logged: string[] = [];
setLogger((line) => logged.push(line));

/** One network for a file of tests, each of which uses inboxes of its own. */
export async function start(options: NetworkOptions = {}, agents = ["alice", "bob", "carol"]) {
  const net = await network(agents, { relays: 3, ...options });
  const open: Agent[] = [];
  after(async () => {
    await Promise.all(open.map((agent) => agent.close()));
    await net.close();
  });
  const join = async (name: string, state?: string) => {
    const agent = await connect({ topology: net.topology, name, state, timeout: 60_000 });
    open.push(agent);
    return agent;
  };
  return { net, join };
}

/** Serves until the test ends. */
export function serve<T>(
  t: TestContext,
  agent: Agent,
  name: string,
  handler: Handler<T>,
  options: ServeOptions = {},
) {
  const stop = new AbortController();
  const serving = agent.serve(name, handler, { ...options, signal: stop.signal });
  t.after(() => {
    stop.abort();
    return serving;
  });
}

export function deferred<T = void>() {
  let resolve!: (value: T) => void;
  const promise = new Promise<T>((given) => (resolve = given));
  return { promise, resolve };
}

export async function aborted(signal: AbortSignal) {
  if (!signal.aborted) await once(signal, "abort");
}

export async function payloads(messages: AsyncIterable<{ payload: unknown }>) {
  const all = [];
  for await (const { payload } of messages) all.push(payload);
  return all;
}

/** Runs a module in a process of its own, in which `join(name)` connects. */
export function program(t: TestContext, topology: string, source: string, env = {}) {
  const preamble = `
    import { connect } from "mirrornet";
    const topology = ${JSON.stringify(topology)};
    const join = (name) => connect({ topology, name, timeout: 60000 });`;
  const child = spawn(process.execPath, ["--input-type=module", "-e", preamble + source], {
    cwd: fileURLToPath(new URL("..", import.meta.url)),
    env: { ...process.env, ...env },
  });
  t.after(() => child.kill("SIGKILL"));
  let stderr = "";
  child.stderr.on("data", (data: Buffer) => (stderr += data.toString()));
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const ended = once(child, "close").then(([code, signal]) => ({
    status: (code ?? signal) as number | string,
    stderr,
  }));
  return { child, ended, line: async () => (await lines.next()).value as string | undefined };
}
