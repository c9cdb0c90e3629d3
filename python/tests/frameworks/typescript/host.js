// Usage: node host.js CALLS COMMAND...
// A host on the MCP SDK's own client. It starts COMMAND as its server, and makes each call in CALLS,
// a JSON array. It prints the server's tools and the text of each result.

import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [calls, command, ...args] = process.argv.slice(2);
const client = new Client({ name: "host", version: "1" });
await client.connect(new StdioClientTransport({ command, args }));
const { tools } = await client.listTools();
const texts = [];
for (const call of JSON.parse(calls)) {
  const { content, isError } = await client.callTool(call);
  if (isError) throw new Error(content[0].text);
  texts.push(content[0].text);
}
await client.close();
console.log(JSON.stringify({ tools: tools.map((tool) => tool.name), texts }));
