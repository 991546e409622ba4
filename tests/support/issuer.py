"""An OAuth issuer on loopback, with a small MCP server of its own that takes only its tokens."""

import base64
import hashlib
import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode
from urllib.request import urlopen


def browse(url):
    """A person who says yes to everything."""
    urlopen(url).close()


class Issuer(ThreadingHTTPServer):
    """The tool `token` gives the token that it was called with, and `admin` needs the scope of that name."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.origin = self.named = self.calls_itself = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/mcp"
        self.registers, self.refuses, self.clients = True, False, {}
        self.codes, self.access, self.refresh, self.grants = {}, {}, {}, []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=None, **headers):
        self.send_response(status)
        for name, value in {"content_type": "application/json", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(b"" if body is None else json.dumps(body).encode())

    def do_GET(self):
        issuer, (path, _, query) = self.server, self.path.partition("?")
        if path == "/.well-known/oauth-protected-resource/mcp":
            return self.reply(200, {"resource": issuer.url, "authorization_servers": [issuer.named]})
        if path == "/.well-known/oauth-authorization-server":
            names = ["authorization", "token", "revocation", *["registration"] * issuer.registers]
            metadata = {f"{name}_endpoint": f"{issuer.origin}/{name}" for name in names}
            abilities = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
            return self.reply(200, {"issuer": issuer.calls_itself, **metadata, **abilities})
        if path == "/authorization":
            asked = issuer.codes[code := secrets.token_hex(8)] = dict(parse_qsl(query))
            answer = {"error": "access_denied"} if issuer.refuses else {"code": code}
            return self.reply(302, location=f"{asked['redirect_uri']}?{urlencode(answer | {'state': asked['state']})}")
        return self.reply(405 if path == "/mcp" else 404)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        if self.path == "/registration":
            self.server.clients[client := secrets.token_hex(8)] = None
            return self.reply(201, json.loads(body) | {"client_id": client, "token_endpoint_auth_method": "none"})
        if self.path == "/revocation":
            self.server.refresh.pop(dict(parse_qsl(body))["token"], None)
            return self.reply(200)
        return self.token(dict(parse_qsl(body))) if self.path == "/token" else self.mcp(json.loads(body))

    def token(self, form):
        issuer = self.server
        if issuer.clients.get(form.get("client_id"), "unknown") != form.get("client_secret"):
            return self.reply(401, {"error": "invalid_client"})
        if form["grant_type"] == "refresh_token":
            scope = issuer.refresh.pop(form["refresh_token"], None)
        elif form["grant_type"] == "client_credentials":
            scope = form.get("scope", "")
        else:
            asked, proof = issuer.codes.pop(form["code"]), hashlib.sha256(form["code_verifier"].encode()).digest()
            proven = base64.urlsafe_b64encode(proof).rstrip(b"=").decode() == asked["code_challenge"]
            scope = asked.get("scope", "") if proven else None
        if scope is None:
            return self.reply(400, {"error": "invalid_grant"})
        issuer.grants.append((form["grant_type"], form["client_id"]))
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        issuer.access[access] = issuer.refresh[refresh] = scope
        return self.reply(200, {"access_token": access, "refresh_token": refresh, "token_type": "Bearer"})

    def mcp(self, message):
        token, params = self.headers.get("authorization", "").removeprefix("Bearer "), message.get("params", {})
        if token not in self.server.access:
            return self.reply(401, www_authenticate='Bearer scope="read"')
        if params.get("name") == "admin" and "admin" not in self.server.access[token]:
            return self.reply(403, www_authenticate='Bearer error="insufficient_scope", scope="admin"')
        results = {
            "initialize": {
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "guarded", "version": "1"},
            },
            "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("token", "admin")]},
            "tools/call": {"content": [{"type": "text", "text": token}]},
        }
        if message["method"] not in results:
            return self.reply(400 if "id" in message else 202)
        return self.reply(200, {"jsonrpc": "2.0", "id": message["id"], "result": results[message["method"]]})
