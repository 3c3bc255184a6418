/** A real OpenID Connect provider on loopback, whose ID tokens a test can have changed before they are signed. */

import { generateKeyPairSync, sign } from "node:crypto";
import { once } from "node:events";
import { createServer, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import Provider from "oidc-provider";

export const CLIENT = { id: "pilotlight", secret: "s3cret-of-the-client" };

export async function listening(server: Server): Promise<number> {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return (server.address() as AddressInfo).port;
}

export class OidcProvider {
  /** These take the place of the next ID tokens' own claims. */
  claims: object | undefined;

  private constructor(readonly issuer: string, private readonly server: Server) {}

  /** Anyone can log in, under any name, and is then in the group `NAME-developers`. */
  static async start(redirectUri: string): Promise<OidcProvider> {
    const server = createServer();
    // Another host than the collector's, so that the browser treats it as another site.
    const started = new OidcProvider(`http://localhost:${await listening(server)}`, server);
    const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
    const provider = new Provider(started.issuer, {
      clients: [{ client_id: CLIENT.id, client_secret: CLIENT.secret, redirect_uris: [redirectUri] }],
      jwks: { keys: [privateKey.export({ format: "jwk" })] },
      pkce: { required: () => true },
      claims: { email: ["email", "email_verified"], profile: ["groups"] },
      conformIdTokenClaims: false,
      findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, email: `${sub}@example.com`, email_verified: true, groups: [`${sub}-developers`] }) }),
    });
    provider.use(async (context, next) => {
      await next();
      if (context.path !== "/token" || !started.claims) return;
      const answer = context.body as { id_token: string };
      const [header = "", payload = ""] = answer.id_token.split(".");
      const claims = { ...(JSON.parse(Buffer.from(payload, "base64url").toString()) as object), ...started.claims };
      const signed = `${header}.${Buffer.from(JSON.stringify(claims)).toString("base64url")}`;
      answer.id_token = `${signed}.${sign("sha256", Buffer.from(signed), privateKey).toString("base64url")}`;
    });
    const handle = provider.callback();
    server.on("request", (request, response) => void handle(request, response));
    return started;
  }

  stop() {
    this.server.close().closeAllConnections();
  }
}
