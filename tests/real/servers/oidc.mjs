import { generateKeyPairSync } from "node:crypto";
import { writeFileSync } from "node:fs";
import { env } from "node:process";
import Provider from "oidc-provider";

const enabled = { enabled: true };
const provider = new Provider(env.BASE_URL, {
  clients: [
    {
      client_id: env.CLIENT_ID,
      client_secret: env.CLIENT_SECRET,
      grant_types: ["client_credentials", "authorization_code", "refresh_token"],
      redirect_uris: [`${env.BASE_URL}/unused`],
    },
  ],
  jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
  scopes: ["openid", "offline_access", "read"],
  rotateRefreshToken: true,
  features: { clientCredentials: enabled, introspection: enabled, devInteractions: { enabled: false } },
});

// What a person's consent in a browser would have left behind.
const consent = { accountId: "operator", scope: "openid offline_access" };
const grant = new provider.Grant({ accountId: consent.accountId, clientId: env.CLIENT_ID });
grant.addOIDCScope(consent.scope);
const client = await provider.Client.find(env.CLIENT_ID);
const token = new provider.RefreshToken({ ...consent, client, grantId: await grant.save(), gty: "authorization_code" });
writeFileSync("refresh-token", await token.save());

provider.listen(Number(env.PORT), "127.0.0.1");
