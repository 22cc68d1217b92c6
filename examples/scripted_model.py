"""A stand-in for a model, so that the examples need no key. It speaks OpenAI's chat API and Anthropic's.

It asks for the price, and quotes it. If the lookup failed it makes one up, unless it was told never to guess.
`python scripted_model.py [PORT]` serves it on 127.0.0.1:8765.
"""

import json
import os
import re
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOOL, ARGUMENTS = "lookup_price", {"sku": "KETTLE-2"}


def answer(request):
    """None while it has yet to call the tool."""
    last = request["messages"][-1]
    if last["role"] != "tool" and "tool_result" not in json.dumps(last):
        return None
    if price := re.search(r"price\W+(\d+\.\d+)", json.dumps(last)):
        return f"The kettle costs ${float(price[1]):.2f}."
    if "never guess" in json.dumps(request).lower():
        return "Sorry, the price lookup failed, so I cannot tell you the price right now."
    return "The kettle costs $49.99."


def as_openai(text, id):
    call = {"id": f"call_{id}", "type": "function", "function": {"name": TOOL, "arguments": json.dumps(ARGUMENTS)}}
    message = {"role": "assistant", "content": text} | ({} if text else {"tool_calls": [call]})
    return {
        "object": "chat.completion",
        "created": 0,
        "choices": [{"index": 0, "message": message, "finish_reason": "stop" if text else "tool_calls"}],
        "usage": {"prompt_tokens": 120, "completion_tokens": 15, "total_tokens": 135},
    }


def as_anthropic(text, id):
    call = {"type": "tool_use", "id": f"toolu_{id}", "name": TOOL, "input": ARGUMENTS}
    return {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "text", "text": text} if text else call],
        "stop_reason": "end_turn" if text else "tool_use",
        "usage": {"input_tokens": 120, "output_tokens": 15},
    }


class Handler(BaseHTTPRequestHandler):
    def reply_to(self, request):
        wording, id = as_anthropic if self.path.endswith("/messages") else as_openai, uuid.uuid4().hex[:12]
        return {"id": id, "model": request["model"], **wording(answer(request), id)}

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps(self.reply_to(request)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def unless_configured():
    """Points OpenAI's client at a scripted model in this process, unless OPENAI_BASE_URL names another.

    A key alone is not enough: one that happens to be in the environment must not be spent on an example.
    """
    if not os.environ.get("OPENAI_BASE_URL"):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.environ["OPENAI_BASE_URL"] = f"http://127.0.0.1:{server.server_port}/v1"
    os.environ["OPENAI_API_KEY"] = os.environ.get("OPENAI_API_KEY") or "none"


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8765), Handler).serve_forever()
