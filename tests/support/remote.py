"""A scriptable legacy Streamable HTTP server on loopback, which is also an authorization server."""

import base64
import contextlib
import hashlib
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode

import httpx

from tests.support.memory import text, tool
from tests.support.processes import IS_MACOS


class Visit(BaseHTTPRequestHandler):
    """One request. `what` is its JSON-RPC method, or else its verb and path."""

    def log_message(self, *args):
        pass

    def serve(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        path, _, query = self.path.partition("?")
        self.message = json.loads(body) if body.startswith(b"{") else {}
        self.form = dict(parse_qsl(query if self.message or not body else body.decode()))
        self.what, self.time = self.message.get("method") or f"{self.command} {path}", time.time()
        remote = self.server.remote
        remote.visits.append(self)
        with contextlib.suppress(OSError):
            once = remote.once.get(self.what)
            (once.pop(0) if once else remote.on.get(self.what, remote.usual))(self)

    do_GET = do_POST = do_DELETE = serve  # noqa: N815

    def reply(self, status, body=b"", **headers):
        if isinstance(body, dict):
            body, headers = (
                json.dumps(body).encode(),
                {"content_type": "application/json", **headers},
            )
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def answer(self, result):
        return {"jsonrpc": "2.0", "id": self.message["id"], "result": result}

    def stream(self, *events):
        self.reply(200, content_type="text/event-stream")
        self.send(*events)

    def send(self, *events):
        for event in events:
            if isinstance(event, dict):
                event = f"data: {json.dumps(event, ensure_ascii=False)}"
            self.wfile.write(f"{event}\n\n".encode())


def status(code, body=b"", **headers):
    return lambda visit: visit.reply(code, body, **headers)


async def browse(url):
    async with httpx.AsyncClient(follow_redirects=True) as browser:
        await browser.get(url)


class Remote:
    """`on[what]` replaces the handling of a request; `once[what]` is a queue that goes first."""

    def __init__(self, tls=None):
        self.on, self.once, self.visits, self.effects = {}, {}, [], []
        self.sessions, self.tools = set(), [tool("read", readOnlyHint=True), tool("write")]
        self.closing = threading.Event()
        self.protected, self.lifetime, self.write_scope = False, 3600, ""
        self.tokens, self.refresh_tokens, self.codes = {}, {}, {}
        self._tls = tls
        self._bind(0)
        self.base = f"{'https' if tls else 'http'}://127.0.0.1:{self._http.server_port}"
        self.url = f"{self.base}/mcp"

    def _bind(self, port):
        self._http = ThreadingHTTPServer(("127.0.0.1", port), Visit, bind_and_activate=False)
        self._http.remote, self._http.request_queue_size = self, 128
        self._http.server_bind()

    def __enter__(self):
        self._http.server_activate()
        if self._tls:
            self._http.socket = self._tls.wrap_socket(self._http.socket, server_side=True)
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()

    @contextlib.contextmanager
    def refusing(self):
        """New connections are refused, while the requests that were accepted go on."""
        self._http.shutdown()
        self._http.server_close()
        if not IS_MACOS:  # where a port that is only bound drops connections, and refuses none
            self._bind(self._http.server_port)
        try:
            yield
        finally:
            if IS_MACOS:
                self._bind(self._http.server_port)
            self.__enter__()

    def config(self, **settings):
        return {"mcpServers": {"a": {"url": self.url, **settings}}}

    def seen(self, what):
        return [visit for visit in self.visits if visit.what == what]

    def grants(self, kind):
        return [one.form for one in self.seen("POST /token") if one.form["grant_type"] == kind]

    def hang(self, visit):
        self.closing.wait(60)

    def usual(self, visit):
        if visit.path.partition("?")[0] != "/mcp":
            self._authorization(visit)
        elif challenge := self._challenge(visit):
            visit.reply(challenge[0], www_authenticate=challenge[1])
        elif visit.what == "initialize":
            self.sessions.add(session := secrets.token_hex())
            about = {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {"listChanged": True}},
            }
            visit.reply(200, visit.answer(about), mcp_session_id=session)
        elif visit.headers["mcp-session-id"] not in self.sessions:
            visit.reply(404 if visit.headers["mcp-session-id"] else 400)
        elif visit.command != "POST" or "id" not in visit.message:
            visit.reply({"GET": 405, "DELETE": 200, "POST": 202}[visit.command])
        elif visit.what == "tools/call":
            self.effects.append(params := visit.message["params"])
            visit.stream(visit.answer(text(params["arguments"].get("text", params["name"]))))
        else:
            visit.reply(
                200, visit.answer({"tools": self.tools} if visit.what == "tools/list" else {})
            )

    def _challenge(self, visit):
        if not self.protected:
            return None
        scope = self.tokens.get(visit.headers.get("authorization", "").removeprefix("Bearer "))
        if scope is None:
            return 401, f'Bearer resource_metadata="{self.base}/about", scope="read"'
        if visit.message.get("params", {}).get("name") == "write" and self.write_scope not in scope:
            return 403, f'Bearer error="insufficient_scope", scope="{self.write_scope}"'
        return None

    def _authorization(self, visit):
        form, base = visit.form, self.base
        match visit.what:
            case "GET /about":
                visit.reply(200, {"resource": self.url, "authorization_servers": [base]})
            case "GET /.well-known/oauth-authorization-server":
                names = ("authorization", "token", "registration", "revocation")
                endpoints = {f"{name}_endpoint": f"{base}/{name}" for name in names}
                visit.reply(
                    200, {"issuer": base, "code_challenge_methods_supported": ["S256"], **endpoints}
                )
            case "POST /registration":
                visit.reply(201, {"client_id": "registered"})
            case "GET /authorization":
                self.codes[code := secrets.token_hex()] = form
                answer = urlencode({"code": code, "state": form["state"], "iss": base})
                visit.reply(302, location=f"{form['redirect_uri']}?{answer}")
            case "POST /token":
                self._issue(visit, self._scope_granted(form))
            case _:
                visit.reply(404)

    def _scope_granted(self, form):
        if form["grant_type"] == "refresh_token":
            return self.refresh_tokens.pop(form["refresh_token"], None)  # good for one use
        if form["grant_type"] != "authorization_code":
            return form.get("scope", "")
        asked = self.codes.pop(form["code"])
        digest = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
        return asked["scope"] if digest.decode().rstrip("=") == asked["code_challenge"] else None

    def _issue(self, visit, scope):
        if scope is None:
            visit.reply(400, {"error": "invalid_grant"})
            return
        access, refresh = secrets.token_hex(), secrets.token_hex()
        self.tokens[access] = self.refresh_tokens[refresh] = scope
        visit.reply(
            200, {"access_token": access, "refresh_token": refresh, "expires_in": self.lifetime}
        )


class OldRemote(Remote):
    """The same on HTTP+SSE, without sessions or logins."""

    def config(self, **settings):
        return super().config(type="sse", protocol="legacy", **settings)

    def usual(self, visit):
        if visit.command == "GET":
            self.listener = visit
            visit.stream("event: endpoint\ndata: /mcp")
            self.hang(visit)
            return
        visit.reply(202)
        results = {
            "initialize": {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}},
            "tools/list": {"tools": self.tools},
            "tools/call": text(visit.message.get("params", {}).get("name")),
        }
        if "id" in visit.message:
            self.listener.send(visit.answer(results.get(visit.what, {})))
