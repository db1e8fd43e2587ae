// One of the official TypeScript clients, put through a call with a question in it.
// Usage: node client.mjs KIND URL. It prints what it saw as JSON.
import { WebSocket } from "ws";

const [kind, address] = process.argv.slice(2);
const url = new URL(address);
const info = { name: "interop", version: "1" };
const capabilities = { elicitation: {} };
const accept = async () => ({ action: "accept", content: { name: "Ada" } });

async function version2() {
  const sdk = await import("@modelcontextprotocol/client");
  const client = new sdk.Client(info, { capabilities, versionNegotiation: { mode: "auto" } });
  client.setRequestHandler("elicitation/create", accept);
  await client.connect(new sdk.StreamableHTTPClientTransport(url));
  return client;
}

async function version1(module, name) {
  globalThis.WebSocket ??= WebSocket;
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const { ElicitRequestSchema } = await import("@modelcontextprotocol/sdk/types.js");
  const transports = await import(`@modelcontextprotocol/sdk/client/${module}.js`);
  const client = new Client(info, { capabilities });
  client.setRequestHandler(ElicitRequestSchema, accept);
  await client.connect(new transports[name](url));
  return client;
}

const client = await {
  modern: version2,
  http: () => version1("streamableHttp", "StreamableHTTPClientTransport"),
  sse: () => version1("sse", "SSEClientTransport"),
  ws: () => version1("websocket", "WebSocketClientTransport"),
}[kind]();

const answers = {};
for (const { name } of (await client.listTools()).tools) {
  if (name.endsWith("test_streaming_elicitation")) {
    answers[name] = (await client.callTool({ name, arguments: {} })).content[0].text;
  }
}
console.log(JSON.stringify({ answers, revision: client.getNegotiatedProtocolVersion?.() }));
await client.close();
