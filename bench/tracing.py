"""CPU time that `trace` adds to a call, export included, in each SDK.

usage: python -m bench.tracing PYTHON NODE_PROJECT

PYTHON has the Python SDK with its `otel` extra, and the folder NODE_PROJECT has the Node SDK.
"""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

PYTHON = """
import sys, time, capybara
provider = capybara.init()
calls, rows = map(int, sys.argv[1:])
result = [{"sku": f"A-{n}", "price": 4.5, "currency": "EUR"} for n in range(rows)]
lookup = capybara.trace(tool="lookup")(lambda sku, currency: result)
caller, whole = time.thread_time(), time.process_time()
for _ in range(calls):
    lookup("A-1", "EUR")
caller = time.thread_time() - caller
provider.force_flush()
print(f"{(time.process_time() - whole) / calls * 1e6:.0f} µs, {caller / calls * 1e6:.0f} in the calling thread")
"""

NODE = """
const { init, trace } = require('capybara-sdk');
const provider = init();
const [calls, rows] = process.argv.slice(1).map(Number);
const result = Array.from({ length: rows }, (_, n) => ({ sku: `A-${n}`, price: 4.5, currency: 'EUR' }));
const lookup = trace((sku, currency) => result, { tool: 'lookup' });
const start = process.cpuUsage();
for (let n = 0; n < calls; n++) lookup('A-1', 'EUR');
provider.forceFlush().then(() => {
  const { user, system } = process.cpuUsage(start);
  console.log(`${Math.round((user + system) / calls)} µs`);
});
"""


class Discard(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(200)
        self.end_headers()


def main(python, node_project):
    server = HTTPServer(("127.0.0.1", 0), Discard)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    env = {"PATH": os.environ["PATH"], "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
    for name, command in ("Python", [python, "-c", PYTHON]), ("Node", ["node", "-e", NODE]):
        for calls, rows in (10_000, 1), (2_000, 100):
            print(f"{name}, {rows} records: ", end="", flush=True)
            subprocess.run([*command, str(calls), str(rows)], cwd=node_project, env=env, check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
