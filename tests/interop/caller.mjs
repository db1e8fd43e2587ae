// One of the official TypeScript clients, which calls some tools in turn.
// Usage: node caller.mjs 1|2 URL CALLS. It prints each result's text, or its error, as JSON.
const [version, address, calls] = process.argv.slice(2);
const modules =
  version === "2"
    ? ["@modelcontextprotocol/client"]
    : ["index", "streamableHttp"].map((name) => `@modelcontextprotocol/sdk/client/${name}.js`);
const sdk = Object.assign({}, ...(await Promise.all(modules.map((name) => import(name)))));
const client = new sdk.Client(
  { name: "interop", version: "1" },
  { versionNegotiation: { mode: "auto" } },
);
await client.connect(new sdk.StreamableHTTPClientTransport(new URL(address)));
const texts = [];
for (const [name, args] of JSON.parse(calls)) {
  const call = client.callTool({ name, arguments: args });
  texts.push(await call.then((result) => result.content[0].text, String));
}
console.log(JSON.stringify(texts));
await client.close();
