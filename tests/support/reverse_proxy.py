"""A small reverse proxy, which stands for an ingress or oauth2-proxy."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.browser import Served

_NOT_COPIED = ("connection", "content-length", "date", "server")


class _Handler(BaseHTTPRequestHandler):
    def forward(self):
        proxy = self.server
        headers = {name.title(): value for name, value in self.headers.items()} | proxy.sets
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.startswith(proxy.prefix):
            path = "/" + self.path.removeprefix(proxy.prefix).lstrip("/") if proxy.strips else self.path
            status, answered, body = proxy.upstream.request(path, self.command, body or None, **headers)
        else:
            status, answered, body = 404, {}, b"not routed"
        proxy.seen.append((self.command, self.path, status))
        self.send_response(status)
        for name, value in answered.items():
            if name.lower() not in _NOT_COPIED:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_OPTIONS = forward  # noqa: N815

    def log_message(self, *_):
        pass


@contextmanager
def reverse_proxy(prefix="", strips=False, sets=None):
    """Listen on a free port. Set `upstream` to a `Served`; `client` sends through it, and `seen` lists the answers."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as proxy:
        proxy.prefix, proxy.strips, proxy.sets, proxy.seen = prefix, strips, sets or {}, []
        proxy.client = Served(f"http://127.0.0.1:{proxy.server_port}/")
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
