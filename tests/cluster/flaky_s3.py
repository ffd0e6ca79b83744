"""A proxy on loopback, in front of the tests' S3 server, that behaves as S3 does on a bad day."""

import collections
import contextlib
import http.client
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Relay(BaseHTTPRequestHandler):
    def relay(self):
        proxy = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = re.sub("^http://[^/]*", "", self.path)  # a client names the host to its proxy
        listing = "list-type=2" in path
        kind = "create" if "If-None-Match" in self.headers else "list" if listing else self.command
        with proxy.lock:
            proxy.requests[kind] += 1
            proxy.requests["later page"] += "continuation-token" in path
            fails = proxy.requests[kind] % (2 if kind == "create" else proxy.period) == 0
            proxy.failures[kind] += fails
        headers = dict(self.headers)
        if listing:  # the signature would not hold for the changed query
            path += f"&max-keys={proxy.page}"
            headers = {}
        if proxy.ignores_conditions:
            del self.headers["If-None-Match"]
            headers = {name: value for name, value in headers.items() if name in self.headers}
        if kind == "create" and "/drafts/" not in path and proxy.conflicts:
            proxy.conflicts -= 1
            return self.refuse(409, "ConditionalRequestConflict")
        if proxy.denies:
            return self.refuse(403, "InvalidAccessKeyId")
        if fails and kind != "create":
            return self.refuse(503, "SlowDown")
        with contextlib.closing(http.client.HTTPConnection(proxy.target)) as connection:
            connection.request(self.command, path, body, headers)
            reply = connection.getresponse()
            data = reply.read()
        if fails:  # the worst case for a commit: it lands, and its reply is lost
            return self.refuse(500, "InternalError")
        return self.answer(reply.status, reply.getheaders(), data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def refuse(self, status, code):
        # S3's errors quote the access key too.
        data = (
            f"<Error><Code>{code}</Code><Message>{self.headers['Authorization']}</Message></Error>".encode()
        )
        self.answer(status, [("Content-Length", str(len(data)))], b"" if self.command == "HEAD" else data)

    def answer(self, status, headers, data):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


class _Proxy(ThreadingHTTPServer):
    request_queue_size = 128
    period = 11  # of each kind of request, every so-manyth fails
    page = 5
    denies = False
    ignores_conditions = False
    conflicts = 0  # so many conditional puts are told that another is under way


@contextlib.contextmanager
def flaky_s3(endpoint, monkeypatch):
    """Point AWS_ENDPOINT_URL at a proxy to `endpoint` that lists in small pages and often answers 5xx."""
    with _Proxy(("127.0.0.1", 0), _Relay) as proxy:
        proxy.target, proxy.lock = endpoint.removeprefix("http://"), threading.Lock()
        proxy.requests, proxy.failures = collections.Counter(), collections.Counter()
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        with monkeypatch.context() as patch:
            patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
            try:
                yield proxy
            finally:
                proxy.shutdown()
