"""A team's gateway: a stand-in for its issuer, its users' hosts, and its record."""

import json
import sys
import threading
import time
from contextlib import asynccontextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from support.gateway import HERE

AUDIENCE = "pegboard-tests"
DESK = {"command": sys.executable, "args": ["-IS", str(HERE / "personal_server.py")]}
PERSONAL = DESK | {"env": {"OWNER": "${user:OWNER}", "API_KEY": "${user:api_key:-none}"}}


class KeyServer(ThreadingHTTPServer):
    """Publishes an issuer's metadata and keys, and signs whatever a test asks for."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = self.calls_itself = f"http://127.0.0.1:{self.server_port}/realm"
        self.options = ["--issuer", self.url, "--audience", AUDIENCE]
        self.metadata_path = "/realm/.well-known/openid-configuration"
        self.down, self.fetches = False, 0
        self.rotate()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def rotate(self, key=None, algorithm="ES256"):
        self.key, self.algorithm = key or ec.generate_private_key(ec.SECP256R1()), algorithm
        self.key_id = f"key-{time.monotonic_ns()}"

    def claims(self, user, **changes):
        usual = {"iss": self.calls_itself, "aud": AUDIENCE, "sub": user, "exp": int(time.time()) + 3600}
        return {name: value for name, value in (usual | changes).items() if value is not None}

    def token(self, user, *, key=None, key_id=None, **changes):
        return jwt.encode(self.claims(user, **changes), key or self.key, self.algorithm, {"kid": key_id or self.key_id})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer, body = self.server, None
        if self.path == issuer.metadata_path:
            body = {"issuer": issuer.calls_itself, "jwks_uri": f"{issuer.url}/keys"}
        elif self.path == "/realm/keys":
            issuer.fetches += 1
            public = jwt.get_algorithm_by_name(issuer.algorithm).to_jwk(issuer.key.public_key(), as_dict=True)
            body = {"keys": [{"kty": "unheard-of"}, public | {"kid": issuer.key_id}]}
        self.send_response(502 if issuer.down else 200 if body else 404)
        self.end_headers()
        self.wfile.write(b"" if issuer.down else json.dumps(body).encode())

    def log_message(self, *_):
        pass


def http_client(token, **variables):
    headers = {f"Pegboard-Var-{name.replace('_', '-')}": value for name, value in variables.items()}
    # There is no TLS here, and loading certificates is most of the cost of a client.
    return httpx2.AsyncClient(
        headers=headers | {"Authorization": f"Bearer {token}"}, trust_env=False, timeout=120, verify=False
    )


@asynccontextmanager
async def connected(gateway, http, mode="legacy", **options):
    async with (
        http,
        Client(streamable_http_client(gateway.url, http_client=http), mode=mode, cache=None, **options) as host,
    ):
        yield host


def records(gateway, **wanted):
    """The lines of JSON on the gateway's stderr that have these values."""
    whole_lines = gateway.log.read_text().split("\n")[:-1]
    found = [json.loads(line) for line in whole_lines if line.startswith("{")]
    return [each for each in found if wanted.items() <= each.items()]
