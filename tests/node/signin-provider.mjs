// oidc-provider as a company's sign-in. Any password works, and the login is the email address.
// DELETE /accounts/<email> removes someone from the company.
import { generateKeyPairSync } from "node:crypto";
import { createServer } from "node:http";
import Provider from "oidc-provider";

const { PORT, REDIRECT_URI } = process.env;
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const removed = new Set();
const client = {
  client_secret: "a secret: with+odd/signs",
  redirect_uris: [REDIRECT_URI],
  grant_types: ["authorization_code", "refresh_token"],
};

const provider = new Provider(`http://127.0.0.1:${PORT}`, {
  clients: [
    { ...client, client_id: "trunkline" },
    { ...client, client_id: "no-groups", scope: "openid email profile offline_access" },
  ],
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  cookies: { keys: ["for tests only"] },
  pkce: { required: () => true },
  rotateRefreshToken: true,
  scopes: ["openid", "offline_access", "email", "profile", "groups"],
  claims: { email: ["email", "email_verified"], profile: ["name"], groups: ["groups"] },
  findAccount: (_, email) => removed.has(email) ? undefined : {
    accountId: email,
    claims: () => ({ sub: email, email, email_verified: true, name: "Cleo Park", groups: ["Support"] }),
  },
}).callback();

createServer((request, response) => {
  if (request.method !== "DELETE") return provider(request, response);
  removed.add(decodeURIComponent(request.url.split("/").pop()));
  response.end();
}).listen(PORT, "127.0.0.1");
