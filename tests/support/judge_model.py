"""A scripted OpenAI-compatible model on loopback, for judges to ask."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PASS, FAIL = (json.dumps({"verdict": word, "reason": "because"}) for word in ("pass", "fail"))
KEY = "judge-key-for-tests"


class Model(ThreadingHTTPServer):
    """`reply()` gives the text of a completion, or a status to refuse with."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.reply, self.retry_after = [], lambda: FAIL, "0"
        self.usage, self.error = None, KEY

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request | {"path": self.path, "key": self.headers["Authorization"]})
        reply = self.server.reply()
        refused = isinstance(reply, int)
        self.send_response(reply if refused else 200)
        self.send_header("Retry-After", self.server.retry_after)
        self.end_headers()
        completion = {"choices": [{"message": {"content": reply}}], "usage": self.server.usage}
        self.wfile.write(json.dumps({"error": self.server.error} if refused else completion).encode())

    def log_message(self, *_):
        pass
