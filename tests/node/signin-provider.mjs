// oidc-provider as a company's sign-in. Any password works, and the login is the email address.
import { generateKeyPairSync } from "node:crypto";
import Provider from "oidc-provider";

const { PORT, REDIRECT_URI } = process.env;
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

new Provider(`http://127.0.0.1:${PORT}`, {
  clients: [{ client_id: "trunkline", client_secret: "a secret: with+odd/signs", redirect_uris: [REDIRECT_URI] }],
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  cookies: { keys: ["for tests only"] },
  pkce: { required: () => true },
  claims: { email: ["email", "email_verified"], profile: ["name"], groups: ["groups"] },
  findAccount: (_, email) => ({
    accountId: email,
    claims: () => ({ sub: email, email, email_verified: true, name: "Cleo Park", groups: ["Support"] }),
  }),
}).listen(PORT, "127.0.0.1");
