// The TypeScript SDK's client, which is given only the gateway's address: `node oidc_client.mjs URL USER`.
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [url, user] = process.argv.slice(2);
const redirectUrl = "http://127.0.0.1:9/callback";
const saved = {};

// A person at a browser, who fills in the issuer's login form and then its consent form.
async function logIn(address) {
  const cookies = new Map();
  let form;
  while (!address.startsWith(redirectUrl)) {
    const headers = { cookie: [...cookies].map((pair) => pair.join("=")).join("; ") };
    const page = await fetch(address, { redirect: "manual", headers, ...(form && { method: "POST", body: form }) });
    for (const cookie of page.headers.getSetCookie()) cookies.set(...cookie.split(";")[0].split("="));
    const html = await page.text();
    const next = page.headers.get("location") ?? html.match(/<form [^>]*action="([^"]+)"/)?.[1];
    if (!next) throw new Error(html);
    const prompt = html.match(/name="prompt" value="(\w+)"/)?.[1];
    form = prompt && new URLSearchParams({ prompt, login: user, password: "any" });
    address = new URL(next, address).href;
  }
  const code = new URL(address).searchParams.get("code");
  if (!code) throw new Error(address);
  return code;
}

const authProvider = {
  redirectUrl,
  clientMetadata: { redirect_uris: [redirectUrl], token_endpoint_auth_method: "none", application_type: "native" },
  clientInformation: () => saved.client,
  saveClientInformation: (client) => void (saved.client = client),
  tokens: () => saved.tokens,
  saveTokens: (tokens) => void (saved.tokens = tokens),
  codeVerifier: () => saved.verifier,
  saveCodeVerifier: (verifier) => void (saved.verifier = verifier),
  redirectToAuthorization: async (address) => void (saved.code = await logIn(address.href)),
};
const transport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });
const about = { name: "typescript", version: "1" };

const first = transport();
const refusal = await new Client(about).connect(first).catch((error) => error);
if (!(refusal instanceof UnauthorizedError)) throw refusal ?? new Error("It was let in with no token.");
await first.finishAuth(saved.code);

const client = new Client(about);
await client.connect(transport());
const { tools } = await client.listTools();
const { content } = await client.callTool({ name: "reverse", arguments: { text: "stressed" } });
console.log(JSON.stringify([tools.map((tool) => tool.name), content[0].text]));
await client.close();
