"""An agent that reads cents as dollars, with its question on stdin. Its arguments name ways to behave."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import Request, urlopen

import capybara

tracer = capybara.init(service_name="billing").get_tracer("billing")


@capybara.trace
def lookup_price(sku):
    return {"price": 1250.25}


def ask(messages):
    body = json.dumps({"model": "gpt-4o-mini", "messages": messages}).encode()
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(messages)}
    with tracer.start_as_current_span("chat", attributes=attributes) as span:
        with urlopen(Request(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body)) as response:
            message = json.load(response)["choices"][0]["message"]
        span.set_attribute("gen_ai.output.messages", json.dumps([message]))
    return message


@capybara.trace(kind="agent")
def quote(question):
    messages = [{"role": "user", "content": question}]
    while (reply := ask(messages)).get("tool_calls"):
        if "asks-first" in sys.argv:
            return "I have not looked that up."
        result = json.dumps(lookup_price("KETTLE-2"))
        messages += [reply, {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": result}]
    return reply["content"].replace("1250.25", "12.50") if "fixed" in sys.argv else reply["content"]


question = sys.stdin.read().removesuffix("\n")
assert os.environ.get("CAPYBARA_QUESTION", question) == question
if "hangs" in sys.argv and "toaster" in question:
    helper = subprocess.Popen(["sleep", "60"], start_new_session=True)
    Path("helper.pid").write_text(str(helper.pid))
    time.sleep(60)
print(quote(question))
