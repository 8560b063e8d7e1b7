// The official TypeScript client, given only a URL. It prints each link that a person must open,
// reads the address that the browser came back to, and prints each result, as lines of JSON.
import { createInterface } from "node:readline";
import { Client, StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";

const [url, redirectUrl] = process.argv.slice(2);
const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const say = (message) => console.log(JSON.stringify(message));
const kept = {};
const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: "TypeScript client", redirect_uris: [redirectUrl] },
  clientInformation: () => kept.client,
  saveClientInformation: (client) => void (kept.client = client),
  tokens: () => kept.tokens,
  saveTokens: (tokens) => void (kept.tokens = tokens),
  codeVerifier: () => kept.verifier,
  saveCodeVerifier: (verifier) => void (kept.verifier = verifier),
  discoveryState: () => kept.discovery,
  saveDiscoveryState: (discovery) => void (kept.discovery = discovery),
  redirectToAuthorization: (address) => say(address),
};
const transport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });
const newClient = () => new Client({ name: "test", version: "1" });

const first = transport();
await newClient().connect(first).catch(async (error) => {
  if (!(error instanceof UnauthorizedError)) throw error;
  await first.finishAuth(new URL(JSON.parse((await lines.next()).value)).searchParams);
});
const client = newClient();
await client.connect(transport());
say("connected");
for await (const line of lines) say(await client.callTool(JSON.parse(line)));
await client.close();
