"""A mock of the parts of ONTAP's REST API that kvtier uses, over HTTPS on loopback."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

USER, PASSWORD = "admin", "s3cret:with-colon"
TOKEN = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
SVM = {"name": "svm1", "uuid": "svm-1"}
OTHER_SVM = {"name": "svm2", "uuid": "svm-2"}


def volume(name, junction, svm=SVM):
    identity = {"uuid": f"uuid-{name}", "name": name, "svm": svm}
    return identity | {"nas": {"path": junction}, "is_svm_root": junction == "/"}


def field(record, dotted):
    for name in dotted.split("."):
        record = record.get(name) if isinstance(record, dict) else None
    return record


def chosen(record, fields):
    """Like the array, it gives only what was asked for."""
    wanted = {"uuid", "name"} | {name.split(".")[0] for name in fields.split(",")}
    return {name: value for name, value in record.items() if name in wanted}


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        if self.server.silent:
            self.server.closing.wait()
            return
        if self.headers["Authorization"] != f"Basic {TOKEN}":
            status, reply = 401, {"error": {"message": "User is not authorized."}}
        else:
            status, reply = self.server.canned or self.server.serve(self.command, self.path, body)
        text = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_PATCH = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


class Api(ThreadingHTTPServer):
    def __init__(self, tls):
        super().__init__(("127.0.0.1", 0), Handler)
        self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_port}"
        self.requests = []
        self.silent = False
        self.canned = None
        self.closing = threading.Event()
        self.policies = {"gold"}
        self.interfaces = [
            {"ip": {"address": "127.0.0.8"}, "svm": OTHER_SVM},
            {"ip": {"address": "127.0.0.9"}, "svm": SVM},
        ]
        self.volumes = [
            volume("namesake", "/data/kv", OTHER_SVM),
            volume("root", "/"),
            volume("prefix", "/data/k"),
            volume("kv", "/data/KV"),
            volume("data", "/data"),
        ]
        self.flexcaches = []
        self._job = []
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def policy_by_volume(self):
        return {one["name"]: one["qos"]["policy"]["name"] for one in self.volumes if "qos" in one}

    def serve(self, method, target, body):
        url = urlsplit(target)
        query = dict(parse_qsl(url.query))
        collection = {
            "/api/network/ip/interfaces": self.interfaces,
            "/api/storage/volumes": self.volumes,
            "/api/storage/flexcache/flexcaches": self.flexcaches,
        }.get(url.path)
        if method == "GET" and collection is not None:
            return 200, self._page(collection, url.path, query)
        if method == "GET" and url.path == "/api/cluster/jobs/job-1":
            return 200, self._job.pop(0)
        for one in self.volumes:
            if url.path == f"/api/storage/volumes/{one['uuid']}" and method == "GET":
                return 200, chosen(one, query["fields"])
            if url.path == f"/api/storage/volumes/{one['uuid']}" and method == "PATCH":
                return 202, self._patch(one, json.loads(body))
        return 404, {"error": {"message": "API not found", "code": "3"}}

    def _page(self, collection, path, query):
        filters = {name: value for name, value in query.items() if name not in ("fields", "start")}
        records = [one for one in collection if all(field(one, k) == filters[k] for k in filters)]
        start = int(query.get("start", 0))
        page = [chosen(one, query["fields"]) for one in records[start : start + 2]]
        links = {"next": {"href": f"{path}?{urlencode(query | {'start': start + 2})}"}}
        more = len(records) > start + 2
        return {"records": page, "num_records": len(page), "_links": links if more else {}}

    def _patch(self, one, change):
        name = field(change, "qos.policy.name")
        assert change == {"qos": {"policy": {"name": name}}}
        if name in self.policies:
            one |= change
            end = {"state": "success"}
        else:
            end = {"state": "failure", "message": f"Policy group {name} does not exist."}
        self._job = [{"state": "running"}, end]
        return {"job": {"uuid": "job-1"}}
