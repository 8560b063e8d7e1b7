// oidc-provider as a mail service's sign-in: open registration, and refresh tokens that work once.
import { generateKeyPairSync } from "node:crypto";
import Provider from "oidc-provider";

const { PORT } = process.env;
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

new Provider(`http://127.0.0.1:${PORT}`, {
  clients: [{ client_id: "mail", client_secret: "mail", grant_types: [], response_types: [] }],
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  cookies: { keys: ["for tests only"] },
  scopes: ["openid", "offline_access", "mail"],
  rotateRefreshToken: true,
  features: {
    registration: { enabled: true },
    revocation: { enabled: true },
    introspection: { enabled: true, allowedPolicy: () => true },
    resourceIndicators: {
      getResourceServerInfo: (_, audience) => ({ scope: "mail", audience, accessTokenTTL: 3600 }),
    },
  },
}).listen(PORT, "127.0.0.1");
