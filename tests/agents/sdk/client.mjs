// Makes each request on standard input through the official TypeScript SDK, 1.x or 2.x.

import { createInterface } from "node:readline";

const [major, kind, command] = process.argv.slice(2);
const modules =
  major === "1"
    ? ["sdk/client/index.js", "sdk/client/stdio.js", "sdk/client/streamableHttp.js", "sdk/types.js"]
    : ["client", "client/stdio"];
const sdk = Object.assign({}, ...(await Promise.all(modules.map((name) => import(`@modelcontextprotocol/${name}`)))));

const client = new sdk.Client(
  { name: "typescript", version: major },
  { capabilities: { elicitation: { url: {} } }, versionNegotiation: { mode: "auto" } },
);
const offered = [];
client.setRequestHandler(major === "1" ? sdk.ElicitRequestSchema : "elicitation/create", (request) => {
  offered.push(request.params.url);
  return { action: "accept" };
});

const transport =
  kind === "stdio"
    ? new sdk.StdioClientTransport({ command, args: ["mcp"], env: process.env })
    : new sdk.StreamableHTTPClientTransport(new URL(`${process.env.IFMATCH_URL}/mcp`), {
        requestInit: { headers: { Authorization: `Bearer ${process.env.IFMATCH_TOKEN}` } },
      });
// 1.x tells only a transport which revision was agreed.
let revision;
if (major === "1" && kind === "stdio") transport.setProtocolVersion = (agreed) => (revision = agreed);
await client.connect(transport);
console.log(client.getNegotiatedProtocolVersion?.() ?? revision ?? transport.protocolVersion);

for await (const line of createInterface({ input: process.stdin })) {
  const { method, params } = JSON.parse(line);
  if (method === "subscriptions/listen") {
    await client.listen({ toolsListChanged: true });
    console.log("listening");
    client.setNotificationHandler("notifications/tools/list_changed", async () => {
      console.log(JSON.stringify(await client.listTools()));
    });
    continue;
  }
  const result = await (method === "tools/list" ? client.listTools() : client.callTool(params));
  console.log(JSON.stringify({ result, offered }));
}
await client.close();
