// npm's oidc-provider as a team's issuer: `node oidc_issuer.mjs PORT RESOURCE`. Any name and password log in.
import { generateKeyPairSync } from "node:crypto";
import { errors, Provider } from "oidc-provider";

const [port, gateway] = process.argv.slice(2);
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });

new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [key] },
  scopes: ["openid", "tools"],
  extraTokenClaims: () => ({ groups: ["eng"] }),
  features: {
    registration: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo(_, resource) {
        if (resource !== gateway) throw new errors.InvalidTarget();
        return { scope: "tools", accessTokenFormat: "jwt" };
      },
    },
  },
}).listen(Number(port), "127.0.0.1");
