import assert from "node:assert/strict";
import { once } from "node:events";
import { type IncomingMessage, request } from "node:http";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { net, run, startConsole } from "./support.js";

async function fetched(url: string, headers: Record<string, string> = {}, body?: string) {
  const sent = request(url, { method: body === undefined ? "GET" : "POST", headers }).end(body);
  const [response] = (await once(sent, "response")) as [IncomingMessage];
  return { status: response.statusCode, headers: response.headers, text: await text(response) };
}

test("the console answers only its own page, and within limits", async (t) => {
  const { url, child, ended } = await startConsole(t, "bob");
  const { origin, port } = new URL(url);
  assert.match(url, /^http:\/\/127\.0\.0\.1:\d+\/[0-9a-f]{32}\/$/);
  const overview = '{"ask":"overview"}';
  const statuses = async (base: string, headers = {}) => [
    (await fetched(base, headers)).status,
    (await fetched(`${base}main.js`, headers)).status,
    (await fetched(`${base}api`, headers, overview)).status,
  ];

  const admitted = [{}, { origin }, { host: "localhost:9", origin: "http://localhost:9" }];
  for (const headers of admitted) assert.deepEqual(await statuses(url, headers), [200, 200, 200]);

  const nearMiss = url.replace(/.\/$/, (end) => (end === "0/" ? "1/" : "0/"));
  for (const base of [`${origin}/`, `${origin}//`, nearMiss, `${url.slice(0, -2)}/`]) {
    assert.deepEqual(await statuses(base), [403, 403, 403], base);
  }
  for (const headers of [
    { host: `rebound.invalid:${port}` },
    { host: `localhost.invalid:${port}`, origin: `http://localhost.invalid:${port}` },
    { origin: "http://127.0.0.1:9" },
    { origin: "null" },
    { "sec-fetch-site": "same-site", "sec-fetch-dest": "script" },
  ]) {
    assert.deepEqual(await statuses(url, headers), [403, 403, 403], JSON.stringify(headers));
  }

  const { headers } = await fetched(url);
  assert.match(
    String(headers["content-security-policy"]),
    /^default-src 'none'; script-src 'self';/,
  );
  assert.equal(headers["referrer-policy"], "same-origin");
  assert.equal(headers["set-cookie"], undefined);

  const ask = (body: string) => fetched(`${url}api`, {}, body);
  assert.equal((await fetched(`${url}api`)).status, 404);
  assert.equal((await fetched(`${url}..%2fCargo.toml`)).status, 404);
  assert.equal((await ask("{")).status, 400);
  assert.equal((await ask(overview.padEnd(4097))).status, 413);
  const order = await ask('{"ask":"set_relay","relay":"r1","conduct":"dead"}');
  assert.deepEqual([order.status, order.text], [409, "only the demo's relays take orders\n"]);

  child.kill("SIGTERM");
  const { code, log } = await ended;
  assert.equal(code, 0, log);
  assert.ok(!log.includes(new URL(url).pathname), "the token is in the log");
});

test("the console listens only on loopback, and says how to reach it from afar", async (t) => {
  const args = ["console", `--topology=${net.topology}`, "--as=bob", "--listen=0.0.0.0:8700"];
  const { code, log } = await run(t, args).ended;
  assert.equal(code, 2);
  assert.match(log, /not on loopback.*ssh -L 8700:127\.0\.0\.1:8700/s);
});
