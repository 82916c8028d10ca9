"""An HTTP proxy in front of the S3 server, which notes requests and breaks them on demand."""

import contextlib
import dataclasses
import http.client
import http.server
import socket
import struct
import threading
import time
import urllib.parse

PATIENCE_S = 60


@dataclasses.dataclass
class Request:
    method: str
    target: str
    headers: dict  # By their names in lower case, as a Response's.
    body: bytes
    connection: int

    @property
    def key(self):
        """Empty for the bucket itself."""
        return urllib.parse.unquote("/".join(self.target.partition("?")[0].split("/")[2:]))

    @property
    def query(self):
        return dict(urllib.parse.parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    @property
    def is_for_block(self):
        return "/blocks/" in self.key


@dataclasses.dataclass
class Response:
    status: int
    headers: dict = dataclasses.field(default_factory=dict)
    body: bytes = b""


def error(status, code, message="Injected", **headers):
    body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()
    return Response(status, {name.replace("_", "-"): v for name, v in headers.items()}, body)


class Exchange(http.server.BaseHTTPRequestHandler):
    """One connection. A fault takes this, and returns a Response, or None to hang up."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.proxy = self.server.proxy
        self.upstream = http.client.HTTPConnection(self.proxy.s3.address, timeout=PATIENCE_S)
        self.proxy.connections.append(self.connection)
        with contextlib.suppress(OSError), contextlib.closing(self.upstream):
            super().handle()

    def do_GET(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        size = int(headers.get("content-length", 0))
        body = self.rfile.read(size)
        self.close_connection = True
        if len(body) < size:
            return
        self.asked = Request(self.command, self.path, headers, body, self.client_address[1])
        fault = self.proxy.note(self.asked)
        time.sleep(self.proxy.latency_s)
        if response := fault(self):
            self.send_head(response)
            self.wfile.write(b"" if self.command == "HEAD" else response.body)
            self.close_connection = "connection" in response.headers

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def forward(self, without=(), target=None):
        """The server's answer. A request that is changed is signed again."""
        asked = self.asked
        headers = {k: v for k, v in asked.headers.items() if k != "expect" and k not in without}
        if without or target:
            headers = self.proxy.s3.sign(asked.method, target or asked.target, headers)
        self.upstream.request(asked.method, target or asked.target, asked.body, headers)
        answer = self.upstream.getresponse()
        headers = {name.lower(): value for name, value in answer.getheaders()}
        for name in ("transfer-encoding", "connection"):
            headers.pop(name, None)
        if asked.method != "HEAD":
            headers.pop("content-length", None)
        return Response(answer.status, headers, answer.read())

    def send_head(self, response):
        self.send_response_only(response.status)
        # With "connection: close", the body ends where the connection does.
        length = {} if "connection" in response.headers else {"content-length": len(response.body)}
        for name, value in (length | response.headers).items():
            self.send_header(name, value)
        self.end_headers()


def _silent(exchange):
    exchange.proxy.healed.wait(PATIENCE_S)


def _late(exchange):
    healed = exchange.proxy.healed
    response = exchange.forward()
    healed.wait(PATIENCE_S)
    return response


def _trickle(exchange):
    healed = exchange.proxy.healed
    response = exchange.forward()
    if not response.body:
        healed.wait(PATIENCE_S)
    exchange.send_head(response)
    sent = 0
    while sent < len(response.body) and not healed.wait(0.05):
        sent += exchange.wfile.write(response.body[sent : sent + 1])
    exchange.wfile.write(response.body[sent:])


def _reset(exchange):
    exchange.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    exchange.rfile.close()
    exchange.connection.close()


def _short_body(exchange):
    response = exchange.forward()
    if not response.body:
        return response
    exchange.send_head(response)
    exchange.wfile.write(response.body[: len(response.body) // 2])
    return None


def _wrong_body(exchange):
    response = exchange.forward()
    if exchange.asked.key and response.status < 300 and response.body:
        response.body = response.body[:-1] + bytes([response.body[-1] ^ 1])
    return response


FAULTS = {
    "silent": _silent,  # The server never sees the request.
    "late": _late,  # It does, and its answer comes when the proxy is healed.
    "trickle": _trickle,
    "reset": _reset,
    "403": lambda _: error(403, "AccessDenied"),
    "429": lambda _: error(429, "TooManyRequests"),
    "500": lambda _: error(500, "InternalError"),
    "503": lambda _: error(503, "SlowDown"),
    "short body": _short_body,
    "wrong body": _wrong_body,  # One bit of an object's last byte.
}


class _Listener(http.server.ThreadingHTTPServer):
    request_queue_size = 512
    allow_reuse_port = True


class Proxy:
    """`requests` lists what it was asked. Every answer waits for `latency_s`."""

    def __init__(self, s3, tls=None):
        self.s3 = s3
        self.requests = []
        self.connections = []
        self.latency_s = 0
        self.healed = threading.Event()
        self._tls = tls
        self._lock = threading.Lock()
        self._fault = self._listener = None
        # This keeps the port while nothing listens on it.
        self._port = socket.socket()
        self._port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self._port.bind(("127.0.0.1", 0))
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._port.getsockname()[1]}"
        self.heal()

    def fail(self, fault, when=lambda request: True, times=None):
        """Until heal(). `fault` is "refuse", a name in FAULTS, or a function like theirs."""
        self.heal()
        if fault == "refuse":
            self._stop_listening()
            return
        with self._lock:
            self._fault, self._when, self._times = FAULTS.get(fault, fault), when, times

    def heal(self):
        with self._lock:
            self._fault = None
            self.healed.set()
            self.healed = threading.Event()
        if not self._listener:
            listener = self._listener = _Listener(self._port.getsockname(), Exchange)
            listener.proxy = self
            if self._tls:
                listener.socket = self._tls.wrap_socket(
                    listener.socket, server_side=True, do_handshake_on_connect=False
                )
            threading.Thread(target=listener.serve_forever, args=(0.02,), daemon=True).start()

    def block_requests(self, method=None):
        return [r for r in self.requests if r.is_for_block and method in (None, r.method)]

    def note(self, request):
        with self._lock:
            self.requests.append(request)
            if not self._fault or self._times == 0 or not self._when(request):
                return Exchange.forward
            if self._times:
                self._times -= 1
            return self._fault

    def drop_connections(self):
        while self.connections:
            with contextlib.suppress(OSError):
                self.connections.pop().shutdown(socket.SHUT_RDWR)

    def _stop_listening(self):
        if self._listener:
            self._listener.shutdown()
            self._listener.socket.close()
            self._listener = None
        self.drop_connections()

    def close(self):
        self.healed.set()
        self._stop_listening()
        self._port.close()
