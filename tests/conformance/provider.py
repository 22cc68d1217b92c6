"""A mock model provider on loopback, which also collects the OTLP that an app sends."""

import gzip
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from capybara_collector.pipeline.batch import DataType
from capybara_collector.pipeline.codec import decode_json, decode_protobuf, encode_json
from tests.conformance.replies import WRITERS, Reply
from tests.conformance.scenarios import SCENARIOS, TOOL_CALLS

_PATHS = {
    "chat": "/chat/completions",
    "responses": "/responses$",
    "messages": r"/messages(\?|$)",
    "gemini": "[gG]enerateContent",
    "bedrock": "/converse",
}
_ANSWER_TOOL = re.compile(r'"name": ?"(final_answer|submit)"')


class Provider(ThreadingHTTPServer):
    """Serves the scenario that the app last named. `runs` holds what was served and received, by scenario."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs = {}
        self.scenario = None
        self.tool_calls = TOOL_CALLS

    def begin(self, name):
        self.scenario = SCENARIOS[name]
        self.runs[name] = {"calls": 0, "requests": []}

    @property
    def run(self):
        return self.runs[self.scenario.name]

    def reply(self, request):
        """Call the tools in the first turn. Then answer, through a tool if the framework offers one for that."""
        scenario = self.scenario
        self.run["calls"] += 1
        text, calls = "", {}
        if scenario.uses_tools and self.run["calls"] == 1:
            for tool, arguments in self.tool_calls.items():
                calls[re.search(rf"(mcp__shop__|shop-)?{tool}", request)[0]] = arguments
        elif offered := _ANSWER_TOOL.search(request):
            calls[offered[1]] = {"answer": scenario.answer}
        else:
            text = scenario.answer
        return Reply(scenario.bill, text, calls, "web search" in scenario.name)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self._body()
        if self.path == "/begin":
            self.server.begin(body.decode())
            self._send("{}")
        elif (signal := self.path.rpartition("/")[2]) in ("traces", "logs"):
            decode = decode_json if "json" in self.headers["Content-Type"] else decode_protobuf
            self.server.run["requests"].append(json.loads(encode_json(decode(DataType(signal), body))))
            self._send("", self.headers["Content-Type"])
        elif self.server.scenario and re.search(_PATHS[self.server.scenario.bill.api], self.path):
            self._complete(body.decode())
        else:
            self._send("{}")

    def do_GET(self):
        self._send("{}")

    def _complete(self, request):
        write, split = WRITERS[self.server.scenario.bill.api]
        whole = write(self.server.reply(request))
        if json.loads(request).get("stream") or "stream" in self.path:
            self._send("".join(map(_event, split(whole))), "text/event-stream")
        else:
            self._send(json.dumps(whole))

    def _body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Transfer-Encoding") == "chunked":
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        return gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body

    def _send(self, text, content_type="application/json"):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def _event(data):
    if isinstance(data, str):
        return f"data: {data}\n\n"
    return (f"event: {data['type']}\n" if "type" in data else "") + f"data: {json.dumps(data)}\n\n"
